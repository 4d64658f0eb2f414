"""The jobs of a comparison, and in words what was assumed to get them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from epic.support.errors import InputError
from epic.support.phrases import counted, some
from epic.tools.simulate.cluster import bounds_for
from epic.tools.simulate.jobs import Job
from epic.tools.simulate.mixes import MIXES, generate
from epic.tools.simulate.scenario import Scenario, Setup
from epic.tools.simulate.traces import read_trace


class Workload(NamedTuple):
    jobs: list[Job]
    assumptions: list[str]


def traced(setup: Setup, path: Path, mix: str, most: int | None = None, load: float | None = None) -> Workload:
    """`most` keeps only so many of the earliest jobs. `load` speeds up or slows down their arrivals."""
    trace, assumptions = read_trace(path, MIXES[mix], setup.gpus, setup.ideal, setup.seed), []
    jobs = trace.jobs[:most]
    if load:
        if not jobs[-1].arrival:
            raise InputError(f"--load cannot space out the jobs of {path}, which all arrive at once")
        work = sum(job.model.gpus * job.iterations * setup.ideal(job.model) for job in jobs)
        own = work / (setup.gpus * jobs[-1].arrival)
        jobs = [replace(job, arrival=job.arrival * own / load) for job in jobs]
        assumptions.append(f"arrivals: spaced for a load of {load:g}, where the trace's own is {own:.2g}")
    if trace.drawn:
        assumptions.append(
            f"traffic: the trace has no volumes for {trace.drawn} of its {len(trace.jobs)} jobs, so they are drawn by "
            f"size from the {mix} job mix (seed {setup.seed})"
        )
    if not trace.has_arrivals:
        assumptions.append("arrivals: the trace has none, so all jobs arrive at once")
    if trace.unused:
        assumptions.append(f"trace: columns not used: {some(trace.unused, 12)}")
    return Workload(jobs, assumptions)


def generated(setup: Setup, mix: str, count: int, load: float) -> Workload:
    jobs = generate(MIXES[mix], count, load, setup.gpus, setup.ideal, setup.seed)
    return Workload(jobs, [f"jobs: from the {mix} job mix, with Poisson arrivals at load {load:g} (seed {setup.seed})"])


def given(setup: Setup, jobs: Sequence[Job]) -> Workload:
    if large := [job for job in jobs if job.model.gpus > setup.gpus]:
        raise InputError(f"{large[0].name} needs {large[0].model.gpus} GPUs, and the fabric has {setup.gpus}")
    return Workload(list(jobs), [])


def setup_assumptions(setup: Setup, jobs: Sequence[Job], scenarios: Sequence[Scenario]) -> Iterator[str]:
    gpus, nics = setup.server.gpus, setup.server.nics
    links = "on its one link" if nics == 1 else f"on {nics} NICs, each at the rate of its link"
    yield f"hosts: {counted(gpus, 'GPU')} a host, {links}"
    if any(len(setup.racks.topology.ports[host]) > nics for host in setup.fabric.hosts):
        yield "hosts: their other links are left out"
    if setup.is_artifact:
        yield "model: the artifact's, with trees by group number, and twice the bytes on its tree for a refused group"
    if any(scenario.defrag for scenario in scenarios):
        yield f"moves: a job stands still for {setup.move_seconds:g} s for each of its workers that moves"
        bounds = bounds_for(setup, jobs)
        raised = [bound for rack, bound in bounds.items() if bound > setup.racks.uplinks[rack]]
        if raised and setup.bound is None:
            yield f"bound: {raised[0]} for the {len(raised)} racks with fewer uplinks, since that can always be met"
