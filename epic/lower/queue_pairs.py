"""Numbers both ends of every connection."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from epic.ir import wire
from epic.ir.plan import Edge, Plan
from epic.lower.context import Context

GROUP_QPN_SHIFT = 13
"""A host's queue pairs of one group share their upper bits, so that one socket filter selects them."""
_CIRCLE_QPNS = 32


def number_queue_pairs(plan: Plan, context: Context) -> Plan:
    taken: Counter[str] = Counter()

    def on_switch(switch: str) -> int:
        taken[switch] += 1
        return wire.SWITCH_QPN_BIT | taken[switch]

    def number(edge: Edge, side_qpn: int) -> Edge:
        child_qpn = on_switch(edge.child) if edge.child in context.topology.switches else side_qpn + 1
        return replace(edge, child_qpn=child_qpn, parent_qpn=on_switch(edge.parent))

    groups = []
    for index, group in enumerate(plan.groups, start=1):
        side_qpn = index << GROUP_QPN_SHIFT
        trees = (replace(tree, edges=tuple(number(edge, side_qpn) for edge in tree.edges)) for tree in group.trees)
        everyone = replace(group.everyone, first_qpn=side_qpn + _CIRCLE_QPNS)
        leaders = replace(group.leaders, first_qpn=side_qpn + 2 * _CIRCLE_QPNS)
        groups.append(replace(group, side_qpn=side_qpn, trees=tuple(trees), everyone=everyone, leaders=leaders))
    return replace(plan, groups=tuple(groups))
