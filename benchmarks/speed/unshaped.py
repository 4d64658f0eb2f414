"""Emulated: 8 ranks on links that are not shaped, so that the CPU sets the pace. Draws docs/results/sizes.svg."""

from __future__ import annotations

from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.report import Figure, conclude, save_plot, show
from epic.ir.types import DType
from epic.ir.units import format_size
from epic.labs.mininet.lab import MininetLab
from epic.labs.settings import Settings
from epic.tools.bench.sweep import Sweep, Timing, bench, speedups, sweep_bundle

SIZES = tuple(4096 << shift for shift in range(0, 13, 2))
NAMES = {"epicc": "epicc", "gloo": "Gloo", "mpi": "Open MPI, its best algorithm"}


def measure(dtype: DType, sizes: tuple[int, ...]) -> tuple[list[Timing], dict[int, float]]:
    timings = bench(sweep_bundle(8, dtype), Sweep(sizes, ("gloo", "mpi"), repeats=7), MininetLab(), Settings())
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


def main() -> None:
    _, small = measure(DType.INT32, (0, 4096))
    timings, floats = measure(DType.FLOAT32, SIZES)
    plot(timings, Path(__file__).parents[2] / "docs" / "results" / "sizes.svg")
    conclude(
        Figure("barrier, speed-up over the faster peer", small[0], 2),
        Figure("4 KiB of int32", small[4096], 2),
        Figure("16 MiB of float32", floats[16 << 20], 1),
    )


if __name__ == "__main__":
    main()
