"""An instance as the checker's C sees it. Each class mirrors a struct in native/node.h or native/reactions.h."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

from epic.ir.host import U32, U64, Call, group_config
from epic.ir.plan import Ring
from epic.ir.processor import processor_configs
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.labs.switches import start_switches
from epic.labs.wiring import processor_of, with_processors
from epic.runtime.arrays import address_of
from epic.runtime.binding import to_c
from epic.support.errors import InputError
from epic.tools.verify.instance import Instance

_MAX_ACTORS, _MAX_CHANNELS, _MAX_ENDS = 32, 128, 16
_BLANKS_PER_BATCH = 3
"""Two resends and a request for more, so that even a small window takes several batches."""


class Role(IntEnum):
    HOST = 0
    ENGINE = 1
    TRANSLATED = 2
    AUGMENTED = 3
    ROUTER = 4


@dataclass(frozen=True)
class PortConfig:
    port: U32
    peer: U32
    peer_port: U32


@dataclass(frozen=True)
class EndConfig:
    qpn: U32
    peer_address: U32
    peer_qpn: U32
    to_parent: U32 = 0


@dataclass(frozen=True)
class CallConfig:
    call: Call
    input: U64


@dataclass(frozen=True, kw_only=True)
class NodeConfig:
    role: U32
    address: U32
    first_psn: U32
    window: U32
    rank: U32 = 0
    call_count: U32 = 0
    output_bytes: U32 = 0
    port_count: U32
    end_count: U32
    setup: U64 = 0
    sw: U64 = 0
    calls: tuple[CallConfig, ...] = ()
    ports: tuple[PortConfig, ...]
    ends: tuple[EndConfig, ...]


@dataclass(frozen=True)
class ChannelConfig:
    sender: U32
    receiver: U32


@dataclass(frozen=True)
class NetworkConfig:
    node_count: U32
    actor_count: U32
    channel_count: U32
    nodes: tuple[NodeConfig, ...]
    channels: tuple[ChannelConfig, ...]


class Wiring:
    """Owns everything that `config` points to."""

    def __init__(self, instance: Instance) -> None:
        self._instance, self._plan, self._group = instance, instance.bundle.plan, instance.group
        topology = Topology(self._plan.fabric)
        self._processors = processor_configs(self._plan, topology)
        self._ports = Topology(with_processors(topology, self._processors)).ports
        self._switches = start_switches(instance.bundle)
        self._members = group_config(self._plan, self._group, topology)
        self._structs: list[Any] = []

        modes = self._group.modes
        self.actors = [*self._group.hosts, *modes]
        """The nodes that keep state, as the plan calls them."""
        self.nodes = [processor_of(name) if modes.get(name) is Mode.TERMINATED else name for name in self.actors]
        """The same as the simulator calls them, and then the switches that only route."""
        self.nodes += [switch for switch in topology.switches if switch not in self.nodes]
        roles = {Mode.TERMINATED: Role.ENGINE, Mode.TRANSLATED: Role.TRANSLATED, Mode.AUGMENTED: Role.AUGMENTED}
        self._roles = [roles[modes[name]] if name in modes else Role.HOST for name in self.actors]
        self._numbers = {name: number for number, name in enumerate(self.nodes)}

        ends = list(self._ends())
        pairs = {(self.actors.index(node), self.actors.index(peer)): None for node, peer, _ in ends}
        pairs |= {(number, number): None for number, role in enumerate(self._roles) if role is Role.AUGMENTED}
        nodes = tuple(self._node(number, ends) for number in range(len(self.nodes)))
        if len(self.actors) > _MAX_ACTORS or len(pairs) > _MAX_CHANNELS or max(n.end_count for n in nodes) > _MAX_ENDS:
            raise InputError("the instance has too many switches or connections: check fewer ranks")
        channels = tuple(ChannelConfig(*pair) for pair in pairs)
        self.config = NetworkConfig(len(nodes), len(self.actors), len(channels), nodes, channels)

    def _ends(self) -> Iterator[tuple[str, str, EndConfig]]:
        """Of the connections that the calls use, each with its node and its peer."""
        address, algorithms = self._plan.address, [job.choice.algorithm for job in self._instance.jobs]
        for edge in (edge for tree in self._group.trees for edge in tree.edges):
            yield edge.child, edge.parent, EndConfig(edge.child_qpn, address(edge.parent), edge.parent_qpn, 1)
            yield edge.parent, edge.child, EndConfig(edge.parent_qpn, address(edge.child), edge.child_qpn)
        if not all(algorithm.uses_switches for algorithm in algorithms):
            yield from self._ring_ends(self._group.everyone)
        if any(algorithm.is_hybrid for algorithm in algorithms):
            yield from self._ring_ends(self._group.leaders)

    def _ring_ends(self, ring: Ring) -> Iterator[tuple[str, str, EndConfig]]:
        hosts = ring.hosts
        for position, host in enumerate(hosts):
            for link in range(2 * (len(hosts) - 1).bit_length()):
                peer = hosts[(position + (-1) ** link * 2 ** (link // 2)) % len(hosts)]
                qpn, peer_qpn = ring.first_qpn + link, ring.first_qpn + (link ^ 1)
                yield host, peer, EndConfig(qpn, self._plan.address(peer), peer_qpn)

    def _node(self, number: int, all_ends: list[tuple[str, str, EndConfig]]) -> NodeConfig:
        is_actor, node = number < len(self.actors), self.nodes[number]
        name, role = (self.actors[number], self._roles[number]) if is_actor else (node, Role.ROUTER)
        ends = tuple(end for owner, _, end in all_ends if is_actor and owner == name)
        ports = tuple(
            PortConfig(port.number, self._numbers[port.peer], port.peer_port)
            for port in self._ports[node]
            if port.peer in self._numbers
        )
        config = NodeConfig(
            role=role,
            address=self._plan.address(name),
            first_psn=self._group.first_psn,
            window=max((tree.window for tree in self._group.trees if name in tree.modes), default=0),
            port_count=len(ports),
            end_count=len(ends),
            sw=self._switches[node].handle if node in self._switches else 0,
            ports=ports,
            ends=ends,
        )
        if role is Role.ENGINE:
            return replace(config, setup=self._keep(self._processors[name].engines[0]))
        if role is Role.AUGMENTED:
            return replace(config, setup=self._keep(replace(self._processors[name].generator, batch=_BLANKS_PER_BATCH)))
        if role is not Role.HOST:
            return config
        jobs = self._instance.jobs
        return replace(
            config,
            setup=self._keep(self._members),
            rank=number,
            call_count=len(jobs),
            calls=tuple(CallConfig(job.call, address_of(job.inputs[number])) for job in jobs),
            output_bytes=max(job.output_shape[1] * job.inputs.itemsize for job in jobs),
        )

    def _keep(self, value: object) -> int:
        self._structs.append(to_c(value))
        return ctypes.addressof(self._structs[-1])
