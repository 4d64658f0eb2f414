"""Diagnoses every job of a manager, round after round, from what the ranks send it and what the agents count."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path

from epic.control.agents.service import AgentService
from epic.control.manager.service import Manager
from epic.control.messages import JobDiagnosis
from epic.control.telemetry.inbox import Inbox, JobRecords
from epic.control.telemetry.predictions import Predictor
from epic.control.telemetry.records import UNKNOWN
from epic.control.telemetry.sampler import Sampler
from epic.control.telemetry.samples import CounterSamples, Hop, Sample, fresh_directory, save_samples
from epic.ir.plan import Plan
from epic.support.background import in_background
from epic.support.complaints import Complaint
from epic.support.errors import EpicError
from epic.targets.connection import Counts
from epic.tools.diagnose.evidence import Thresholds, diagnose, read_evidence
from epic.tools.diagnose.findings import Verdict
from epic.tools.diagnose.recording import FAILURES_KEPT

_SHARE_OF_A_CORE = 0.2
_COPIES_PER_SECOND = 200
_SHOWN_SECONDS = 600.0
"""For so long after a job was last heard of, so that its verdict is still scraped."""
_log = logging.getLogger(__name__)


class _AgentCounters:
    """A switch that does not answer costs only its own counts."""

    def __init__(self, agents: AgentService, switch: str) -> None:
        self._agents, self._switch = agents, switch
        self._complaint = Complaint(_log, f"jobs are diagnosed without the counters of {switch}")

    def counts(self, wanted: Mapping[str, Sequence[int]]) -> Counts:
        with self._complaint.instead_of(EpicError):
            asked = {name: list(indices) for name, indices in wanted.items()}
            return self._agents.counts({self._switch: asked}).get(self._switch, {})
        return {}


class Supervisor:
    least_seconds = 1.0
    """Between rounds. With many ranks they are further apart."""

    def __init__(
        self, plan: Plan, manager: Manager, agents: AgentService, inbox: Inbox, thresholds: Thresholds
    ) -> None:
        self._manager, self._inbox, self._thresholds = manager, inbox, thresholds
        self._sampler = Sampler(plan, {each.name: _AgentCounters(agents, each.name) for each in plan.fabric.switches})
        self._predictor = Predictor(plan, manager.group_plans)
        self._looks: dict[JobRecords, tuple[float, JobDiagnosis | None]] = {}
        """When each had last been heard of as it was diagnosed, and the outcome."""
        self._failures: deque[Path] = deque()

    def running(self) -> AbstractContextManager[None]:
        return in_background(self._keep_looking)

    def _keep_looking(self, stop: threading.Event) -> None:
        due, lead, cost = time.monotonic(), 0.0, 0.0
        complaint = Complaint(_log, "a job cannot be diagnosed")
        while not stop.wait(due - lead - time.monotonic()):
            copies = sum(not each.is_final for job in self._inbox.jobs() for each in job.copies.values())
            period = max(self.least_seconds, copies / _COPIES_PER_SECOND, cost / _SHARE_OF_A_CORE)
            start, cpu = time.monotonic(), time.thread_time()
            # The switches are read just before the ranks report and just after, which bounds how far they disagree.
            before = self._sampler.read() if copies else None
            lead, due = time.monotonic() - start, max(due, time.monotonic()) + period
            self._inbox.hold_round(due, period / 2)
            if before:
                after, headers = self._sampler.read(), self._inbox.headers()
                self._sampler.keep(*(self._sampler.combine(start, each, headers) for each in (after, before)))
            with complaint.instead_of(EpicError, OSError):
                self._look()
            cost = time.thread_time() - cpu

    def _look(self) -> None:
        """Raises the last failure, once the other jobs have their verdicts."""
        jobs, failure = self._inbox.jobs(), None
        for job in self._looks.keys() - set(jobs):
            self._drop(job)
        for job in jobs:
            heard, earlier = self._looks.get(job, (0.0, None))
            try:
                if job.heard > heard:
                    self._looks[job] = job.heard, None
                    self._looks[job] = self._looks[job][0], self._diagnose(job, earlier)
                elif time.monotonic() - job.heard > _SHOWN_SECONDS:
                    self._inbox.forget(job.name)
                    self._tidy(job.directory, earlier)
            except (EpicError, OSError) as error:
                failure = error
        self._manager.diagnoses = [found for _, found in self._looks.values() if found]
        if failure:
            raise failure

    def _diagnose(self, job: JobRecords, earlier: JobDiagnosis | None) -> JobDiagnosis:
        self._inbox.hide_outdated(job)
        save_samples(job.directory, self._samples_of(job))
        found = diagnose(read_evidence(job.directory), self._thresholds)
        lines = [line.strip() for line in found.lines()]
        if found.verdict not in (Verdict.HEALTHY, Verdict.UNDECIDED) and not (earlier and earlier.lines[0] == lines[0]):
            _log.warning("job %a: %s", job.name, "; ".join(lines[:2]))
        return JobDiagnosis(job.name, str(found.verdict), found.ranks, found.links, lines, str(job.directory))

    def _samples_of(self, job: JobRecords) -> CounterSamples:
        """Those of its own time and links. Other jobs' packets are in every count."""
        copies = list(job.copies.values())
        for each in copies:
            self._predictor.notice(each.path, each.header)
        keys, addresses = {each.header.communicator for each in copies}, {each.header.address for each in copies}
        hosts = {name: address for name, address in self._sampler.hosts.items() if address in addresses}
        hops = self._sampler.hops()
        indices = _own_hops(hops, hosts.keys(), self._sampler.hosts.keys())
        since = [each for each in self._sampler.samples if each.seconds >= job.began]
        samples = [each for each in since[:-1] if not hosts.keys().isdisjoint(each.inside)] + since[-1:]
        # On a server, a NIC's address does not tell the rank.
        told = {each.header.address: each.header.job_rank for each in copies if each.is_of_stripe}
        return CounterSamples(
            hosts=hosts,
            hops=[replace(hops[index], counts_others=True) for index in indices],
            samples=[_part_of(each, indices, hosts.keys(), keys) for each in samples],
            ranks={name: told[address] for name, address in hosts.items() if told.get(address, UNKNOWN) != UNKNOWN},
            predictions=self._predictor.predictions(keys),
        )

    def _drop(self, job: JobRecords) -> None:
        del self._looks[job]
        for each in job.copies.values():
            self._predictor.forget(each.header.communicator)

    def _tidy(self, directory: Path, last: JobDiagnosis | None) -> None:
        """The records of the latest jobs that ended with a fault stay."""
        if directory in self._failures:
            self._failures.remove(directory)
        if last and last.verdict != Verdict.HEALTHY:
            self._failures.append(directory)
            if len(self._failures) <= FAILURES_KEPT:
                return
            directory = self._failures.popleft()
        if all(job.directory != directory for job in self._inbox.jobs()):
            with suppress(OSError):  # Somebody has put a file of their own there.
                fresh_directory(directory).rmdir()


def _own_hops(hops: Sequence[Hop], own: Collection[str], hosts: Collection[str]) -> list[int]:
    """Its hosts' links, and if it spans racks, the links between switches that lead to no other rack."""
    racks = {hop.target for hop in hops if hop.source in own}
    foreign = {end for hop in hops if hop.source in hosts for end in (hop.source, hop.target)} - racks - {*own}
    return [
        index
        for index, hop in enumerate(hops)
        if foreign.isdisjoint((hop.source, hop.target)) and (len(racks) > 1 or hop.source in own or hop.target in own)
    ]


def _part_of(sample: Sample, hops: Sequence[int], hosts: Collection[str], communicators: Collection[str]) -> Sample:
    def pick(counts: list[int]) -> list[int]:
        return [counts[index] for index in hops] if counts else []

    inside = [host for host in sample.inside if host in hosts]
    calls = {key: number for key, number in sample.calls.items() if key in communicators}
    return Sample(
        sample.seconds,
        pick(sample.sent),
        pick(sample.received),
        [],
        inside,
        calls,
        pick(sample.moved),
        pick(sample.queued),
    )
