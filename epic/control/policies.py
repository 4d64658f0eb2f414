"""Who gets switch memory. Everything is worked out from the groups that hold some, so nothing can leak."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from epic.ir import memory
from epic.ir.plan import GroupPlan, Tree
from epic.ir.topology import Topology
from epic.ir.types import Word


class Policy(Word):
    DISJOINT = "disjoint"
    """For the job, if its tree shares no link with another's."""
    SPATIAL = "spatial"
    """For the job, if every switch on its tree has room."""
    TEMPORAL = "temporal"
    """The same, for one collective at a time."""


class Refused(Exception):
    def __init__(self, reason: str, switches: Iterable[str]) -> None:
        super().__init__(reason)
        self.switches = set(switches)
        """Those that another tree should avoid."""


def admit(policy: Policy, group: GroupPlan, holders: Sequence[GroupPlan], topology: Topology) -> GroupPlan:
    """The group with a place in each switch's memory, beside the groups that hold some."""
    held = [tree for holder in holders for tree in holder.trees]
    if policy is Policy.DISJOINT:
        for link in sorted(set(_links(group.trees)).intersection(_links(held))):
            raise Refused(f"another tree uses the link between {link[0]} and {link[1]}", link)
    return replace(group, trees=tuple(_place(tree, held, topology) for tree in group.trees))


def _links(trees: Iterable[Tree]) -> Iterator[tuple[str, ...]]:
    return (tuple(sorted(hop)) for tree in trees for edge in tree.edges for hop in pairwise(edge.path))


def _place(tree: Tree, held: Sequence[Tree], topology: Topology) -> Tree:
    taken: dict[str, list[tuple[memory.Footprint, memory.Footprint]]] = {switch: [] for switch in tree.modes}
    for other in (other for other in held if taken.keys() & other.modes.keys()):
        sizes = memory.footprints(other)
        for node in (node for node in other.aggregators if node.switch in taken):
            taken[node.switch].append(
                (memory.Footprint(node.first_slot, node.first_cell, node.first_arrival), sizes[node.switch])
            )
    needs, placed = memory.footprints(tree), []
    for node in tree.aggregators:
        need, others = needs[node.switch], taken[node.switch]
        starts = [
            _first_gap(need[array], [(start[array], size[array]) for start, size in others]) for array in range(3)
        ]
        edges = sum(size.edges for _, size in others)
        if (
            not memory.Footprint(starts[0], starts[1], starts[2], edges, len(others))
            .plus(need)
            .fits(memory.capacity(topology.switches[node.switch]))
        ):
            raise Refused(f"{node.switch} has no room", [node.switch])
        placed.append(replace(node, first_slot=starts[0], first_cell=starts[1], first_arrival=starts[2]))
    return replace(tree, aggregators=tuple(placed))


def _first_gap(size: int, extents: list[tuple[int, int]]) -> int:
    start = 0
    for first, length in sorted(extents):
        if first - start >= size:
            break
        start = max(start, first + length)
    return start
