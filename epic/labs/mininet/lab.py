"""The lab of `--on mininet`, with a process for each rank of a host."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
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
from epic.labs.workload.jobs import Job, Outcome, batches, callers
from epic.runtime.arrays import Array, address_of
from epic.support.errors import CollectiveError

if TYPE_CHECKING:
    from epic.labs.managed import Managed

_MASTER_PORT = 29500


class _Process(NamedTuple):
    host: str
    place: int
    """Among the host's ranks."""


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
        self._batches, self._ranks = batches(jobs), ranks
        self._comms = {group: emulation.open_comm(group, rank) for group, rank in ranks.items()}
        self._outputs: dict[str, Array] = {}

    def execute(self, index: int) -> dict[str, _Report]:
        """Its part in a batch, by the names of the jobs that make calls. Each group's calls have a thread."""
        own = [job for job in self._batches[index] if job.spec.group in self._ranks]
        self._outputs = {job.spec.name: np.zeros(job.output_shape[1], job.inputs.dtype) for job in own}
        calling = [job for name, job in callers(own).items() if job.spec.name == name]
        with ThreadPoolExecutor(len({job.spec.group for job in own})) as threads:
            return {
                job.spec.name: report for job, report in zip(calling, threads.map(self._call, calling), strict=True)
            }

    def _call(self, job: Job) -> _Report:
        comm, rank, error = self._comms[job.spec.group], self._ranks[job.spec.group], ""
        buffers = address_of(job.inputs[rank]), address_of(self._outputs[job.spec.name])
        before, started = comm.counters().retransmissions, time.monotonic()
        try:
            comm.execute(job.call_of(rank, self._outputs), *buffers)
        except CollectiveError as failure:
            error = str(failure)
        return _Report(started, time.monotonic(), comm.counters().retransmissions - before, error)

    def outputs(self) -> dict[str, Array]:
        return self._outputs


def run_jobs(emulation: Emulation, jobs: Sequence[Job]) -> list[Outcome]:
    network = emulation.network
    present: dict[str, dict[int, _Process]] = {}
    for group in dict.fromkeys(job.spec.group for job in jobs):
        subgroups = emulation.composition.subgroups(group)
        rows = sorted(pair for each in subgroups for pair in zip(each.rows, each.hosts, strict=True))
        firsts = {host: row for row, host in reversed(rows)}
        absent = network.settings.absent
        present[group] = {row: _Process(host, row - firsts[host]) for row, host in rows if row not in absent}
    ranks_on: dict[_Process, dict[str, int]] = {}
    for group, members in present.items():
        for rank, process in members.items():
            ranks_on.setdefault(process, {})[group] = rank
    hosts = {
        process: Remote.fork(f"host {process.host}", network.pid(process.host), partial(_Host, emulation, jobs, ranks))
        for process, ranks in ranks_on.items()
    }
    emulation.gather(list(hosts.values()), START_SECONDS)
    outcomes = []
    for index, batch in enumerate(batches(jobs)):
        outcomes += _run_batch(emulation, index, batch, hosts, present)
        if any(outcome.errors for outcome in outcomes):
            break
    return outcomes


def _run_batch(
    emulation: Emulation,
    index: int,
    batch: Sequence[Job],
    hosts: dict[_Process, Remote[_Host]],
    present: dict[str, dict[int, _Process]],
) -> list[Outcome]:
    remotes = {host: hosts[host] for job in batch for host in present[job.spec.group].values()}
    for remote in remotes.values():
        remote.ask(_Host.execute, index)
    reports: dict[_Process, dict[str, _Report]] = dict(
        zip(remotes, emulation.gather(list(remotes.values())), strict=True)
    )
    for remote in remotes.values():
        remote.ask(_Host.outputs)
    outputs = dict(zip(remotes, emulation.gather(list(remotes.values()), START_SECONDS), strict=True))
    start = min((report.started for each in reports.values() for report in each.values()), default=0.0)
    outcomes = []
    for job in batch:
        outcome = Outcome(job.spec.name, np.zeros(job.output_shape, job.inputs.dtype))
        for rank, host in present[job.spec.group].items():
            report = reports[host][callers(batch)[job.spec.name].spec.name]
            outcome.outputs[rank] = outputs[host][job.spec.name]
            outcome.seconds = max(outcome.seconds, report.finished - start)
            outcome.retransmissions += report.retransmissions
            if report.error:
                outcome.errors[rank] = report.error
        outcomes.append(outcome)
    return outcomes
