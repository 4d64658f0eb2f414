"""Balancing by source ports. It needs no knowledge of the hash: it tries ports, and asks the switches where they go."""

from __future__ import annotations

import random

from epic.ir import wire
from epic.lower.balance import Balancer
from epic.lower.links import Way
from epic.targets.registry import target_of
from epic.tools.trace.flows import FiveTuple
from epic.tools.trace.imbalance import Load
from epic.tools.trace.network import Network
from epic.tools.trace.walk import Trace, routed_ends, walk

PATIENCE = 1_000_000
_TRIES = (4, 4, 8, 16, 32, 64, 128, 256)
"""For each flow, in each round."""
_FRUITLESS_TRIES = 24
"""For each path that a flow has found. After so many, it has probably found all."""
_AT_ONCE = 50_000
_STRIDE = 10_007  # Odd, so that it reaches every port. CRC is linear, so neighbouring ports would explore little.


class _Search:
    """The paths that one flow is known to reach."""

    def __init__(self, trace: Trace, paths: int, start: int) -> None:
        self.first, self._paths, self._next, self._fruitless = trace, paths, start, 0
        self.found: dict[Way, Trace] = {} if trace.is_lost else {trace.way: trace}

    @property
    def is_done(self) -> bool:
        return len(self.found) >= self._paths or self._fruitless >= _FRUITLESS_TRIES * max(1, len(self.found))

    def next_key(self) -> FiveTuple:
        self._next, self._fruitless = (self._next + _STRIDE) % len(wire.SOURCE_PORTS), self._fruitless + 1
        return self.first.flow.key._replace(source_port=wire.SOURCE_PORTS[self._next])

    def offer(self, trace: Trace) -> bool:
        is_new = not trace.is_lost and trace.way not in self.found
        if is_new:
            self.found[trace.way], self._fruitless = trace, 0
        return is_new


def pin_ports(before: Load, network: Network) -> Load:
    """The same flows, some with new source ports. A lost flow gets one with which it arrives, if there is any."""
    links, chance = before.links, random.Random(0)
    searches = [
        _Search(trace, _paths_open_to(trace, network), chance.randrange(len(wire.SOURCE_PORTS)))
        for trace in before.traces
    ]
    taken, traces = {trace.flow.key for trace in before.traces}, list(before.traces)
    for tries in _TRIES:
        open_searches = [search for search in searches if not search.is_done]
        for start in range(0, len(open_searches), _AT_ONCE // tries):
            _explore(open_searches[start : start + _AT_ONCE // tries], tries, taken, network)
        options = [list(search.found) for search in searches]
        ways = (each[0] if trace.is_lost and each else trace.way for trace, each in zip(traces, options, strict=True))
        is_last = tries == _TRIES[-1] or all(search.is_done for search in searches)
        balancer = Balancer(ways, options.__getitem__, links.slowness.__getitem__)
        ways_taken = balancer.balance(before.pools, PATIENCE if is_last else PATIENCE // 10)
        traces = [search.found.get(way, search.first) for search, way in zip(searches, ways_taken, strict=True)]
        if is_last or (balancer.is_even() and not any(trace.is_lost for trace in traces)):
            break
    return Load(traces, links)


def _paths_open_to(trace: Trace, network: Network) -> int:
    flow, switch = trace.flow, network.links.topology.switches.get(trace.flow.source.node)
    is_fixed = switch and not target_of(switch).can_reroute_edges and flow.source.port
    if not flow.key.has_ports or not flow.destination or is_fixed:
        return 0
    return len(network.links.ways(*routed_ends(flow, network.links)))


def _explore(searches: list[_Search], tries: int, taken: set[FiveTuple], network: Network) -> None:
    """No two flows may end up with the same five fields, so a port that one of them holds on to is `taken`."""
    tried = [(search, search.next_key()) for search in searches for _ in range(tries)]
    flows = [search.first.flow._replace(key=key) for search, key in tried]
    for (search, key), trace in zip(tried, walk(flows, network, network.links), strict=True):
        if key not in taken and search.offer(trace):
            taken.add(key)
