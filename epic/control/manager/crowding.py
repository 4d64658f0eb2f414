"""How busy each switch is with trees, so that the search for the next tree takes the idlest among equals."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from epic.ir.plan import Tree
from epic.ir.topology import Topology

_NEARBY = 1 << 20
"""A tree from one of a group's own racks shares its links, and so outweighs any number from elsewhere."""


class Crowding:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._trees: Counter[str] = Counter()
        self._trees_from: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def count(self, tree: Tree, change: int) -> None:
        switches = {node for edge in tree.edges for node in edge.path if node in self._topology.switches}
        for counter in (self._trees, *(self._trees_from[rack] for rack in set(map(self._topology.home, tree.hosts)))):
            counter.update(dict.fromkeys(switches, change))

    def seen_from(self, hosts: Sequence[str]) -> Counter[str]:
        """A spine's trees count for the cores above it too, as they share the way there."""
        used = self._trees.copy()
        for rack in set(map(self._topology.home, hosts)):
            hops = self._topology.distances(rack)
            for switch, trees in self._trees_from[rack].items():
                if trees:
                    above = [peer for peer in self._topology.adjacent[switch] if hops[peer] == 2] * (hops[switch] == 1)
                    used.update(dict.fromkeys([switch, *above], trees * _NEARBY))
        return used
