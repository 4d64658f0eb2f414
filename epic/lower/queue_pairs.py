"""Numbers both ends of every connection."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import count

from epic.ir import wire
from epic.ir.plan import Edge, GroupPlan, Plan
from epic.lower.context import Context


def number_group(group: GroupPlan, number: int, next_edge: Callable[[str], int]) -> GroupPlan:
    """`number` is unique among the groups of each host, and `next_edge` gives a switch's next free edge id."""
    side_qpn, hosts = number << wire.GROUP_QPN_SHIFT, set(group.hosts)

    def numbered(edge: Edge) -> Edge:
        child_qpn = side_qpn + 1 if edge.child in hosts else wire.SWITCH_QPN_BIT | next_edge(edge.child)
        return replace(edge, child_qpn=child_qpn, parent_qpn=wire.SWITCH_QPN_BIT | next_edge(edge.parent))

    return replace(
        group,
        side_qpn=side_qpn,
        trees=tuple(replace(tree, edges=tuple(map(numbered, tree.edges))) for tree in group.trees),
        everyone=replace(group.everyone, first_qpn=side_qpn + wire.EVERYONE_QPN),
        leaders=replace(group.leaders, first_qpn=side_qpn + wire.LEADERS_QPN),
    )


def number_queue_pairs(plan: Plan, context: Context) -> Plan:
    edges = {switch: count(1) for switch in context.topology.switches}
    groups = (
        number_group(group, n, lambda switch: next(edges[switch])) for n, group in enumerate(plan.groups, start=1)
    )
    return replace(plan, groups=tuple(groups))
