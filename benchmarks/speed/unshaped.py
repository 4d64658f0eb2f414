"""Emulated: 8 ranks on links that are not shaped, so that the CPU sets the pace. Draws docs/results/sizes.svg."""

from __future__ import annotations

import statistics
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.report import Figure, conclude, save_plot, show
from epic.ir.types import DType
from epic.ir.units import format_size
from epic.labs.mininet.lab import MininetLab
from epic.labs.settings import Settings
from epic.tools.bench.sweep import Sweep, Timing, bench, speedups, sweep_bundle

SIZES = tuple(4096 << shift for shift in range(0, 13, 2))
LONG, ROUNDS = 16 << 20, 5
NAMES = {"epicc": "epicc", "gloo": "Gloo", "mpi": "Open MPI, its best algorithm"}


def measure(dtype: DType, sizes: tuple[int, ...], *peers: str) -> tuple[list[Timing], dict[int, float]]:
    timings = bench(sweep_bundle(8, dtype), Sweep(sizes, peers, repeats=7), MininetLab(), Settings())
    print(dtype)
    show(timings)
    return timings, {timing.bytes: ratio for timing, ratio in speedups(timings).items()}


def plot(timings: list[Timing], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    for (library, name), marker in zip(NAMES.items(), "os^", strict=True):
        axes.loglog(
            SIZES, [each.seconds * 1e3 for each in timings if each.library == library], marker=marker, label=name
        )
    axes.set_xticks(SIZES, list(map(format_size, SIZES)))
    axes.minorticks_off()
    axes.set(xlabel="Allreduce of float32", ylabel="Time (ms, emulated)")
    axes.grid(alpha=0.3)
    axes.legend()
    save_plot(figure, path)


def middle(name: str, ratios: list[float], target: float) -> Figure:
    print(f"{name}: from {min(ratios):.2f} to {max(ratios):.2f}")
    return Figure(name, statistics.median(ratios), target)


def main() -> None:
    short = [measure(DType.INT32, (0, 4096), "gloo", "mpi")[1] for _ in range(ROUNDS)]
    long = [measure(DType.FLOAT32, (LONG,), "gloo")[1][LONG] for _ in range(ROUNDS)]
    plot(measure(DType.FLOAT32, SIZES, "gloo", "mpi")[0], Path(__file__).parents[2] / "docs" / "results" / "sizes.svg")
    conclude(
        middle("barrier, speed-up over the faster peer", [each[0] for each in short], 2),
        middle("4 KiB of int32", [each[4096] for each in short], 2),
        middle("16 MiB of float32, over Gloo", long, 0.7),
    )


if __name__ == "__main__":
    main()
