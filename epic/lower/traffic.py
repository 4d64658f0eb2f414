"""Applies each group's traffic settings, and sizes flowcells and the windows that they need."""

from __future__ import annotations

import math
from dataclasses import replace

from epic.ir import wire
from epic.ir.plan import GroupPlan, Plan, Ring, Traffic
from epic.ir.program import Group
from epic.ir.topology import Topology
from epic.ir.types import Multipath
from epic.lower.context import Context
from epic.lower.timing import RingTiming

_ROUND_TRIPS_PER_FLOWCELL = 1.5
_SHORTEST_FLOWCELL = 16  # Packets, once a flow has settled. Each flowcell costs a token and that token's ACK.


def shape_traffic(plan: Plan, context: Context) -> Plan:
    pairs = zip(plan.groups, context.program.groups, strict=True)
    return replace(plan, groups=tuple(_shape(group, wishes, context.topology) for group, wishes in pairs))


def _shape(group: GroupPlan, wishes: Group, topology: Topology) -> GroupPlan:
    traffic = Traffic(wishes.dscp, wishes.congestion)
    if wishes.multipath is not Multipath.CELLS:
        return replace(group, traffic=traffic)
    rate = min(topology.uplink(host).wire.rate for host in group.hosts)
    in_flight = RingTiming(group.everyone, topology).round_trip * rate / 8 / wire.packet_bytes(group.everyone.payload)
    cell = min(
        max(_SHORTEST_FLOWCELL, math.ceil(_ROUND_TRIPS_PER_FLOWCELL * in_flight)),
        wire.MAX_WINDOW // wire.FLOWCELLS_PER_WINDOW,
    )
    window = 1 << (wire.FLOWCELLS_PER_WINDOW * cell - 1).bit_length()

    def widened(ring: Ring) -> Ring:
        return replace(ring, window=max(ring.window, window)) if ring.paths else ring

    traffic = replace(traffic, paths=wishes.paths, cell=cell)
    return replace(group, everyone=widened(group.everyone), leaders=widened(group.leaders), traffic=traffic)
