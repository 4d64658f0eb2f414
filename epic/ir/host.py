"""What the C runtime is told about a group and a call.

Each class has the field names of a struct in libepic/include/epic.h, and is printed or converted by those names.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from epic.ir import wire
from epic.ir.plan import CollectivePlan, Edge, GroupPlan, Plan, Ring, Tree
from epic.ir.timing import RingTiming, TreeTiming
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, DType, Kind, Operator

U64 = int
NEVER = (1 << 64) - 1


@dataclass(frozen=True)
class Connection:
    qpn: int = 0
    peer_address: int = 0
    peer_qpn: int = 0
    source_port: int = 0
    mtu: int = 0
    window: int = 0
    retransmit_ns: int = 0


@dataclass(frozen=True)
class Member:
    mac: int
    gateway_mac: int
    address: int
    tree_ranks: int
    position: int
    leader: int
    tree: Connection
    qpn_count: int = 0
    qpns: tuple[int, ...] = ()


@dataclass(frozen=True)
class RingPosition:
    rank: int
    source_port: int


@dataclass(frozen=True)
class RingConfig:
    size: int = 0
    first_qpn: int = 0
    mtu: int = 0
    window: int = 0
    retransmit_ns: int = 0
    seats: tuple[RingPosition, ...] = ()


@dataclass(frozen=True)
class Rule:
    kind: Kind
    type: DType
    op: Operator
    algorithm: Algorithm
    lane_bits: int
    up_to: int


@dataclass(frozen=True)
class TrafficConfig:
    traffic_class: int = 0
    paths: int = 0
    cell: int = 0
    link_rate: int = 0


@dataclass(frozen=True)
class GroupConfig:
    ranks: int
    side_qpn: int
    first_psn: int
    everyone: RingConfig
    leaders: RingConfig
    members: tuple[Member, ...]
    rule_count: int = 0
    rules: tuple[Rule, ...] = ()
    local_fabric: str | None = None
    traffic: TrafficConfig = TrafficConfig()


@dataclass(frozen=True)
class Call:
    kind: Kind
    type: DType
    op: Operator
    root: int
    algorithm: Algorithm
    lane_bits: int
    count: int


@dataclass(frozen=True)
class Options:
    timeout_ns: int = 0
    min_retransmit_ns: int = 0
    fresh_switches: int = 0
    takes_turns: int = 0
    fallback_ns: int = 0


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
