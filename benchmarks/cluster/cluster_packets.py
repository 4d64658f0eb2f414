"""Simulated: the flow simulation against the packet simulator, which runs the real host core and the emitted P4."""

from __future__ import annotations

from itertools import product

from benchmarks.report import Figure, conclude
from tests.support.scenarios.cluster_packets import CASES, compare


def largest_error(congestion: str, *sizes: int) -> float:
    worst = 0.0
    for (name, case), size in product(CASES.items(), sizes):
        errors = [flows / packets - 1 for flows, packets in compare(case, size << 20, congestion)]
        print(f"{name:26} {congestion:5} {size:3} MiB", *(f"{error:+.1%}" for error in errors))
        worst = max(worst, *map(abs, errors))
    return worst


def main() -> None:
    # No target: two jobs on one link are over before DCQCN has recovered from its first cuts, which flows do not model.
    print(f"largest error with DCQCN at 2 and 16 MiB: {largest_error('dcqcn', 2, 16):.3f}")
    conclude(
        Figure("largest error without congestion control", largest_error("none", 2, 16), 0.10, at_most=True),
        Figure("largest error with DCQCN at 64 MiB", largest_error("dcqcn", 64), 0.10, at_most=True),
    )


if __name__ == "__main__":
    main()
