"""Runs a collective symbolically, to show that each rank gets each contribution once.

A value is the list of contributions in it, written as one integer with a counter for each rank.
"""

from __future__ import annotations

from epic.ir.plan import GroupPlan, Ring, Tree
from epic.ir.types import Algorithm

_COUNTER_BITS = 16
Values = dict[str, int]


def delivers_once(group: GroupPlan, algorithm: Algorithm) -> bool:
    """Every collective is this allreduce, with zeros for inputs and no use for outputs where its kind says so."""
    values = {host: 1 << _COUNTER_BITS * rank for rank, host in enumerate(group.hosts)}
    everything = sum(values.values())
    if algorithm is Algorithm.TREE:
        results = {host: total for tree in group.trees[:1] for host, total in _through_tree(tree, values).items()}
    elif algorithm.is_hybrid:
        for tree in group.trees:
            values[tree.hosts[0]] = _through_tree(tree, values)[tree.hosts[0]]
        results = (_ring if algorithm is Algorithm.HYBRID_RING else _doubling)(group.leaders, values)
        for tree in group.trees:
            results |= _through_tree(tree, dict.fromkeys(tree.hosts, 0) | {tree.hosts[0]: results[tree.hosts[0]]})
    else:
        results = (_ring if algorithm is Algorithm.RING else _doubling)(group.everyone, values)
    return results == dict.fromkeys(group.hosts, everything)


def _through_tree(tree: Tree, values: Values) -> Values:
    children, held = tree.children(), {host: values[host] for host in tree.hosts}
    for node in reversed(tree.aggregators):
        held[node.switch] = sum(held[edge.child] for edge in children[node.switch])
    reached = {tree.root: held[tree.root]}
    for node in tree.aggregators:
        reached |= {edge.child: reached[node.switch] for edge in children[node.switch]}
    return {host: reached[host] for host in tree.hosts}


def _ring(ring: Ring, values: Values) -> Values:
    """Follows one chunk along the paths. The others make the same trip from other positions."""
    following = {path[0]: path[-1] for path in ring.paths}
    host, total, reached = ring.hosts[0], 0, {}
    for _ in ring.paths:
        total, host = total + values[host], following[host]
    for _ in ring.paths:
        reached[host], host = total, following[host]
    return reached


def _doubling(ring: Ring, values: Values) -> Values:
    hosts = ring.hosts
    core = 1 << len(hosts).bit_length() - 1
    held = [sum(values[host] for host in hosts[position::core]) for position in range(core)]
    for level in range(core.bit_length() - 1):
        held = [held[position] + held[position ^ 1 << level] for position in range(core)]
    return {host: held[position % core] for position, host in enumerate(hosts)}
