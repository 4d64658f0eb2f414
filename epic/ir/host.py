"""What the C runtime is told about a group and a call.

Each class mirrors a struct of runtime/core/epic.h field for field. The shim prints them and ctypes loads them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from epic.ir import timing, wire
from epic.ir.plan import CollectivePlan, GroupPlan, Plan
from epic.ir.topology import Topology
from epic.ir.types import DType, Kind, Operator

U32 = Annotated[int, 32]
U64 = Annotated[int, 64]


@dataclass(frozen=True)
class Connection:
    qpn: U32
    peer_address: U32
    peer_qpn: U32
    source_port: U32
    mtu: U32
    window: U32
    retransmit_ns: U64


@dataclass(frozen=True)
class Member:
    mac: U64
    gateway_mac: U64
    address: U32
    position: U32
    tree: Connection


@dataclass(frozen=True)
class GroupConfig:
    ranks: U32
    side_qpn: U32
    first_psn: U32
    members: tuple[Member, ...]


@dataclass(frozen=True)
class Call:
    kind: Kind
    type: DType
    op: Operator
    root: U32
    lane_bits: U32
    count: U64


@dataclass(frozen=True)
class Options:
    timeout_ns: U64 = 0
    min_retransmit_ns: U64 = 0


@dataclass(frozen=True)
class Counters:
    packets_sent: U64 = 0
    packets_received: U64 = 0
    retransmissions: U64 = 0
    timeouts: U64 = 0
    bad_icrcs: U64 = 0


def group_config(plan: Plan, group: GroupPlan, topology: Topology) -> GroupConfig:
    members = {}
    for tree in group.trees:
        positions = tree.positions()
        retransmit_ns = round(timing.retransmit_timeout(tree, topology) * 1e9)
        for edge in tree.edges:
            if edge.child not in topology.switches:
                port = wire.source_port(edge.child_qpn, edge.parent_qpn)
                peer = plan.address(edge.parent)
                link = Connection(edge.child_qpn, peer, edge.parent_qpn, port, tree.payload, tree.window, retransmit_ns)
                address, gateway = plan.address(edge.child), plan.address(topology.home(edge.child))
                position = positions[edge.child].start
                members[edge.child] = Member(wire.mac_of(address), wire.mac_of(gateway), address, position, link)
    return GroupConfig(len(group.hosts), group.side_qpn, group.first_psn, tuple(members[host] for host in group.hosts))


def call_for(collective: CollectivePlan, length: int) -> Call:
    spec = collective.spec
    return Call(spec.kind, spec.dtype, spec.operator, spec.root, collective.lane_bits, length)
