"""How the time to read and analyse records grows with the ranks.

The records are synthetic, since 4,096 ranks that all question each other are too much for the simulator. Each rank
has a full ring for the world and for its group of eight. One rank is slow, and in the end another stays away.
"""

from __future__ import annotations

import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

from benchmarks.report import Figure, conclude
from epic.control.telemetry import records
from epic.tools.diagnose.evidence import diagnose, read_evidence

SMALL, LARGE, GROUP, CAPACITY, REPEATS = 410, 4096, 8, 512, 5
SLOW, ABSENT = 77, 301
_MILLISECOND = 1_000_000


def write_job(directory: Path, ranks: int) -> None:
    """A step is 10 ms of computation, a call in the group, and one in the world."""
    dice, steps = np.random.default_rng(0), np.arange(CAPACITY)
    compute = dice.integers(9 * _MILLISECOND, 11 * _MILLISECOND, (ranks, CAPACITY))
    compute[SLOW, CAPACITY // 2 :] *= 4
    step_ends = np.cumsum(compute.max(0) + 2 * _MILLISECOND)
    arrivals = np.concatenate(([0], step_ends[:-1])) + compute
    for rank in range(ranks):
        group = range(rank // GROUP * GROUP, min(ranks, (rank // GROUP + 1) * GROUP))
        group_ends, is_held = arrivals[group].max(0) + _MILLISECOND, ABSENT in group
        for number, members, entered, finished, calls, is_stuck in (
            (1, range(ranks), group_ends, step_ends, CAPACITY - is_held, not is_held),
            (
                2 + rank // GROUP,
                group,
                arrivals[rank],
                group_ends,
                CAPACITY - (rank == ABSENT),
                is_held and rank != ABSENT,
            ),
        ):
            ring = np.zeros(CAPACITY, records.RECORD)
            ring["number"] = ring["again"] = np.where(steps < calls, steps + 1, 0)
            ring["entered"], ring["finished"], ring["count"], ring["usual"] = entered, finished, 1 << 20, _MILLISECOND
            if is_stuck:
                ring["finished"][-1] = records.UNFINISHED
            addresses = (np.array(members, "<u4") + (10 << 24)).tobytes()
            identity = (
                members.index(rank),
                len(members),
                (10 << 24) + rank,
                number << 13,
                0,
                zlib.crc32(addresses),
                0,
                rank,
            )
            clocks = 0, int(entered[-1]) + 60_000 * _MILLISECOND, int(entered[-1]), calls, calls - is_stuck, 0, 0
            start = records.MAGIC, records.VERSION, CAPACITY
            header = records.HEADER.pack(*start, *identity, 0, 0, *clocks, b"", b"", is_stuck, b"")
            (directory / f"{rank}-{number}.probe").write_bytes(header + np.roll(ring, 1).tobytes() + addresses)


def seconds_for(directory: Path) -> float:
    start = time.process_time()
    diagnosis = diagnose(read_evidence(directory))
    seconds = time.process_time() - start
    if diagnosis.ranks != [SLOW, ABSENT] or diagnosis.problems:
        sys.exit("\n".join((*diagnosis.lines(), *diagnosis.problems)))
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        write_job(Path(small), SMALL)
        write_job(Path(large), LARGE)
        times = np.median([(seconds_for(Path(small)), seconds_for(Path(large))) for _ in range(REPEATS)], axis=0)
    print(f"CPU seconds: {times[0]:.2f} for {SMALL} ranks, {times[1]:.2f} for {LARGE}")
    conclude(Figure(f"time for {LARGE} ranks over that for {SMALL}", times[1] / times[0], 12, at_most=True))


if __name__ == "__main__":
    main()
