"""Simulated: goodput against loss for every mode, on two levels. Draws docs/results/loss.svg; needs matplotlib.

The plot is for ideal hosts. With `--hosts` it only prints a table, for the default costs and the real timeouts.
"""

from __future__ import annotations

import sys
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.report import Figure, conclude, save_plot
from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.support.source import Source
from tests.support.scenarios.predictions import simulate

BYTES, SEEDS = 16 << 20, 3
PERCENTAGES = (0, 0.01, 0.03, 0.1, 0.3, 1)
TARGETS = {"translated": "bmv2", "augmented": "bmv2", "terminated": "engine", "host": "bmv2"}
SPEC = """fabric pod = clos(leaves = 2, hosts = 4, spines = 1) {{ loss = {percent}% }}
group workers = host[*]
collective sum = allreduce(sum) of int32[{length}] over workers"""


def goodput(mode: str, percent: float, cpu: str = "ideal") -> float:
    """In Gbps."""
    source = Source("loss", SPEC.format(percent=percent, length=BYTES // 4))
    bundle = Bundle.from_plan(plan_source(source, mode=mode, target=TARGETS[mode], cpu=cpu))
    return BYTES * 8 * SEEDS / sum(simulate(bundle, seed) for seed in range(SEEDS)) / 1e9


def plot(curves: dict[str, list[float]], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    for (mode, values), marker in zip(curves.items(), "os^D", strict=True):
        axes.plot(PERCENTAGES, values, marker=marker, label=mode)
    axes.set_xscale("symlog", linthresh=0.01, linscale=0.5)
    axes.set_xticks(PERCENTAGES, [f"{percent}%" for percent in PERCENTAGES])
    axes.set(xlabel="Loss on each link", ylabel="Goodput (Gbps, simulated)", ylim=(0, 100), xlim=(-0.001, 1.15))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    save_plot(figure, path)


def main() -> None:
    if "--hosts" in sys.argv:
        for mode in TARGETS:
            cells = (f"{goodput(mode, percent, 'measured'):.2g}" for percent in (0, 0.01, 0.1, 1))
            print(f"| {mode} | {' | '.join(cells)} |", flush=True)
        return
    curves = {mode: [goodput(mode, percent) for percent in PERCENTAGES] for mode in TARGETS}
    for mode, values in curves.items():
        print(f"{mode:11}", *(f"{value:6.1f}" for value in values))
    plot(curves, Path(__file__).parents[2] / "docs" / "results" / "loss.svg")
    conclude(Figure("augmented over translated at 1%", curves["augmented"][-1] / curves["translated"][-1], 1))


if __name__ == "__main__":
    main()
