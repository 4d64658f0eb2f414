"""The lab of `--on mininet`, with a process on each host."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from epic.emit.bundle import Bundle
from epic.labs.lab import Hosts, Lab, T, Testbed
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.network import Network
from epic.labs.mininet.processes import START_SECONDS, Remote
from epic.labs.settings import Settings
from epic.labs.workload.jobs import Job, Outcome
from epic.runtime.arrays import Array, address_of
from epic.support.errors import CollectiveError

if TYPE_CHECKING:
    from epic.labs.managed import Managed

_MASTER_PORT = 29500


def hosts_of(network: Network, names: Sequence[str]) -> Hosts:
    master = network.plan.addresses[names[0]], _MASTER_PORT
    return Hosts([tuple(network.prefix(name)) for name in names], {"GLOO_SOCKET_IFNAME": "eth1"}, master)


class MininetLab(Lab):
    description = "emulated in Mininet on the embedded switch"
    separates_hosts = True
    emulation = Emulation

    def run(self, bundle: Bundle, jobs: Sequence[Job], settings: Settings, records: Path | None) -> list[Outcome]:
        self.emulation.prepare(bundle)
        return isolated(self._run, bundle, jobs, settings, records)

    def manage(self, managed: Managed, settings: Settings, work: Callable[[Testbed], T]) -> T:
        self.emulation.prepare(managed.bundle)
        outputs = os.dup(sys.stdout.fileno()), os.dup(sys.stderr.fileno())
        try:
            return isolated(partial(self._manage, managed, settings, work, outputs), descriptors=outputs)
        finally:
            for descriptor in outputs:
                os.close(descriptor)

    def _run(self, bundle: Bundle, jobs: Sequence[Job], settings: Settings, records: Path | None) -> list[Outcome]:
        emulation = self.emulation(bundle, settings)
        poller = emulation.record(records) if records else None
        outcomes = run_jobs(emulation, jobs)
        if poller:
            poller.sample(0.0)
            poller.save()
        return outcomes

    def _manage(
        self, managed: Managed, settings: Settings, work: Callable[[Testbed], T], outputs: tuple[int, int]
    ) -> T:
        from epic.control.agents.service import Agents

        emulation = self.emulation(managed.bundle, settings, managed.processors)
        agents = Agents(
            managed.bundle.plan, emulation.switches, emulation.processors, None, emulation.min_retransmit_ns
        )
        return work(Testbed(agents, hosts_of(emulation.network, managed.hosts), tempfile.gettempdir(), outputs))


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
