"""How compile time grows from one pod of cluster.epic, 256 hosts, to all eight."""

from __future__ import annotations

import resource
import statistics
import time
from pathlib import Path

from benchmarks.report import Figure, conclude
from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.support.source import Source

SPEC = Path(__file__).parents[2] / "examples" / "cluster.epic"


def seconds(text: str) -> float:
    start = time.perf_counter()
    Bundle.from_plan(plan_source(Source(SPEC.name, text)))
    return time.perf_counter() - start


def main() -> None:
    whole = SPEC.read_text()
    rounds = [(seconds(whole.replace("pods = 8", "pods = 1")), seconds(whole)) for _ in range(5)]
    one, eight = map(statistics.median, zip(*rounds, strict=True))
    print(f"one pod {one:.3f} s, eight pods {eight:.3f} s")
    conclude(
        Figure("eight pods over one", eight / one, 10, at_most=True),
        Figure("peak memory in GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 1, at_most=True),
    )


if __name__ == "__main__":
    main()
