"""The counter poller reads the switches' counters a few times a second, and the ranks' own counts with them."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from epic.control.telemetry import records
from epic.control.telemetry.predictions import Groups, Predictor
from epic.control.telemetry.sampler import Sampler
from epic.control.telemetry.samples import CounterSamples, Sample, save_samples
from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.lower.subgroups import bind_ranks
from epic.support.background import in_background
from epic.support.complaints import Complaint
from epic.support.errors import EpicError
from epic.targets.connection import Counting

if TYPE_CHECKING:
    from epic.emit.bundle import Bundle

PERIOD_SECONDS = 0.1
_SAMPLES_PER_SAVE, _SHARE_OF_A_CORE = 10, 0.03
_log = logging.getLogger(__name__)


def _first_ranks(plan: Plan) -> dict[str, int]:
    hosts = list(dict.fromkeys(plan.job_hosts))
    bindings = bind_ranks(Topology(plan.fabric), hosts, len(plan.job_hosts) // len(hosts)) if hosts else []
    return {nic: rank for rank, nics in reversed(list(enumerate(bindings))) for nic in nics}


def _stripe_members(plan: Plan) -> dict[int, list[int]]:
    numbers = {group.name: group.side_qpn for group in plan.groups}
    if len(set(numbers.values())) < len(numbers):
        return {}
    return {
        numbers[stripe.group]: [subgroup.rows[rank] for rank in stripe.drivers]
        for subgroups in plan.subgroups.values()
        for subgroup in subgroups
        for stripe in subgroup.stripes
        if len(subgroups) * len(subgroup.rows) == len(plan.job_hosts)
    }


class CounterPoller:
    def __init__(self, plan: Plan, switches: Mapping[str, Counting], directory: Path, groups: Groups) -> None:
        self.sampler, self._predictor, self._directory = Sampler(plan, switches), Predictor(plan, groups), directory
        self._ranks, self._members = _first_ranks(plan), _stripe_members(plan)
        self._headers: dict[tuple[str, int], records.Header] = {}
        self._closed: dict[str, int] = {}

    @classmethod
    def of_bundle(cls, bundle: Bundle, switches: Mapping[str, Counting], directory: Path) -> CounterPoller:
        """Follows the bundle's own groups."""
        poller = cls(bundle.plan, switches, directory, lambda: bundle.plan.groups)
        for name in switches:
            poller.sampler.follow(name, 0, bundle.entries(name))
        return poller

    def sample(self, seconds: float, is_moving: bool = False) -> None:
        before = self._look(seconds) if is_moving else None
        self.sampler.keep(self._look(seconds), before)

    def save(self) -> None:
        latest = {name: header.communicator for (name, _), header in self._headers.items()}
        samples = CounterSamples(
            hosts=self.sampler.hosts,
            hops=self.sampler.hops(),
            samples=[*self.sampler.samples],
            ranks=self._ranks,
            members=self._members,
            predictions=self._predictor.predictions(latest.values()),
        )
        save_samples(self._directory, samples)

    def running(self) -> AbstractContextManager[None]:
        """Samples on the real clock. A switch that does not answer, or a full disk, costs only evidence."""
        return in_background(self._keep_sampling)

    def _keep_sampling(self, stop: threading.Event) -> None:
        start, is_last, turn = time.monotonic(), False, 0
        sampling = Complaint(_log, "cannot read the switches' counters for a diagnosis")
        saving = Complaint(_log, "cannot save the switches' counters for a diagnosis")
        while not is_last:
            # On a large fabric it samples less often, rather than take a core.
            period = max(PERIOD_SECONDS, time.thread_time() / (turn + 1) / _SHARE_OF_A_CORE)
            is_last, turn = stop.wait(period), turn + 1
            with sampling.instead_of(EpicError, OSError):
                self.sample(time.monotonic() - start, is_moving=True)
            if is_last or turn % _SAMPLES_PER_SAVE == 0:
                with saving.instead_of(EpicError, OSError):
                    self.save()

    def _look(self, seconds: float) -> Sample:
        reading = self.sampler.read()
        self._read_headers()
        return self.sampler.combine(seconds, reading, self._headers.values())

    def _read_headers(self) -> None:
        """A later communicator's file may take the name of a closed one, whose packets still count."""
        with os.scandir(self._directory) as files:
            for file in files:
                if file.name.endswith(records.SUFFIX) and self._closed.get(file.name) != file.inode():
                    with suppress(EpicError):  # Its rank may have just removed it. `diagnose` names damaged ones.
                        header = records.read_header(file.path)
                        self._headers[file.name, header.opened_wall_ns] = header
                        self._predictor.notice(file.path, header)
                        self._closed[file.name] = file.inode() if header.flags & records.CLOSED else 0
