"""Simulated: flow completion times on a fat tree under all-to-all load, by the way that paths are chosen."""

from __future__ import annotations

import statistics
from pathlib import Path

import click

from benchmarks.report import Figure, conclude, save_plot
from epic.support.errors import EpicError
from tests.support.scenarios.flow_sizes import FlowSizes
from tests.support.scenarios.flow_times import (
    SCHEMES,
    Times,
    fat_tree,
    measure,
)

_SIZES = Path(__file__).parent / "flow_sizes.txt"


def plot(loads: list[int], curves: dict[str, list[Times]], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, both = plt.subplots(1, 2, figsize=(8, 3.4), layout="constrained")
    for axes, statistic in zip(both, ("mean", "p99"), strict=True):
        for (scheme, points), marker in zip(curves.items(), "os^x", strict=False):
            axes.plot(loads, [getattr(point, statistic) for point in points], marker=marker, label=scheme)
        axes.set(xlabel="Load (%)", ylabel=f"{statistic} flow time (µs, simulated)", xticks=loads, ylim=(0, None))
        axes.grid(alpha=0.3)
    both[0].legend()
    save_plot(figure, path)


def mean_of_seeds(scheme: str, sizes: FlowSizes, load: int, milliseconds: float, seeds: tuple[int, ...]) -> Times:
    bundle = fat_tree(scheme, 8)
    runs = [measure(bundle, sizes, load / 100, milliseconds / 1e3, seed) for seed in seeds]
    means, tails, flows, resent, pauses = zip(*runs, strict=True)
    found = Times(statistics.mean(means), statistics.mean(tails), sum(flows), sum(resent), sum(pauses))
    print(
        f"{scheme:9} {load}%: mean {found.mean:7.1f} us, p99 {found.p99:7.1f} us",
        f"({', '.join(f'{tail:.1f}' for tail in tails)}), {found.flows} flows, {found.resent} packets resent,",
        f"{found.pauses} pauses",
        flush=True,
    )
    return found


@click.command(context_settings={"show_default": True})
@click.option("--sizes", type=Path, default=_SIZES, help="Lines of: bytes, cumulative share.")
@click.option("--load", "loads", type=click.IntRange(1, 99), multiple=True, default=(20, 40, 60, 80), help="Percent.")
@click.option("--milliseconds", type=click.FloatRange(0.001, 100), default=4.0, help="In which flows arrive.")
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, default=(0,), help="Several are averaged.")
@click.option("--no-flowlets", is_flag=True)
@click.option("--plot", "picture", type=Path, default="flow-times.svg")
def main(
    sizes: Path, loads: tuple[int, ...], milliseconds: float, seeds: tuple[int, ...], no_flowlets: bool, picture: Path
) -> None:
    try:
        distribution = FlowSizes.read(sizes)
    except EpicError as error:
        raise click.UsageError(str(error)) from None
    curves = {
        scheme: [mean_of_seeds(scheme, distribution, load, milliseconds, seeds) for load in sorted(loads)]
        for scheme in SCHEMES
        if not no_flowlets or scheme != "flowlets"
    }
    if len(loads) > 1:
        plot(sorted(loads), curves, picture)
    gain, ideal = (1 - curves[scheme][-1].p99 / curves["ECMP"][-1].p99 for scheme in ("flowcells", "spraying"))
    print(f"ideal spraying's cut of ECMP's p99 at {max(loads)}%: {ideal:.3f}")
    figures = [Figure(f"flowcells' cut of ECMP's p99 at {max(loads)}%", gain, 0.44)]
    if ideal > 0:
        figures.append(Figure("as a share of ideal spraying's", gain / ideal, 0.90))
    conclude(*figures)


if __name__ == "__main__":
    main()
