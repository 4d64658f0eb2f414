"""Fits each tree's payload to the MTU and its window to the round trip, and gives it slots."""

from __future__ import annotations

import math
from dataclasses import replace

from epic.errors import SourceError
from epic.ir import memory, timing, wire
from epic.ir.memory import Footprint
from epic.ir.plan import Plan, Tree
from epic.ir.program import Group
from epic.ir.topology import Topology
from epic.ir.units import format_size
from epic.lower.context import Context

MIN_WINDOW = 64
"""Covers the scheduling delays of software hosts and switches, which no link's delay shows."""


def allocate_slots(plan: Plan, context: Context) -> Plan:
    used = dict.fromkeys(context.topology.switches, Footprint())
    groups = []
    for group, wishes in zip(plan.groups, context.program.groups, strict=True):
        trees = (_place(_fit_payload(tree, wishes, context), wishes, context, used) for tree in group.trees)
        groups.append(replace(group, trees=tuple(trees)))
    return replace(plan, groups=tuple(groups))


def _fit_payload(tree: Tree, group: Group, context: Context) -> Tree:
    mtu = min(context.topology.path_mtu(edge.parent, edge.child) for edge in tree.edges)
    largest = wire.payload_for_mtu(mtu)
    if group.payload and group.payload > largest:
        message = f"a payload of {group.payload} bytes does not fit an MTU of {mtu}"
        raise SourceError(context.program.group_spans[group.name], message, f"use {largest} or less, or raise the MTU")
    return replace(tree, payload=group.payload or largest)


def _ideal_window(tree: Tree, topology: Topology) -> int:
    in_flight = math.ceil(timing.round_trip(tree, topology) / timing.step_seconds(tree, topology)) + 1
    return min(max(MIN_WINDOW, 1 << (in_flight - 1).bit_length()), wire.MAX_WINDOW)


def _place(tree: Tree, group: Group, context: Context, used: dict[str, Footprint]) -> Tree:
    switches, children = context.topology.switches, tree.children()
    tree = replace(tree, window=group.window or _ideal_window(tree, context.topology))
    while True:
        needs = {name: memory.footprint(tree.slots, tree.payload, len(edges)) for name, edges in children.items()}
        full = [name for name in needs if not used[name].plus(needs[name]).fits(memory.capacity(switches[name]))]
        if not full:
            break
        if group.window or tree.window == 1:
            message = f"'{full[0]}' has no room for the {format_size(needs[full[0]].size)} of group '{group.name}'"
            hint = "give the switch more memory, or the group a smaller window or payload"
            raise SourceError(context.program.group_spans[group.name], message, hint)
        tree = replace(tree, window=tree.window // 2)
    placed = []
    for node in tree.aggregators:
        start = used[node.switch]
        placed.append(replace(node, first_slot=start.slots, first_cell=start.cells, first_arrival=start.arrivals))
        used[node.switch] = start.plus(needs[node.switch])
    return replace(tree, aggregators=tuple(placed))
