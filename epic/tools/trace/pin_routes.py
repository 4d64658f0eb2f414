"""Balancing by static routes, each for one destination address, so that all its flows leave a switch together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from epic.lower.balance import Balancer
from epic.lower.links import Way
from epic.tools.trace.imbalance import Load
from epic.tools.trace.network import Network, StaticRoute
from epic.tools.trace.pin_ports import PATIENCE
from epic.tools.trace.walk import Trace, routed_ends, walk

_ROUNDS = 8


class _Convoy(NamedTuple):
    """The flows that are at one switch, on their way to one address."""

    switch: str
    address: int
    goal: str


def pin_routes(before: Load, network: Network) -> tuple[Load, list[StaticRoute]]:
    """The load with the routes, as the switches then answer. Routes go round a switch that is seen to lose flows."""
    best: tuple[Load, list[StaticRoute]] = before, []
    flows, broken = [trace.flow for trace in before.traces], _losers(before.lost)
    for _ in range(_ROUNDS):
        routes: list[StaticRoute] = []
        known = set(broken)
        # Where destinations are few and links many, ECMP spreads flows better. So later hops may be left to it.
        for stage in filter(None, _choose(before, network, broken)):
            routes = sorted([*routes, *stage])
            after = Load(walk(flows, network.with_routes(routes), before.links), before.links)
            harms = any(new.is_lost and not old.is_lost for old, new in zip(before.traces, after.traces, strict=True))
            if after.badness < best[0].badness and not harms:
                best = after, routes
            known |= _losers(after.lost)
        if known == broken:
            break
        broken = known
    return best


def _losers(lost: Sequence[Trace]) -> set[tuple[str, int]]:
    """Each switch that drops an address's flows or turns them back, with that address."""
    losers = set()
    for trace in lost:
        path = trace.path
        turn = next((index for index, node in enumerate(path) if node in path[:index]), len(path))
        losers.add((path[turn - 1], trace.flow.key.destination))
    return losers


def _choose(before: Load, network: Network, broken: set[tuple[str, int]]) -> Iterator[list[StaticRoute]]:
    """Convoys merge where they meet, so the hops furthest from their destination are settled first."""
    links, topology = before.links, before.links.topology

    @cache
    def forks(switch: str, goal: str) -> bool:
        return len(topology.ports_toward(switch, goal)) > 1

    @cache
    def is_open(switch: str, port: int, address: int, goal: str) -> bool:
        peer = links.ports[switch, port].peer
        if peer != goal and (peer, address) in broken and not forks(peer, goal):
            return False
        return not forks(switch, goal) or network.can_route(StaticRoute(switch, address, port))

    @cache
    def ways(convoy: _Convoy) -> list[Way]:
        every = links.ways(convoy.switch, convoy.goal)
        return [way for way in every if all(is_open(*link, convoy.address, convoy.goal) for link in way)]

    sizes, settled = Counter[_Convoy](), Counter[Way]()
    for trace in before.traces:
        start, goal = routed_ends(trace.flow, links)
        convoy = _Convoy(start, trace.flow.key.destination, goal)
        if start != goal and ways(convoy):
            sizes[convoy] += 1
            settled[trace.way[: trace.path.index(start)]] += 1
        else:
            settled[trace.way] += 1
    planned = {convoy: ways(convoy)[0] for convoy in sizes}
    while sizes:
        convoys = sorted(sizes, key=sizes.__getitem__, reverse=True)
        options = [*map(ways, convoys), *([] for _ in settled)]
        starts = (*(planned[convoy] for convoy in convoys), *settled)
        counts = [*(sizes[convoy] for convoy in convoys), *settled.values()]
        chosen = Balancer(starts, options.__getitem__, links.slowness.__getitem__, counts).balance(
            before.pools, PATIENCE
        )
        planned = dict(zip(convoys, chosen, strict=False))
        routes, furthest = [], max(map(len, planned.values()))
        for convoy in convoys:
            if len(planned[convoy]) != furthest:
                continue
            way, size = planned[convoy], sizes.pop(convoy)
            settled[way[:1]] += size
            if forks(convoy.switch, convoy.goal):
                routes.append(StaticRoute(convoy.switch, convoy.address, way[0][1]))
            if len(way) > 1:
                onward = convoy._replace(switch=way[1][0])
                sizes[onward] += size
                planned.setdefault(onward, way[1:])
        yield routes
