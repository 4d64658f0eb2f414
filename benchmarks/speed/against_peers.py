"""Emulated: 16 MiB of float32 over 8 ranks on 200 Mbit/s links, against Gloo and Open MPI."""

from __future__ import annotations

from dataclasses import replace

from benchmarks.report import Figure, conclude, show
from epic.ir.types import DType
from epic.labs.mininet.lab import MininetLab
from epic.labs.settings import Settings
from epic.tools.bench.sweep import Sweep, bench, speedups, sweep_bundle


def main() -> None:
    sweep = Sweep((16 << 20,), ("gloo", "mpi"), repeats=3)
    timings = bench(sweep_bundle(8, DType.FLOAT32, rate=200e6), sweep, MininetLab(), Settings())
    on_hosts = sweep_bundle(8, DType.FLOAT32, rate=200e6, mode="host")
    ring = bench(on_hosts, replace(sweep, peers=("gloo",)), MininetLab(), Settings())
    show(timings + ring)
    conclude(
        Figure("speed-up over the faster peer", speedups(timings)[timings[0]], 1.7),
        Figure("our own ring's speed over Gloo's", speedups(ring)[ring[0]], 0.9),
    )


if __name__ == "__main__":
    main()
