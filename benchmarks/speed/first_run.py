"""The CPU time of `epicc run` on an empty cache, against a later one. If the C has changed, install it again first."""

from __future__ import annotations

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.report import Figure, conclude

SPEC, ROUNDS = Path(__file__).parents[2] / "examples" / "allreduce.epic", 5


def cpu_seconds(cache: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "epic", "run", str(SPEC)]
    subprocess.run(command, env=os.environ | {"EPICC_CACHE": cache}, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            rounds.append((cpu_seconds(cache), cpu_seconds(cache)))
    first, later = map(statistics.median, zip(*rounds, strict=True))
    print(f"the first run {first:.1f} s, a later one {later:.1f} s")
    conclude(Figure("the first over a later one", statistics.median(a / b for a, b in rounds), 6, at_most=True))


if __name__ == "__main__":
    main()
