"""Model-checks every mode, and every mix of modes that the compiler may emit. The tests check a part of this.

python -m benchmarks.verify_matrix [WORD ...]   # only the rows that hold all these words
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import product

from epic.tools.verify.cases import Size
from epic.tools.verify.listing import format_counterexample
from tests.support.scenarios.verify_matrix import (
    ALL_FOUR,
    ALLREDUCE,
    ALLTOALL,
    ANY_ONE,
    ANY_TWO,
    AS_RING,
    BROADCAST,
    EXCHANGE,
    FLOATS,
    HYBRIDS,
    MANY_LOSSES,
    MODES,
    ON_HOSTS,
    ONE_LOSS,
    ONE_OF_EACH,
    PAIR,
    REDUCE,
    SHORT_FLOATS,
    TREES,
    Row,
)


def rows() -> Iterator[Row]:
    for layout, calls in product([*TREES, *ON_HOSTS], (ALLREDUCE, REDUCE, BROADCAST, PAIR)):
        yield Row(layout, calls, Size(2, 1 if layout in TREES else 2), ONE_OF_EACH)
    for mode in MODES:
        yield Row(f"three {mode} switches", ALLREDUCE, Size(4, 1), ANY_ONE)
        yield Row(f"three {mode} switches", EXCHANGE, Size(4, 1), ANY_ONE)
    yield Row("three translated switches", ALLREDUCE, Size(4, 1), ONE_LOSS)
    yield Row("three translated switches", ALLREDUCE, Size(4, 1), ANY_TWO)
    for layout in TREES:
        yield Row(layout, FLOATS, Size(2, 2), ANY_ONE)
        yield Row(layout, SHORT_FLOATS, Size(2, 2), ANY_ONE)
        yield Row(layout, AS_RING, Size(2, 2), ANY_ONE)
        yield Row(layout, PAIR, Size(3, 1), ANY_TWO)
        yield Row(layout, EXCHANGE, Size(3, 1), ANY_TWO)
    for layout in HYBRIDS:
        yield Row(layout, ALLREDUCE, Size(3, 1, 2), ANY_TWO)
    for layout in ON_HOSTS:
        yield Row(layout, ALLREDUCE, Size(3, 2), ANY_TWO)
        # A sender has four credits at first.
        yield Row(layout, ALLREDUCE, Size(2, 2, 6), ANY_ONE, has_credits=True)
        yield Row(layout, BROADCAST, Size(2, 2, 6), ANY_TWO, has_credits=True)
    for mode in MODES:
        yield Row(str(mode), ALLREDUCE, Size(2, 1), ALL_FOUR)
        yield Row(str(mode), ALLREDUCE, Size(2, 2), ANY_TWO)
        yield Row(str(mode), ALLREDUCE, Size(4, 1), ANY_TWO)
        yield Row(str(mode), ALLREDUCE, Size(2, 2), ONE_OF_EACH)
    for layout in (*TREES, *ON_HOSTS):
        yield Row(layout, PAIR, Size(2, 1 if layout in TREES else 2), ONE_OF_EACH, probes=True)
        yield Row(layout, ALLREDUCE, Size(2, 1 if layout in TREES else 2), MANY_LOSSES, probes=True)
    for mode in MODES:
        yield Row(str(mode), ALLREDUCE, Size(2, 2), ANY_TWO, probes=True)
    yield Row("ring", ALLTOALL, Size(3, 2), ANY_ONE)
    yield Row("augmented", ALLREDUCE, Size(2, 4), ANY_ONE)


def main() -> None:
    failed = False
    for row in (row for row in rows() if all(word in str(row) for word in sys.argv[1:])):
        finding = row.check()
        print(f"{row!s:90} {finding.states:11,} states {finding.cpu_seconds:6.1f} CPU s  {finding.verdict}")
        print(*format_counterexample(finding), sep="\n", end="\n" * bool(finding.events), flush=True)
        failed |= finding.verdict != "ok"
    sys.exit(failed)


if __name__ == "__main__":
    main()
