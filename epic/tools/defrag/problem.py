"""Defragmentation in numbers of hosts. Which hosts they are is settled afterwards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Spread = dict[str, int]
"""How many hosts a segment has in each rack where it has any."""


@dataclass(frozen=True)
class Slots:
    """How many groups the switches have memory for. Each ring is a group."""

    racks: Mapping[str, int]
    above: int
    """In all the switches above the racks. A group that spans racks needs one."""
    settled: Mapping[str, int]
    """The groups that want a rack's memory, of the segments that stay inside it."""


@dataclass(frozen=True)
class Problem:
    """Only segments that span racks are in it: the others stay where they are."""

    spreads: Sequence[Spread]
    weights: Sequence[int]
    room: Mapping[str, int]
    """The hosts of each rack that are free, or that these segments have."""
    bounds: Mapping[str, int]

    def fragmentation(self, spreads: Sequence[Spread]) -> Counter[str]:
        """For each rack, the total weight of the segments on it that also live elsewhere."""
        total: Counter[str] = Counter()
        for spread, weight in zip(spreads, self.weights, strict=True):
            if len(spread) > 1:
                total.update(dict.fromkeys(spread, weight))
        return total

    def excess(self, spreads: Sequence[Spread]) -> int:
        return sum(max(0, weight - self.bounds[rack]) for rack, weight in self.fragmentation(spreads).items())

    def moves(self, spreads: Sequence[Spread]) -> int:
        pairs = zip(self.spreads, spreads, strict=True)
        return sum(max(0, hosts - new.get(rack, 0)) for old, new in pairs for rack, hosts in old.items())

    def roomiest(self, spreads: Sequence[Spread]) -> list[str]:
        """The two racks with the most free hosts, if they have any."""
        free = Counter(self.room)
        for spread in spreads:
            free.subtract(spread)
        return [rack for rack, hosts in free.most_common(2) if hosts]

    def cost(self, spreads: Sequence[Spread]) -> tuple[int, int]:
        return self.excess(spreads), self.moves(spreads)
