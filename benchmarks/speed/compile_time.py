"""How compile time grows from one pod of cluster.epic, 256 hosts, to all eight; and so for big_mesh.epic."""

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
MESH = SPEC.with_name("big_mesh.epic")


def seconds(text: str) -> float:
    start = time.perf_counter()
    Bundle.from_plan(plan_source(Source(SPEC.name, text)))
    return time.perf_counter() - start


def main() -> None:
    whole = SPEC.read_text()
    rounds = [(seconds(whole.replace("pods = 8", "pods = 1")), seconds(whole)) for _ in range(5)]
    one, eight = map(statistics.median, zip(*rounds, strict=True))
    print(f"one pod {one:.3f} s, eight pods {eight:.3f} s")
    mesh = MESH.read_text()
    tenth = mesh.replace("servers = 512", "servers = 48").replace("dp = 64", "dp = 6")
    small, large = map(statistics.median, zip(*((seconds(tenth), seconds(mesh)) for _ in range(3)), strict=True))
    print(f"a mesh on 48 servers {small:.3f} s, on 512 servers {large:.3f} s")
    conclude(
        Figure("512 servers over 48", large / small, 12, at_most=True),
        Figure("eight pods over one", eight / one, 10, at_most=True),
        Figure("peak memory in GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 1, at_most=True),
    )


if __name__ == "__main__":
    main()
