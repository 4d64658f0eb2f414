"""Simulated: MonkeyTree's experiment at full load. Draws docs/results/monkeytree.svg; needs highspy and matplotlib."""

from __future__ import annotations

import time
from pathlib import Path

from benchmarks.report import Figure, conclude
from epic.tools.simulate.cluster import simulate
from epic.tools.simulate.jobs import Server
from epic.tools.simulate.plots import plot
from epic.tools.simulate.presets import PRESETS
from epic.tools.simulate.scenario import Routing, Scenario, Setup
from epic.tools.simulate.workload import generated

PAPER = {
    Scenario(): (1.61, 3.74),
    Scenario(routing=Routing.COLOURING): (1.20, 1.91),
    Scenario(routing=Routing.COLOURING, defrag=True): (1.004, 1.044),
}


def main() -> None:
    preset, results = PRESETS["monkeytree"], []
    setup = Setup(preset.fabric(), Server(8, 8, stripes=False))
    jobs = generated(setup, "monkeytree", preset.job_count, preset.load).jobs
    for scenario, paper in PAPER.items():
        start = time.process_time()
        results.append(simulate(setup, jobs, scenario))
        row = results[-1].summary()
        figures = "{routing:9} defrag {defrag!s:5} mean {mean_slowdown:.3f}, p99 {p99_slowdown:.3f}, {migrations} moves"
        solves = " in {defragmentations} solves, {unproven} unproven"
        print((figures + solves).format(**row), f"(paper: {paper}) {time.process_time() - start:.0f} s of CPU")
    plot(Path(__file__).parents[2] / "docs" / "results" / "monkeytree.svg", results)
    conclude(
        Figure("mean slowdown with defragmentation", row["mean_slowdown"], 1.02, at_most=True),
        Figure("p99 slowdown with defragmentation", row["p99_slowdown"], 1.10, at_most=True),
    )


if __name__ == "__main__":
    main()
