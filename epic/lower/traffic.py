"""Applies each group's traffic settings, and sizes flowcells and the windows that they need."""

from __future__ import annotations

import math
from dataclasses import replace

from epic.ir import wire
from epic.ir.plan import Circle, GroupPlan, Plan, Traffic
from epic.ir.program import Group
from epic.ir.timing import CircleTiming
from epic.ir.topology import Topology
from epic.ir.types import Multipath
from epic.lower.context import Context

_ROUND_TRIPS_PER_CELL = 1.5
_SHORTEST_CELL = 16  # Packets. Each cell costs a token and that token's ACK.


def shape_traffic(plan: Plan, context: Context) -> Plan:
    pairs = zip(plan.groups, context.program.groups, strict=True)
    return replace(plan, groups=tuple(_shape(group, wishes, context.topology) for group, wishes in pairs))


def _shape(group: GroupPlan, wishes: Group, topology: Topology) -> GroupPlan:
    traffic = Traffic(wishes.dscp, wishes.congestion)
    if wishes.multipath is not Multipath.CELLS:
        return replace(group, traffic=traffic)
    rate = min(topology.uplink(host).wire.rate for host in group.hosts)
    in_flight = CircleTiming(group.everyone, topology).round_trip * rate / 8 / wire.packet_bytes(group.everyone.payload)
    cell = min(
        max(_SHORTEST_CELL, math.ceil(_ROUND_TRIPS_PER_CELL * in_flight)), wire.MAX_WINDOW // wire.CELLS_PER_WINDOW
    )
    window = 1 << (wire.CELLS_PER_WINDOW * cell - 1).bit_length()

    def widened(circle: Circle) -> Circle:
        return replace(circle, window=max(circle.window, window)) if circle.paths else circle

    traffic = replace(traffic, paths=wishes.paths, cell=cell)
    return replace(group, everyone=widened(group.everyone), leaders=widened(group.leaders), traffic=traffic)
