"""Choosing among equal-cost paths, so that a group's flows share links as little as they can."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from epic.ir.topology import Cables, Hop, Port, Topology, shortest_form

_FLOWS_OF_SUSPICION = 1 << 30


class Lightest(NamedTuple):
    busiest: float
    """The flows on its busiest link, with this one, over that link's rate."""
    path: tuple[str, ...]
    cables: Cables


class LinkLoad:
    """Flows on each direction of each cable."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._flows: Counter[tuple[str, int]] = Counter(
            {end: round(weight * _FLOWS_OF_SUSPICION) for end, weight in topology.suspicion.items()}
        )

    def add(self, hops: Iterable[Hop]) -> None:
        self._flows.update((hop[0], self._topology.port(*hop).number) for hop in hops)

    def lightest_path(self, source: str, destination: str, turn: Callable[[str], int] = lambda _: 0) -> Lightest:
        """The shortest path whose busiest link would be least busy.

        Among equals, a switch takes the first from the port that `turn` gives it.
        """
        topology = self._topology
        best: dict[str, tuple[float, int, tuple[Port, ...]]] = {destination: (0.0, 0, ())}

        def onward(node: str) -> tuple[float, int, tuple[Port, ...]]:
            if node not in best:
                ports = (
                    topology.ports_toward(node, destination) if node in topology.switches else [topology.uplink(node)]
                )
                options, first = [], turn(node) % len(ports) if len(ports) > 1 else 0
                for port in ports[first:] + ports[:first]:
                    (busiest, total, rest), flows = onward(port.peer), self._flows.get((node, port.number), 0)
                    options.append((max(busiest, (flows + 1) / port.wire.rate), total + flows, port, rest))
                busiest, total, port, rest = min(options, key=lambda option: option[:2])
                best[node] = busiest, total, (port, *rest)
            return best[node]

        # Working back from the destination keeps the recursion shallow on a long chain of switches.
        chain = [topology.home(source)]
        while chain[-1] != topology.home(destination):
            chain.append(topology.ports_toward(chain[-1], destination)[0].peer)
        for node in reversed(chain):
            onward(node)
        busiest, _, taken = onward(source)
        path = (source, *(port.peer for port in taken))
        return Lightest(busiest, path, shortest_form(map(topology.cable, path, taken)))
