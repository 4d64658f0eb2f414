"""How the flow simulation's cost grows with its jobs, and what batching iterations costs in accuracy.

With the paths of a trace and a fabric as arguments, it times those too.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.report import Figure, conclude
from epic.cluster.simulate.cluster import simulate
from epic.cluster.simulate.jobs import Job, Server
from epic.cluster.simulate.presets import fabric_of
from epic.cluster.simulate.scenario import Scenario, Setup
from epic.cluster.simulate.workload import generated, traced
from epic.control.policies import Policy
from epic.ir.types import SwitchKind
from epic.lang.imports import read_fabric_file

SMALL = Setup(fabric_of("= clos(leaves = 4, hosts = 8, spines = 8) { rate = 400Gbps }"), Server(8, 8))


def seconds(setup: Setup, jobs: Sequence[Job], scenario: Scenario) -> float:
    start = time.process_time()
    simulate(setup, jobs, scenario)
    return time.process_time() - start


def growth(name: str, setup: Setup, jobs: Sequence[Job], scenario: Scenario) -> Figure:
    """Against the mean of the ten tenths, since a tenth's cost depends much on which jobs are in it."""
    size = len(jobs) // 10
    tenths = [seconds(setup, jobs[index * size : (index + 1) * size], scenario) for index in range(10)]
    whole = seconds(setup, jobs[: 10 * size], scenario)
    print(f"{name}: {10 * size} jobs take {whole:.2f} s of CPU, and each {size}", *(f"{each:.2f}" for each in tenths))
    return Figure(f"{name}, time for ten times the jobs", 10 * whole / sum(tenths), 12, at_most=True)


def batching_errors() -> list[Figure]:
    jobs = generated(SMALL, "monkeytree", 400, 0.9).jobs
    batched, exact = (simulate(replace(SMALL, is_exact=flag), jobs, Scenario()).summary() for flag in (False, True))
    figures = []
    for name, most in (("mean_slowdown", 0.05), ("p99_slowdown", 0.15)):
        print(f"{name}: {batched[name]:.3f} in batches, {exact[name]:.3f} exact")
        figures.append(Figure(f"error of {name} in batches", abs(batched[name] / exact[name] - 1), most, at_most=True))
    return figures


def main() -> None:
    figures = [growth("generated", SMALL, generated(SMALL, "monkeytree", 5000, 0.7).jobs, Scenario())]
    if sys.argv[1:]:
        trace, fabric = map(Path, sys.argv[1:])
        setup = Setup(read_fabric_file(fabric, SwitchKind.BMV2))
        figures.append(growth("trace", setup, traced(setup, trace, "monkeytree").jobs, Scenario(Policy.SPATIAL)))
    conclude(*figures, *batching_errors())


if __name__ == "__main__":
    main()
