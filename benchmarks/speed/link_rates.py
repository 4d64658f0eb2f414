"""Emulated: the speed-up over Gloo against the links' rate, for 16 MiB on 8 ranks. Draws docs/results/rates.svg."""

from __future__ import annotations

from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.report import save_plot, show
from epic.ir.types import DType
from epic.labs.mininet.lab import MininetLab
from epic.labs.settings import Settings
from epic.tools.bench.sweep import Sweep, bench, speedups, sweep_bundle

RATES = {"0.2": 2e8, "0.4": 4e8, "0.8": 8e8, "1.6": 16e8, "3.2": 32e8, "6.4": 64e8, "not shaped": 100e9}
"""In Gbps. Mininet shapes no link of over 10 Gbps."""


def speedup(name: str) -> float:
    bundle = sweep_bundle(8, DType.FLOAT32, rate=RATES[name])
    timings = bench(bundle, Sweep((16 << 20,), ("gloo",)), MininetLab(), Settings())
    (ratio,) = speedups(timings).values()
    print(f"{name}: {ratio:.2f}")
    show(timings)
    return ratio


def main() -> None:
    figure, axes = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
    axes.plot(list(RATES), list(map(speedup, RATES)), marker="o")
    axes.axhline(1, color="gray", linestyle="--")
    axes.set(xlabel="Rate of each link (Gbps, emulated)", ylabel="Speed-up over Gloo", ylim=(0, 2))
    axes.grid(alpha=0.3)
    save_plot(figure, Path(__file__).parents[2] / "docs" / "results" / "rates.svg")


if __name__ == "__main__":
    main()
