"""What the C runtime is told about a group and a call.

Each class mirrors a struct of libepic/include/epic.h field for field. The shim prints them and ctypes loads them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

from epic.ir import wire
from epic.ir.plan import CollectivePlan, Edge, GroupPlan, Plan, Ring, Tree
from epic.ir.timing import RingTiming, TreeTiming
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, DType, Kind, Operator

U32 = Annotated[int, 32]
U64 = Annotated[int, 64]
NEVER = (1 << 64) - 1


@dataclass(frozen=True)
class Connection:
    qpn: U32 = 0
    peer_address: U32 = 0
    peer_qpn: U32 = 0
    source_port: U32 = 0
    mtu: U32 = 0
    window: U32 = 0
    retransmit_ns: U64 = 0


@dataclass(frozen=True)
class Member:
    mac: U64
    gateway_mac: U64
    address: U32
    tree_ranks: U32
    position: U32
    leader: U32
    tree: Connection
    qpn_count: U32 = 0
    qpns: tuple[U32, ...] = ()


@dataclass(frozen=True)
class RingPosition:
    rank: U32
    source_port: U32


@dataclass(frozen=True)
class RingConfig:
    size: U32 = 0
    first_qpn: U32 = 0
    mtu: U32 = 0
    window: U32 = 0
    retransmit_ns: U64 = 0
    seats: tuple[RingPosition, ...] = ()


@dataclass(frozen=True)
class Rule:
    kind: Kind
    type: DType
    op: Operator
    algorithm: Algorithm
    lane_bits: U32
    up_to: U64


@dataclass(frozen=True)
class TrafficConfig:
    traffic_class: U32 = 0
    paths: U32 = 0
    cell: U32 = 0
    link_rate: U64 = 0


@dataclass(frozen=True)
class GroupConfig:
    ranks: U32
    side_qpn: U32
    first_psn: U32
    everyone: RingConfig
    leaders: RingConfig
    members: tuple[Member, ...]
    rule_count: U32 = 0
    rules: tuple[Rule, ...] = ()
    local_fabric: str | None = None
    traffic: TrafficConfig = TrafficConfig()


@dataclass(frozen=True)
class Call:
    kind: Kind
    type: DType
    op: Operator
    root: U32
    algorithm: Algorithm
    lane_bits: U32
    count: U64


@dataclass(frozen=True)
class Options:
    timeout_ns: U64 = 0
    min_retransmit_ns: U64 = 0
    fresh_switches: U32 = 0
    takes_turns: U32 = 0
    fallback_ns: U64 = 0


@dataclass(frozen=True)
class Counters:
    packets_sent: U64 = 0
    packets_received: U64 = 0
    retransmissions: U64 = 0
    timeouts: U64 = 0
    bad_icrcs: U64 = 0
    marks: U64 = 0
    rate_cuts: U64 = 0


def child_end(plan: Plan, tree: Tree, edge: Edge, timing: TreeTiming) -> Connection:
    ends = edge.child_qpn, plan.address(edge.parent), edge.parent_qpn, edge.child_source_port
    return Connection(*ends, tree.payload, tree.window, timing.timeout_ns(edge))


def group_config(plan: Plan, group: GroupPlan, topology: Topology) -> GroupConfig:
    ranks = {host: rank for rank, host in enumerate(group.hosts)}
    members = {}
    for host, rank in ranks.items():
        address, gateway = plan.address(host), plan.address(topology.home(host))
        members[host] = Member(wire.mac_of(address), wire.mac_of(gateway), address, 0, 0, rank, Connection())
    for tree in group.trees:
        hosts, positions, timing = tree.hosts, tree.positions(), TreeTiming(tree, topology)
        for edge in (edge for edge in tree.edges if edge.child in ranks):
            members[edge.child] = replace(
                members[edge.child],
                tree_ranks=len(hosts),
                position=positions[edge.child].start,
                leader=ranks[hosts[0]],
                tree=child_end(plan, tree, edge, timing),
            )

    def config(ring: Ring) -> RingConfig:
        if not ring.paths:
            return RingConfig()
        order = tuple(RingPosition(ranks[host], port) for host, port in zip(ring.hosts, ring.source_ports, strict=True))
        timeout = RingTiming(ring, topology).timeout_ns
        return RingConfig(len(order), ring.first_qpn, ring.payload, ring.window, timeout, order)

    rings = config(group.everyone), config(group.leaders)
    rate = max(1, round(min(topology.uplink(host).wire.rate for host in ranks)))
    traffic = TrafficConfig(group.traffic.traffic_class, group.traffic.paths, group.traffic.cell, rate)
    return GroupConfig(len(ranks), group.side_qpn, group.first_psn, *rings, tuple(members.values()), traffic=traffic)


def call_for(collective: CollectivePlan, length: int) -> Call:
    spec, choice = collective.spec, collective.choice(length)
    return Call(spec.kind, spec.dtype, spec.operator, spec.root, choice.algorithm, choice.lane_bits, length)
