"""What 1,000 live groups cost a manager against 100, and what 100 idle groups cost a rank, on the local fabric."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import epic
from benchmarks.report import Figure, conclude
from epic.control.manager.service import Manager
from epic.control.manager.terms import Terms
from epic.control.messages import REVISION, Join, MemberId
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.settings import Settings

SPEC = """fabric f { switch s { memory = 1GiB }  host h[8]  link h[*] -- s }
group g = h[*]  collective c = barrier over g"""
IDLE_RANK = """import epic, time
comm = epic.connect()
for group in [comm.subgroup(range(2)) for _ in range(99)] * 2:
    group.barrier()
time.sleep(2)
before = time.process_time()
time.sleep(30)
if comm.rank == 0:
    print((time.process_time() - before) / 30)
"""


def cost(groups: int, scratch: Path) -> tuple[float, int]:
    """The CPU seconds and the bytes of state for so many groups of two ranks, which all get a tree."""
    (scratch / "f.epic").write_text(SPEC)
    managed = Managed.of(epic.compile(scratch / "f.epic", mode="translated"), Terms())
    with closing(LocalFabric(managed, Settings(), scratch / "fabric")) as fabric:
        manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, fabric.agents, scratch / "state")
        manager.poll_seconds, start = 0, 0.0
        for number in range(-4, groups):  # The first four warm the planner's cache, which would flatter the ratio.
            start = start if number else time.process_time()
            for rank in range(2):
                member = MemberId(f"job/{number}", rank, f"process {(2 * number + rank) % 8}")
                manager.join(Join(member, 2, (2 * number + rank) % 8, revision=REVISION))
        seconds = time.process_time() - start
        assert manager.status(None).switches["s"].trees == groups + 4
    return seconds, (scratch / "state").stat().st_size


def mean_cost(groups: int, runs: int) -> tuple[float, float]:
    found = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as scratch:
            found.append(cost(groups, Path(scratch)))
    seconds, size = map(statistics.mean, zip(*found, strict=True))
    print(f"{groups} groups: {seconds:.2f} s of CPU, {size / 1e3:.0f} KB of state")
    return seconds, size


def idle_share() -> float:
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "f.epic").write_text(SPEC.replace("h[8]", "h[2]"))
        launch = [sys.executable, "-m", "epic", "launch", f"{scratch}/f.epic", "--mode", "translated", "--"]
        return float(
            subprocess.run([*launch, sys.executable, "-c", IDLE_RANK], stdout=subprocess.PIPE, check=True).stdout
        )


def main() -> None:
    # A round gives both sizes the same work, since a short run alone varies by a third.
    rounds = [np.divide(mean_cost(1000, 1), mean_cost(100, 10)) for _ in range(5)]
    seconds, size = np.median(rounds, axis=0)
    conclude(
        Figure("time for ten times the groups", seconds, 12, at_most=True),
        Figure("state for ten times the groups", size, 12, at_most=True),
        Figure("per cent of a core for 100 idle groups", 100 * idle_share(), 1, at_most=True),
    )


if __name__ == "__main__":
    main()
