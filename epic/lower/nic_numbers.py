"""A group in which NICs have chosen some ranks' queue-pair numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from epic.ir import wire
from epic.ir.host import GroupConfig, Member
from epic.ir.plan import Edge, GroupPlan, Plan, Tree
from epic.ir.topology import Topology
from epic.lower.configs import group_config
from epic.support.errors import InputError

_INDICES = range(wire.GROUP_QPNS)
_QPNS = range(2, wire.SWITCH_QPN_BIT)  # 0 and 1 are InfiniBand's own.


class Renumbered(NamedTuple):
    plan: Plan
    group: GroupPlan
    config: GroupConfig


def with_nic_numbers(
    plan: Plan, group: GroupPlan, topology: Topology, tables: Mapping[str, Mapping[int, int]]
) -> Renumbered:
    """`tables` has some hosts' numbers by index, which is the planned number less the group's `side_qpn`.

    The group must still have its planned numbers. Make the switches' entries and processors from the result.
    """
    for host, table in tables.items():
        _check(group, host, table)

    def renumber_edge(edge: Edge) -> Edge:
        if edge.child not in tables:
            return edge
        return replace(edge, child_qpn=_needed(edge.child, tables[edge.child], edge.child_qpn - group.side_qpn))

    def renumber_member(host: str, member: Member) -> Member:
        table = tables.get(host, {})
        qpns = tuple(table.get(index, 0) for index in range(max(table, default=-1) + 1))
        return replace(member, qpn_count=len(qpns), qpns=qpns)

    def renumber_tree(tree: Tree) -> Tree:
        acks_every_step = tree.acks_every_step or any(host in tables for host in tree.hosts)
        return replace(tree, edges=tuple(map(renumber_edge, tree.edges)), acks_every_step=acks_every_step)

    renumbered = replace(group, trees=tuple(map(renumber_tree, group.trees)))
    plan = replace(plan, groups=tuple(renumbered if each.name == group.name else each for each in plan.groups))
    config = group_config(plan, renumbered, topology)
    members = tuple(map(renumber_member, group.hosts, config.members))
    return Renumbered(plan, renumbered, replace(config, members=members))


def _check(group: GroupPlan, host: str, table: Mapping[int, int]) -> None:
    if host not in group.hosts:
        raise InputError(f"'{host}' has queue pairs, but is not in the group '{group.name}'")
    _needed(host, table, 0)
    for index, qpn in table.items():
        if index not in _INDICES or qpn not in _QPNS:
            limits = f"indices end at {_INDICES[-1]}, and numbers run from {_QPNS[0]} to {_QPNS[-1]:#x}"
            raise InputError(f"'{host}' has queue pair {qpn:#x} at index {index}, but {limits}")
    if len(set(table.values())) < len(table):
        raise InputError(f"'{host}' has the same queue pair at two indices")


def _needed(host: str, table: Mapping[int, int], index: int) -> int:
    if index not in table:
        raise InputError(f"'{host}' has no queue pair at index {index}")
    return table[index]
