"""A ring whose flows collide under ECMP, with and without flowcells, against the same ring on pinned paths."""

from __future__ import annotations

import statistics

import click

from benchmarks.report import Figure, conclude
from tests.support.scenarios.collisions import crossing_ring, seconds, unpinned


@click.command()
@click.option("--on", type=click.Choice(["sim", "mininet"]), default="sim", show_default=True)
@click.option("--draws", type=click.IntRange(1), default=8, show_default=True, help="Of source ports.")
@click.option("--calls", type=click.IntRange(1), default=8, show_default=True, help="In each run.")
def main(on: str, draws: int, calls: int) -> None:
    rate, length = ("100Gbps", 4 << 20) if on == "sim" else ("50Mbps", 1 << 20)
    single, cells = (crossing_ring(multipath, rate, length) for multipath in ("pinned", "cells"))
    ideal = statistics.mean(seconds(single, on, min(calls, 2)))
    print(f"one path, no collision: {ideal * 1e3:.2f} ms a call")
    shares = []
    for seed in range(draws):
        plain, spread = seconds(unpinned(single, seed), on, 1), seconds(unpinned(cells, seed), on, calls)
        shares.append(ideal / statistics.mean(spread))
        print(
            f"draw {seed}: ECMP {ideal / plain[0]:.1%} of that rate; flowcells {shares[-1]:.1%}",
            f"(first call {ideal / spread[0]:.1%}, last {ideal / spread[-1]:.1%})",
        )
    conclude(
        Figure("flowcells' worst share of the collision-free rate", min(shares), 0.90),
        Figure("their share when nothing collides", ideal / statistics.mean(seconds(cells, on, min(calls, 2))), 0.97),
    )


if __name__ == "__main__":
    main()
