"""The lab of `--on mininet`."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from epic.emit.bundle import Bundle
from epic.labs.lab import Hosts, Lab, T, Testbed
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.network import Network
from epic.labs.mininet.run import run_jobs
from epic.labs.settings import Settings
from epic.labs.workload.jobs import Job
from epic.labs.workload.outcome import Outcome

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
