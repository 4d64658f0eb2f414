"""Who gets switch memory. Everything is worked out from the groups that hold some, so nothing can leak."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from epic.ir import memory
from epic.ir.plan import GroupPlan, Tree
from epic.ir.topology import Topology
from epic.ir.types import Word
from epic.targets.registry import capacity_of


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


class Claim:
    """What a tree asks for. Worked out once, since under the temporal policy it asks again and again."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.needs = tree, memory.footprints(tree)
        self.links = {(min(hop), max(hop)) for edge in tree.edges for hop in pairwise(edge.path)}


Starts = dict[str, memory.Footprint]
"""Where a tree's slots begin in each of its switches."""


class Occupancy:
    """The claims that hold memory at one moment, and whether a policy has a place for another."""

    def __init__(self, policy: Policy, topology: Topology) -> None:
        self._policy, self._topology = policy, topology
        self._held: defaultdict[str, dict[Claim, memory.Footprint]] = defaultdict(dict)
        self._links: Counter[tuple[str, str]] = Counter()
        self._capacities: dict[str, memory.Footprint] = {}

    def place(self, claim: Claim) -> Starts:
        """Changes nothing. May raise Refused."""
        if self._policy is Policy.DISJOINT:
            for link in sorted(link for link in claim.links if self._links[link]):
                raise Refused(f"another tree uses the link between {link[0]} and {link[1]}", link)
        return {switch: self._start(switch, need) for switch, need in claim.needs.items()}

    def hold(self, claim: Claim, starts: Starts) -> None:
        for switch, start in starts.items():
            self._held[switch][claim] = start
        if self._policy is Policy.DISJOINT:
            self._links.update(claim.links)

    def release(self, claim: Claim) -> None:
        for switch in claim.needs:
            del self._held[switch][claim]
        if self._policy is Policy.DISJOINT:
            self._links.subtract(claim.links)

    def capacity(self, switch: str) -> memory.Footprint:
        if switch not in self._capacities:
            self._capacities[switch] = capacity_of(self._topology.switches[switch])
        return self._capacities[switch]

    def _start(self, switch: str, need: memory.Footprint) -> memory.Footprint:
        others = [(start, other.needs[switch]) for other, start in self._held[switch].items()]
        slot, word, arrival = (
            _first_gap(need[array], [(start[array], size[array]) for start, size in others]) for array in range(3)
        )
        start = memory.Footprint(slot, word, arrival, sum(size.edges for _, size in others), len(others))
        if not start.plus(need).fits(self.capacity(switch)):
            raise Refused(f"{switch} has no room", [switch])
        return start


def admit(policy: Policy, group: GroupPlan, holders: Sequence[GroupPlan], topology: Topology) -> GroupPlan:
    """The group with a place in each switch's memory, beside the groups that hold some."""
    occupancy, switches = Occupancy(policy, topology), {switch for tree in group.trees for switch in tree.modes}
    for tree in (tree for holder in holders for tree in holder.trees):
        if policy is Policy.DISJOINT or not switches.isdisjoint(tree.modes):
            occupancy.hold(Claim(tree), _starts(tree))
    return replace(group, trees=tuple(_placed(tree, occupancy.place(Claim(tree))) for tree in group.trees))


def _starts(tree: Tree) -> Starts:
    return {
        node.switch: memory.Footprint(node.first_slot, node.first_cell, node.first_arrival) for node in tree.aggregators
    }


def _placed(tree: Tree, starts: Starts) -> Tree:
    nodes = ((node, starts[node.switch]) for node in tree.aggregators)
    placed = (replace(node, first_slot=at.slots, first_cell=at.words, first_arrival=at.arrivals) for node, at in nodes)
    return replace(tree, aggregators=tuple(placed))


def _first_gap(size: int, extents: list[tuple[int, int]]) -> int:
    start = 0
    for first, length in sorted(extents):
        if first - start >= size:
            break
        start = max(start, first + length)
    return start
