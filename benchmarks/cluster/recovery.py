"""Emulated: how soon a DDP job is back in the switches after each fault, and how fast it then is. It needs root."""

from __future__ import annotations

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.report import Figure, conclude
from tests.support.scenarios.own_network import recoveries

RUNS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=("bridge", "bmv2"), help="reducers on a Linux bridge, or real BMv2")
    network, runs = parser.parse_args().network, []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as scratch:
            runs.append(recoveries(network, Path(scratch), timed_seconds=10))
    figures = []
    for fault in runs[0]:
        seconds, speeds = ([run[fault][name] for run in runs] for name in ("seconds", "speed"))
        print(f"{fault}: speeds from {min(speeds):.2f} to {max(speeds):.2f}")
        figures.append(Figure(f"{fault}: most seconds until it is back", max(seconds), 30, at_most=True))
        figures.append(Figure(f"{fault}: median speed against that before", statistics.median(speeds), 0.95))
    conclude(*figures)


if __name__ == "__main__":
    main()
