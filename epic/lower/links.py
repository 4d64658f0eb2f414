"""A fabric's links by direction, with parallel ones told apart, and the shortest ways over them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from networkx.utils import UnionFind

from epic.ir.topology import Cables, Topology, hops_of, shortest_form
from epic.targets.ecmp import Egress

Way = tuple[Egress, ...]
_MOST_WAYS = 1024  # A mesh has more than could be listed.


class Links:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.ports = {(node, port.number): port for node, ports in topology.ports.items() for port in ports}
        fastest = max((link.wire.rate for link in topology.fabric.links), default=1.0)
        self.slowness = {link: fastest / port.wire.rate for link, port in self.ports.items()}
        self._ways: dict[tuple[str, str], list[Way]] = {}

    def along(self, path: Sequence[str], cables: Cables = ()) -> Way:
        return tuple((hop[0], self.topology.port(*hop).number) for hop in hops_of(path, cables))

    def cables(self, way: Way) -> Cables:
        return shortest_form(self.topology.cable(link[0], self.ports[link]) for link in way)

    def path(self, way: Way) -> tuple[str, ...]:
        return (way[0][0], *(self.ports[link].peer for link in way))

    def back(self, way: Way) -> Way:
        return tuple((self.ports[link].peer, self.ports[link].peer_port) for link in reversed(way))

    def ways(self, start: str, goal: str) -> list[Way]:
        """The shortest ones between two switches, but for those over a suspect link."""
        if (start, goal) not in self._ways:
            self._ways[start, goal] = list(islice(self._search(start, goal), _MOST_WAYS))
        return self._ways[start, goal]

    def _search(self, start: str, goal: str) -> Iterator[Way]:
        stack: list[tuple[str, Way]] = [(start, ())] * (start in self.topology.distances(goal))
        while stack:
            node, way = stack.pop()
            if node == goal:
                yield way
            else:
                ports = reversed(self.topology.ports_toward(node, goal))
                sound = (port for port in ports if (node, port.number) not in self.topology.suspicion)
                stack += ((port.peer, (*way, (node, port.number))) for port in sound)

    def pools(self, ends: Iterable[tuple[str, str]]) -> list[list[Egress]]:
        """The sets of links among which flows between these pairs of switches can choose.

        However the flows are spread over shortest paths, each set carries the same number in all.
        """
        choices, seen = set(), set()
        for start, goal in dict.fromkeys(ends):
            frontier = frozenset({start} if start in self.topology.distances(goal) else {goal})
            while goal not in frontier and (frontier, goal) not in seen:
                seen.add((frontier, goal))
                links = [(node, port.number) for node in frontier for port in self.topology.ports_toward(node, goal)]
                if len(links) > 1:
                    choices.add(frozenset(links))
                frontier = frozenset(self.ports[link].peer for link in links)
        pools: UnionFind[Egress] = UnionFind()
        for choice in choices:
            pools.union(*choice)
        return sorted(map(sorted, pools.to_sets()))
