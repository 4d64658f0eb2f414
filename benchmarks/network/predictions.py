"""Simulated: the cost model's predictions, and the choices that `auto` makes with them, over a sweep of cases.

python -m benchmarks.predictions               # fabrics drawn at random, on hosts with the default costs
python -m benchmarks.predictions --timeouts    # more of those, with loss and the real timeouts
python -m benchmarks.predictions --fitted      # those that the model was fitted to, on both default and ideal hosts
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Iterator
from itertools import product

from benchmarks.report import Figure, conclude
from tests.support.scenarios.predictions import COLLECTIVES, FABRICS, Case, measure
from tests.support.scenarios.unseen_fabrics import draw_fabric

LOSSY = {
    f"{name}, {loss} loss": f"= clos({shape}) {{ loss = {loss} }}"
    for name, shape in (
        ("one rack", "leaves = 1, hosts = 4, spines = 1"),
        ("two racks", "leaves = 2, hosts = 4, spines = 1"),
    )
    for loss in ("0.01%", "0.1%", "1%")
}
LONG, SEEDS = "allreduce(sum) of int32[2Mi]", 20
SHORT, MANY_SEEDS = "allreduce(sum) of int32[32Ki]", 100  # A call has few timeouts, and each decides its time.
UNSEEN, UNSEEN_LOSSY = range(1000, 1012), range(2000, 2004)  # The model was worked on with seeds below 100.
LIMIT = 0.15


def fitted() -> Iterator[Case]:
    for cpu, (name, fabric), collective in product(("ideal", "measured"), FABRICS.items(), COLLECTIVES):
        yield measure(f"{name}, {cpu}", fabric, collective, cpu=cpu)
    for name, fabric in LOSSY.items():
        yield measure(f"{name}, ideal", fabric, LONG, SEEDS)


def unseen() -> Iterator[Case]:
    for seed, collective in product(UNSEEN, COLLECTIVES):
        if (case := measure(*draw_fabric(seed), collective)).simulated:  # Its ranks may not divide a reduce-scatter.
            yield case


def with_timeouts() -> Iterator[Case]:
    return (measure(*draw_fabric(seed, "1%"), SHORT, MANY_SEEDS) for seed in UNSEEN_LOSSY)


def main() -> None:
    cases, errors = [], list[float]()
    for case in fitted() if "--fitted" in sys.argv else with_timeouts() if "--timeouts" in sys.argv else unseen():
        own = {mode: case.predicted[mode] / seconds - 1 for mode, seconds in case.simulated.items()}
        cases.append(case)
        errors += map(abs, own.values())
        listed = "  ".join(f"{mode} {error:+.0%}" for mode, error in own.items())
        print(f"{case.fabric:38} {case.collective:36} {listed}; auto loses {case.regret:.0%}", flush=True)
    within = sum(error <= LIMIT for error in errors)
    print(f"{len(cases)} cases, {len(errors)} predictions, {within} within {LIMIT:.0%}")
    print(f"median error: {statistics.median(errors):.3f}")
    regret = max(case.regret for case in cases)
    conclude(
        Figure("largest error of a prediction", max(errors), LIMIT, at_most=True),
        Figure("most by which auto is slower than a forced mode", regret, 0.10, at_most=True),
    )


if __name__ == "__main__":
    main()
