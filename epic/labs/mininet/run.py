"""`epicc run` in Mininet, with a process on each host."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.processes import START_SECONDS, Remote
from epic.labs.workload.jobs import Job
from epic.labs.workload.outcome import Outcome
from epic.runtime.arrays import Array, address_of
from epic.support.errors import CollectiveError


class _Report(NamedTuple):
    started: float
    finished: float
    retransmissions: int
    error: str


class _Host:
    def __init__(self, emulation: Emulation, jobs: Sequence[Job], ranks: dict[str, int]) -> None:
        self._jobs, self._ranks = jobs, ranks
        self._comms = {group: emulation.open_comm(group, rank) for group, rank in ranks.items()}
        self._output: Array = np.empty(0)

    def execute(self, index: int) -> _Report:
        job, error = self._jobs[index], ""
        comm, input = self._comms[job.spec.group], job.inputs[self._ranks[job.spec.group]]
        self._output = np.zeros(job.output_shape[1], input.dtype)
        before, started = comm.counters().retransmissions, time.monotonic()
        try:
            comm.execute(job.call, address_of(input), address_of(self._output))
        except CollectiveError as failure:
            error = str(failure)
        return _Report(started, time.monotonic(), comm.counters().retransmissions - before, error)

    def output(self) -> Array:
        return self._output


def run_jobs(emulation: Emulation, jobs: Sequence[Job]) -> list[Outcome]:
    network = emulation.network
    present = {
        group.name: {rank: host for rank, host in enumerate(group.hosts) if rank not in network.settings.absent}
        for group in network.plan.groups
    }
    ranks_on: dict[str, dict[str, int]] = {}
    for group, members in present.items():
        for rank, host in members.items():
            ranks_on.setdefault(host, {})[group] = rank
    hosts = {
        host: Remote.fork(f"host {host}", network.pid(host), partial(_Host, emulation, jobs, ranks))
        for host, ranks in ranks_on.items()
    }
    emulation.gather(list(hosts.values()), START_SECONDS)
    outcomes = []
    for index, job in enumerate(jobs):
        outcomes.append(
            _run_job(emulation, index, job, {r: hosts[host] for r, host in present[job.spec.group].items()})
        )
        if outcomes[-1].errors:
            break
    return outcomes


def _run_job(emulation: Emulation, index: int, job: Job, ranks: dict[int, Remote[_Host]]) -> Outcome:
    outcome, remotes = Outcome(job.spec.name, np.zeros(job.output_shape, job.inputs.dtype)), list(ranks.values())
    for remote in remotes:
        remote.ask(_Host.execute, index)
    reports: list[_Report] = emulation.gather(remotes)
    for remote in remotes:
        remote.ask(_Host.output)
    for rank, report, output in zip(ranks, reports, emulation.gather(remotes, START_SECONDS), strict=True):
        outcome.outputs[rank] = output
        outcome.seconds = max(outcome.seconds, report.finished - min(each.started for each in reports))
        outcome.retransmissions += report.retransmissions
        if report.error:
            outcome.errors[rank] = report.error
    return outcome
