"""The links between switches that may be dead. No device says so, so each link of a tree that fails is a suspect."""

from __future__ import annotations

import random
import time
from collections.abc import Collection, Iterator

from epic.ir.plan import GroupPlan
from epic.ir.topology import Topology

Suspicion = dict[tuple[str, int], float]
"""By switch and port, for both ends of each link."""
_SUSPECTED_SECONDS = 600
_OF_A_DEAD_SWITCH = 100.0


def trunks_of(topology: Topology, group: GroupPlan) -> Iterator[tuple[str, int]]:
    """The ends of the links between switches on which its calls in the switches depend."""
    for hop in (*(hop for tree in group.trees for edge in tree.edges for hop in edge.hops), *group.leaders.hops):
        if hop[0] in topology.switches and hop[1] in topology.switches:
            port = topology.port(*hop)
            yield from ((hop[0], port.number), (port.peer, port.peer_port))


class Suspects:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._blamed: dict[tuple[str, int], tuple[float, float]] = {}
        """Each one's weight, and when it was last blamed."""

    def blame(self, group: GroupPlan, *, is_again: bool) -> None:
        """The latest blame weighs most. If a new tree has failed too, chance decides, or two wrong guesses might take
        turns for ever."""
        self._blamed = {end: (weight / 2, when) for end, (weight, when) in self._blamed.items()}
        for end in set(trunks_of(self._topology, group)):
            self._blamed[end] = random.uniform(0.05, 1) if is_again else 1.0, time.monotonic()

    def suspicion(self, down: Collection[str]) -> Suspicion:
        """With the links of these switches."""
        since = time.monotonic() - _SUSPECTED_SECONDS
        self._blamed = {end: each for end, each in self._blamed.items() if each[1] > since}
        found = {end: weight for end, (weight, _) in self._blamed.items()}
        for switch in down:
            for port in (each for each in self._topology.ports[switch] if each.peer in self._topology.switches):
                found[switch, port.number] = found[port.peer, port.peer_port] = _OF_A_DEAD_SWITCH
        return found
