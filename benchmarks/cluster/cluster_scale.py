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
from epic.control.manager.policies import Policy
from epic.lang.imports import read_fabric_file
from epic.tools.simulate.cluster import simulate
from epic.tools.simulate.jobs import Job, Server
from epic.tools.simulate.presets import fabric_of
from epic.tools.simulate.scenario import Scenario, Setup
from epic.tools.simulate.workload import generated, traced

SMALL = Setup(fabric_of("= clos(leaves = 4, hosts = 8, spines = 8) { rate = 400Gbps }"), Server(8, 8, stripes=False))
NARROW = Setup(fabric_of("= clos(leaves = 8, hosts = 3, spines = 8) { rate = 400Gbps }"), Server(8, 8, stripes=False))


def seconds(setup: Setup, jobs: Sequence[Job], scenario: Scenario) -> float:
    start = time.process_time()
    simulate(setup, jobs, scenario)
    return time.process_time() - start


def growth(name: str, setup: Setup, jobs: Sequence[Job], scenario: Scenario) -> float:
    """Against the mean of the ten tenths, since a tenth's cost depends much on which jobs are in it."""
    size = len(jobs) // 10
    tenths = [seconds(setup, jobs[index * size : (index + 1) * size], scenario) for index in range(10)]
    whole = seconds(setup, jobs[: 10 * size], scenario)
    ratio, each = 10 * whole / sum(tenths), " ".join(f"{tenth:.2f}" for tenth in tenths)
    print(f"{name}: {10 * size} jobs take {whole:.2f} s of CPU, {ratio:.1f} times the mean of {each}")
    return ratio


def batching_errors() -> list[float]:
    """Of each job's time, in full clusters where no job waits.

    A job that waits goes wherever hosts come free first, so that the least difference would change all later places.
    """
    errors: list[float] = []
    for seed in range(10):
        setup, jobs = replace(NARROW, seed=seed), list[Job]()
        for job in generated(setup, "monkeytree", 30, 1).jobs:
            if sum(each.model.gpus for each in (*jobs, job)) <= setup.gpus:
                jobs.append(replace(job, arrival=3.3 * len(jobs)))
        batched, exact = (simulate(replace(setup, is_exact=flag), jobs, Scenario()).jobs for flag in (False, True))
        errors += (ours.seconds / true.seconds - 1 for ours, true in zip(batched, exact, strict=True))
    print(f"batches against --exact: {len(errors)} jobs, mean error {sum(errors) / len(errors):+.2%}")
    return errors


def main() -> None:
    figures = [Figure("largest error of a job's time in batches", max(map(abs, batching_errors())), 0.05, at_most=True)]
    jobs = generated(SMALL, "monkeytree", 5000, 0.7).jobs
    # No target: the tenths start on an empty cluster, and so meet less congestion than the same jobs do in the whole.
    growth("generated", SMALL, jobs, Scenario())
    repeated = [
        replace(job, arrival=job.arrival + repeat * jobs[200].arrival) for repeat in range(10) for job in jobs[:200]
    ]
    ratios = {"repeated": growth("repeated", SMALL, repeated, Scenario())}
    if sys.argv[1:]:
        trace, fabric = map(Path, sys.argv[1:])
        setup = Setup(read_fabric_file(fabric, "bmv2"))
        ratios["trace"] = growth("trace", setup, traced(setup, trace, "monkeytree").jobs, Scenario(Policy.SPATIAL))
    conclude(
        *figures, *(Figure(f"{name}: time for ten times the jobs", each, 12, True) for name, each in ratios.items())
    )


if __name__ == "__main__":
    main()
