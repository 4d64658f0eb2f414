"""A ring whose flows collide under ECMP, with and without flowcells, against the same ring on pinned paths."""

from __future__ import annotations

import statistics

import click

from benchmarks.report import Figure, conclude
from epic.ir.plan import Plan
from tests.support.scenarios.collisions import crossing_ring, seconds, seconds_with_cut, unpinned


def cost_of_a_cut(cells: Plan, draw: int, ideal: float) -> float:
    """In calls. Even draws cut the link in the first call, while flows spray, and odd ones in the second."""
    calls = 1 + draw % 2
    times = seconds_with_cut(unpinned(cells, draw), draw // 2 % 4, (calls - 0.75) * ideal, calls + 1)
    print(f"draw {draw}, a link cut in call {calls}: calls take", ", ".join(f"{time / ideal:.2f}" for time in times))
    return times[calls - 1] / ideal - 1


@click.command()
@click.option("--on", type=click.Choice(["sim", "mininet"]), default="sim", show_default=True)
@click.option("--draws", type=click.IntRange(1), default=8, show_default=True, help="Of source ports.")
@click.option("--calls", type=click.IntRange(2), default=8, show_default=True, help="In each run.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Of the first draw.")
def main(on: str, draws: int, calls: int, seed: int) -> None:
    rate, length = ("100Gbps", 4 << 20) if on == "sim" else ("50Mbps", 1 << 20)
    single, cells = (crossing_ring(multipath, rate, length) for multipath in ("pinned", "cells"))
    ideal = statistics.mean(seconds(single, on, 2))
    print(f"one path, no collision: {ideal * 1e3:.2f} ms a call")
    firsts, steadies = [], []
    for draw in range(seed, seed + draws):
        plain, spread = seconds(unpinned(single, draw), on, 1), seconds(unpinned(cells, draw), on, calls)
        firsts.append(ideal / spread[0])
        steadies.append(ideal / statistics.mean(spread[1:]))
        print(
            f"draw {draw}: ECMP {ideal / plain[0]:.1%} of that rate; flowcells {firsts[-1]:.1%} in the first call,",
            f"{steadies[-1]:.1%} in the others, {ideal / spread[-1]:.1%} in the last",
        )
    figures = [
        Figure("flowcells' worst share of the collision-free rate in a first call", min(firsts), 0.85),
        Figure("in the later calls", min(steadies), 0.95),
        Figure("when nothing collides", ideal / statistics.mean(seconds(cells, on, 2)), 0.97),
    ]
    if on == "sim":
        cost = max(cost_of_a_cut(cells, draw, ideal) for draw in range(seed, seed + draws))
        figures.append(Figure("the most that a cut link adds, in calls", cost, 1, at_most=True))
    conclude(*figures)


if __name__ == "__main__":
    main()
