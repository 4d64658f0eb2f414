"""Choosing among equal-cost paths, so that a group's flows share links as little as they can."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from itertools import pairwise

from epic.ir.topology import Topology
from epic.lower.timing import Hop, Path


class LinkLoad:
    """Flows on each direction of each link."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._flows: Counter[Hop] = Counter()

    def add(self, path: Path) -> None:
        self._flows.update(pairwise(path))

    def add_both_ways(self, path: Path) -> None:
        self.add(path)
        self.add(path[::-1])

    def lightest_path(
        self, source: str, destination: str, turn: Callable[[str], int] = lambda _: 0
    ) -> tuple[float, tuple[str, ...]]:
        """The shortest path whose busiest link would be least busy, and that link's flows over its rate.

        Among equals, a switch takes the first from the port that `turn` gives it.
        """
        topology = self._topology
        best: dict[str, tuple[float, int, tuple[str, ...]]] = {destination: (0.0, 0, (destination,))}

        def onward(node: str) -> tuple[float, int, tuple[str, ...]]:
            if node not in best:
                ports = (
                    topology.ports_toward(node, destination) if node in topology.switches else [topology.uplink(node)]
                )
                options, first = [], turn(node) % len(ports) if len(ports) > 1 else 0
                for port in ports[first:] + ports[:first]:
                    (busiest, total, rest), flows = onward(port.peer), self._flows.get((node, port.peer), 0)
                    options.append((max(busiest, (flows + 1) / port.wire.rate), total + flows, rest))
                busiest, total, rest = min(options, key=lambda option: option[:2])
                best[node] = busiest, total, (node, *rest)
            return best[node]

        # Working back from the destination keeps the recursion shallow on a long chain of switches.
        chain = [topology.home(source)]
        while chain[-1] != topology.home(destination):
            chain.append(topology.ports_toward(chain[-1], destination)[0].peer)
        for node in reversed(chain):
            onward(node)
        busiest, _, path = onward(source)
        return busiest, path
