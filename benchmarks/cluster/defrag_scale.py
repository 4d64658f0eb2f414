"""The CPU time of `epicc defrag --time-limit 0` on 25,600 hosts against 2,560, with jobs spread over nearby racks."""

from __future__ import annotations

import random
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.report import Figure, conclude

RACK_HOSTS, SPINES, ROUNDS = 64, 4, 3


def write_cluster(hosts: int, directory: Path) -> list[str]:
    """Nine tenths of the hosts are busy. Returns the command's arguments."""
    chance, rows = random.Random(0), ["job,host"]
    order = sorted(range(hosts), key=lambda host: host + chance.gauss(0, 4 * RACK_HOSTS))
    while len(order) > hosts // 10:
        job, size = len(rows), chance.choice((2, 4, 8, 8, 16, 32, 64))
        rows += (f"job{job},host{order.pop()}" for _ in range(size))
    fabric = f"fabric f = clos(leaves = {hosts // RACK_HOSTS}, hosts = {RACK_HOSTS}, spines = {SPINES})"
    (directory / "fabric.epic").write_text(fabric)
    (directory / "placement.csv").write_text("\n".join(rows))
    return ["defrag", f"{directory}/placement.csv", "--fabric", f"{directory}/fabric.epic", "--time-limit", "0"]


def cpu_seconds(hosts: int) -> float:
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "epic", *write_cluster(hosts, Path(scratch))]
        for _ in range(ROUNDS):
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            found.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    print(f"{hosts} hosts: {statistics.median(found):.1f} s")
    return statistics.median(found)


def main() -> None:
    conclude(Figure("time for ten times the hosts", cpu_seconds(25_600) / cpu_seconds(2_560), 12, at_most=True))


if __name__ == "__main__":
    main()
