"""Simulated: the cost model's predictions, and the choices that `auto` makes with them, over a sweep of cases."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from benchmarks.report import Figure, conclude
from tests.support.scenarios.predictions import COLLECTIVES, FABRICS, Case, measure

LOSSY = {
    f"{name}, {loss} loss": f"= clos({shape}) {{ loss = {loss} }}"
    for name, shape in (
        ("one rack", "leaves = 1, hosts = 4, spines = 1"),
        ("two racks", "leaves = 2, hosts = 4, spines = 1"),
    )
    for loss in ("0.01%", "0.1%", "1%")
}
LONG = "allreduce(sum) of int32[2Mi]"
SEEDS = 20


def sweep() -> Iterator[Case]:
    for (name, fabric), collective in product(FABRICS.items(), COLLECTIVES):
        yield measure(name, fabric, collective)
    for name, fabric in LOSSY.items():
        yield measure(name, fabric, LONG, SEEDS)


def main() -> None:
    cases = []
    for case in sweep():
        cases.append(case)
        errors = "  ".join(
            f"{mode} {case.predicted[mode] / seconds - 1:+.0%}" for mode, seconds in case.simulated.items()
        )
        print(f"{case.fabric:22} {case.collective:36} {errors}; auto loses {case.regret:.0%}")
    print(f"{len(cases)} cases, {sum(len(case.simulated) for case in cases)} predictions")
    conclude(
        Figure("largest error of a prediction", max(case.worst_error for case in cases), 0.15, at_most=True),
        Figure(
            "most by which auto is slower than a forced mode", max(case.regret for case in cases), 0.10, at_most=True
        ),
    )


if __name__ == "__main__":
    main()
