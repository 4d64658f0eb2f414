"""Numbers both ends of every connection."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

from epic.ir import wire
from epic.ir.plan import Edge, GroupPlan, Plan
from epic.ir.program import MAX_GROUPS
from epic.lower.context import Context
from epic.support.errors import SourceError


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
    edges = {device: count(1) for device in context.topology.devices}
    groups = (
        number_group(group, number, lambda switch: next(edges[switch]))
        for group, number in zip(plan.groups, _numbers(plan, context), strict=True)
    )
    return replace(plan, groups=tuple(groups))


def _numbers(plan: Plan, context: Context) -> Iterator[int]:
    """Meshes may make more groups than there are numbers. Then groups that share no NIC take the same ones."""
    if len(plan.groups) <= MAX_GROUPS:
        yield from range(1, len(plan.groups) + 1)
        return
    taken: defaultdict[str, set[int]] = defaultdict(set)
    for group in plan.groups:
        used = set().union(*(taken[host] for host in group.hosts))
        number = next(each for each in count(1) if each not in used)
        if number > MAX_GROUPS:
            message = f"some of these hosts are in more than {MAX_GROUPS} groups, counting subgroups and stripes"
            raise SourceError(context.program.group_spans[group.name], message, "split the spec")
        for host in group.hosts:
            taken[host].add(number)
        yield number
