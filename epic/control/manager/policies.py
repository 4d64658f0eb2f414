"""Who gets switch memory, and where."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise

from epic.ir import memory
from epic.ir.plan import Tree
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


class _Stretches:
    """What is in use of one array."""

    def __init__(self) -> None:
        self._bounds: list[int] = []
        """Starts and ends in turn. Stretches that touch are one."""

    def first_gap(self, size: int) -> int:
        start = 0
        for first, end in zip(self._bounds[::2], self._bounds[1::2], strict=True):
            if first - start >= size:
                break
            start = end
        return start

    def toggle(self, first: int, size: int) -> None:
        """Takes a stretch that is free, or frees one that is in use."""
        for bound in (first, first + size):
            index = bisect_left(self._bounds, bound)
            if self._bounds[index : index + 1] == [bound]:
                del self._bounds[index]
            else:
                self._bounds.insert(index, bound)


@dataclass
class _SwitchMemory:
    arrays: tuple[_Stretches, ...] = field(default_factory=lambda: (_Stretches(), _Stretches(), _Stretches()))
    """Slots, words and arrivals."""
    edges: int = 0
    starts: dict[Claim, memory.Footprint] = field(default_factory=dict)

    def toggle(self, start: memory.Footprint, need: memory.Footprint) -> None:
        for array, first, size in zip(self.arrays, start, need, strict=False):
            array.toggle(first, size)


class Occupancy:
    """The claims that hold memory at one moment, and whether a policy has a place for another."""

    def __init__(self, policy: Policy, topology: Topology) -> None:
        self._policy, self._topology = policy, topology
        self._held: defaultdict[str, _SwitchMemory] = defaultdict(_SwitchMemory)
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
            held, need = self._held[switch], claim.needs[switch]
            held.starts[claim] = start
            held.toggle(start, need)
            held.edges += need.edges
        if self._policy is Policy.DISJOINT:
            self._links.update(claim.links)

    def release(self, claim: Claim) -> None:
        for switch, need in claim.needs.items():
            held = self._held[switch]
            held.toggle(held.starts.pop(claim), need)
            held.edges -= need.edges
        if self._policy is Policy.DISJOINT:
            self._links.subtract(claim.links)

    def capacity(self, switch: str) -> memory.Footprint:
        if switch not in self._capacities:
            self._capacities[switch] = capacity_of(self._topology.devices[switch])
        return self._capacities[switch]

    def _start(self, switch: str, need: memory.Footprint) -> memory.Footprint:
        held = self._held[switch]
        slot, word, arrival = (array.first_gap(size) for array, size in zip(held.arrays, need, strict=False))
        start = memory.Footprint(slot, word, arrival, held.edges, len(held.starts))
        if not start.plus(need).fits(self.capacity(switch)):
            raise Refused(f"{switch} has no room", [switch])
        return start


def starts_of(tree: Tree) -> Starts:
    return {
        node.switch: memory.Footprint(node.first_slot, node.first_cell, node.first_arrival) for node in tree.aggregators
    }


def placed_at(tree: Tree, starts: Starts) -> Tree:
    nodes = ((node, starts[node.switch]) for node in tree.aggregators)
    placed = (replace(node, first_slot=at.slots, first_cell=at.words, first_arrival=at.arrivals) for node, at in nodes)
    return replace(tree, aggregators=tuple(placed))
