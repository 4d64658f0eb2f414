"""A bundle at work in Mininet: its P4 on every switch."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from epic.control.agents.device import ProcessorDevice, SwitchDevice
from epic.control.telemetry.poller import CounterPoller
from epic.emit.bundle import Bundle
from epic.ir import wire
from epic.ir.host import NEVER, Options
from epic.ir.processor import IDLE
from epic.ir.topology import Topology
from epic.labs.library import library
from epic.labs.mininet.network import Network, open_ports, require_mininet
from epic.labs.mininet.processes import Remote, cpu_seconds, gather, visiting_network
from epic.labs.processors import ProcessorNode
from epic.labs.settings import Settings
from epic.labs.switches import build_programs
from epic.labs.wiring import processor_node
from epic.lower.composites import Composition
from epic.lower.configs import node_config, processor_configs
from epic.runtime.comm import Comm
from epic.softswitch.switch import EmbeddedSwitch, Program

_UDP_GRO = 104  # Spares the kernel cutting up GSO batches that nobody reads.
_MANAGED_SLOTS = 1024  # For a bundle without groups, to which a manager will add some.


def _ring_slots(bundle: Bundle) -> int:
    """Enough for what the children of one switch may have in flight, since they can all share a port."""
    trees = (tree for group in bundle.plan.groups for tree in group.trees)
    return max(
        (tree.window * (2 + len(edges)) for tree in trees for edges in tree.children().values()), default=_MANAGED_SLOTS
    )


def _roce_sink(host_pid: int) -> socket.socket:
    """Holds RoCE's port as a NIC would, so that a host whose rank has not started sends no ICMP errors."""
    with visiting_network(host_pid):
        sink = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sink.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sink.setsockopt(socket.SOL_UDP, _UDP_GRO, 1)
    sink.bind(("", wire.ROCE_PORT))
    return sink


class _Embedded(EmbeddedSwitch):
    def __init__(self, network: Network, bundle: Bundle, name: str, program: Program, gso_batches: bool) -> None:
        super().__init__(program)
        self.install(bundle.entries(name))
        ports = network.topology.ports[name]
        mtu = max((port.wire.mtu for port in ports), default=0)
        self._ports = open_ports([port.number for port in ports], mtu, _ring_slots(bundle), gso_batches=gso_batches)

    def work_until(self, control: int) -> None:
        library().c.serve_switch(self._ports, self.handle, control)


class Emulation:
    """On the embedded switch. Make one only under `isolated`, after `prepare`."""

    min_retransmit_ns = 0
    takes_gso_batches = True

    @classmethod
    def prepare(cls, bundle: Bundle) -> None:
        """Names what is missing and builds what is needed, before a lab starts."""
        require_mininet(bundle.plan, {})
        library()
        build_programs(bundle)

    def __init__(self, bundle: Bundle, settings: Settings, idle_processors: Iterable[str] = ()) -> None:
        processors = dict.fromkeys(idle_processors, IDLE) | processor_configs(bundle.plan, Topology(bundle.plan.fabric))
        self.network = network = Network(bundle.plan, settings, processors)
        # Without falling back, which would hide a switch that does not work.
        self._options = Options(round(settings.timeout * 1e9), self.min_retransmit_ns, fallback_ns=NEVER)
        self._bundle, self.composition = bundle, Composition(bundle.plan, Topology(bundle.plan.fabric))
        self._sinks: list[socket.socket] = []
        gso_batches = self.takes_gso_batches and not network.has_wires  # Faults strike single frames.
        for endpoint in bundle.plan.fabric.endpoints:
            network.add_default_route(endpoint)
            network.disable_offloads(endpoint, keep_gso_batches=gso_batches)
            self._sinks.append(_roce_sink(network.pid(endpoint)))
        self.switches: dict[str, SwitchDevice] = {}
        self.processors: dict[str, ProcessorDevice] = {}
        self._switch_pids: list[int] = []
        self._start_switches(gso_batches)
        for switch, config in processors.items():  # After the switches, which a reducer may have to ask for their MACs.
            node = node_config(bundle.plan, network.topology, switch, config)
            make = partial(ProcessorNode, node, "eth1", self.min_retransmit_ns, gso_batches)
            remote = Remote.fork(
                f"the processor of {switch}", network.pid(processor_node(network.topology, switch)), make
            )
            network.start_services([remote])
            self.processors[switch] = remote.proxy
            self._switch_pids.append(remote.pid)

    def _start_switches(self, gso_batches: bool) -> None:
        """Embeds those that are not running yet."""
        remotes = []
        for name, program in build_programs(self._bundle, skipped=self.switches).items():
            make = partial(_Embedded, self.network, self._bundle, name, program, gso_batches)
            remotes.append(Remote.fork(f"switch {name}", self.network.pid(name), make))
            self.switches[name] = remotes[-1].proxy
        self.network.start_services(remotes)
        self._switch_pids += [remote.pid for remote in remotes]

    def open_comm(self, group: str, row: int) -> Comm:
        """For the subgroup that has this rank of the whole group. Call this in the rank's own process."""
        subgroup = next(each for each in self.composition.subgroups(group) if row in each.rows)
        rank = subgroup.rows.index(row)
        return Comm(self.composition.config(subgroup, rank), rank, self._options)

    def record(self, directory: Path) -> CounterPoller:
        """Ranks that start from now on keep their records there. The counter poller must not sample during `gather`."""
        os.environ["EPIC_RECORDS"] = str(directory)
        return CounterPoller.of_bundle(self._bundle, self.switches, directory)

    def gather(self, remotes: Sequence[Remote[object]], seconds: float | None = None) -> list[Any]:
        return gather(remotes, seconds, self.network.services)

    def switch_cpu_seconds(self) -> float:
        return sum(map(cpu_seconds, self._switch_pids))
