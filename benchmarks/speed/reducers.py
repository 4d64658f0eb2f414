"""Emulated: reducers.epic against Gloo on the same workers' links, also with half of the reducers' bandwidth."""

from __future__ import annotations

import tempfile
from pathlib import Path

from benchmarks.report import Figure, conclude
from epic.ir.types import DType
from epic.labs.lab import lab_named
from epic.labs.settings import Settings
from epic.tools.bench.sweep import Sweep, bench, sweep_bundle

SPEC = Path(__file__).parents[2] / "examples" / "reducers.epic"


def speedup(rate: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / SPEC.name
        path.write_text(SPEC.read_text().replace("800Mbps", rate))
        bundle = sweep_bundle(path, DType.FLOAT32)
    ours, gloo = bench(bundle, Sweep((16 << 20,), ("gloo",)), lab_named("mininet"), Settings())
    print(f"reducers at {rate}: epicc {ours.seconds:.3f} s, Gloo {gloo.seconds:.3f} s")
    return 0.0 if ours.wrong else gloo.seconds / ours.seconds


def main() -> None:
    conclude(
        Figure("speed-up over Gloo", speedup("800Mbps"), 1.6),
        Figure("with half the reducers' bandwidth", speedup("400Mbps"), 1.2),
    )


if __name__ == "__main__":
    main()
