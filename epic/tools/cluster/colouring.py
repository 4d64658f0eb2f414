"""Edge colouring: flows between racks get uplinks such that no two leave or enter a rack by the same one."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

from epic.ir.topology import Topology

_End = tuple[str, bool]
"""A rack, and whether flows enter it there."""


@dataclass(eq=False)
class Hop:
    """A flow from one host to another."""

    source: str
    destination: str
    path: tuple[str, ...] = ()


class Colouring:
    """Flows come and go one at a time, and each recolours at most one alternating path.

    While no rack has more flows than uplinks, no two share a colour (König's theorem). Any more take the colour that
    is least used, and are coloured properly as soon as they can be.
    """

    def __init__(self, topology: Topology, colours: int, load: Counter[tuple[str, str]] | None = None) -> None:
        """`load` counts the flows on each link, these among them."""
        self._topology, self._colours = topology, range(max(colours, 1))
        self._load = Counter[tuple[str, str]]() if load is None else load
        self._order = {name: index for index, name in enumerate(topology.switches)}
        self._at: defaultdict[_End, dict[int, Hop]] = defaultdict(dict)
        self._colour: dict[Hop, int] = {}
        self._surplus: dict[Hop, None] = {}
        self._peers: dict[tuple[str, str], list[str]] = {}

    def add(self, hop: Hop) -> list[Hop]:
        """Gives the hop a path, and returns the others whose paths had to change."""
        (source, _), (destination, _) = self._ends(hop)
        if source == destination:
            hop.path = (hop.source, source, hop.destination)
            return []
        if all(len(self._at[end]) < len(self._colours) for end in self._ends(hop)):
            return self._insert(hop)
        self._surplus[hop] = None
        self._route(hop, min(self._colours, key=lambda colour: self._crowding(hop, colour)))
        return []

    def remove(self, hops: list[Hop]) -> list[Hop]:
        """Returns the hops that have new paths as a result."""
        for hop in hops:
            if hop in self._colour or hop in self._surplus:
                self._load.subtract(pairwise(hop.path))
            if hop in self._colour:
                self._uncolour(hop)
            self._surplus.pop(hop, None)
        changed = []
        for hop in list(self._surplus):
            if all(len(self._at[end]) < len(self._colours) for end in self._ends(hop)):
                del self._surplus[hop]
                self._load.subtract(pairwise(hop.path))
                changed += [hop, *self._insert(hop)]
        return changed

    def _insert(self, hop: Hop) -> list[Hop]:
        leaving, entering = self._ends(hop)
        free = [colour for colour in self._colours if colour not in self._at[leaving]]
        colour = min(free, key=lambda colour: (colour in self._at[entering], self._crowding(hop, colour)))
        chain: list[tuple[Hop, int]] = []
        if colour in self._at[entering]:
            # Swapping two colours along their path frees one here. The path cannot reach the other end.
            end, old, new = entering, colour, next(each for each in self._colours if each not in self._at[entering])
            while other := self._at[end].get(old):
                chain.append((other, new))
                end, old, new = self._ends(other)[not end[1]], new, old
        for other, _ in chain:
            self._uncolour(other)
            self._load.subtract(pairwise(other.path))
        for each, new in (*chain, (hop, colour)):
            self._colour[each] = new
            for end in self._ends(each):
                self._at[end][new] = each
            self._route(each, new)
        return [other for other, _ in chain]

    def _uncolour(self, hop: Hop) -> None:
        colour = self._colour.pop(hop)
        for end in self._ends(hop):
            del self._at[end][colour]

    def _ends(self, hop: Hop) -> tuple[_End, _End]:
        return (self._topology.home(hop.source), False), (self._topology.home(hop.destination), True)

    def _next(self, switch: str, rack: str) -> list[str]:
        """In the fabric's order, so that a colour is the same spine, or plane of spines, from every rack."""
        if (switch, rack) not in self._peers:
            ports = self._topology.ports_toward(switch, rack)
            self._peers[switch, rack] = sorted((port.peer for port in ports), key=self._order.__getitem__)
        return self._peers[switch, rack]

    def _crowding(self, hop: Hop, colour: int) -> tuple[int, int]:
        (source, _), (destination, _) = self._ends(hop)
        ups, downs = self._next(source, destination), self._next(destination, source)
        up, down = self._load[source, ups[colour % len(ups)]], self._load[downs[colour % len(downs)], destination]
        return max(up, down), up + down

    def _route(self, hop: Hop, colour: int) -> None:
        """The colour picks the uplink. Where there is a choice above that, the least used link is taken."""
        (source, _), (destination, _) = self._ends(hop)
        ups = self._next(source, destination)
        path = [hop.source, source, ups[colour % len(ups)]]
        while (here := path[-1]) != destination:
            path.append(min(self._next(here, destination), key=lambda peer: self._load[here, peer]))
        hop.path = (*path, hop.destination)
        self._load.update(pairwise(hop.path))
