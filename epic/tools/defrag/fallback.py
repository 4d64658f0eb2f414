"""Laying segments end to end, which leaves at most two fragments a rack: one at each of its ends."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Mapping

import networkx as nx

from epic.tools.defrag.problem import Problem, Spread


def end_to_end(problem: Problem) -> list[Spread]:
    """Any order of racks and segments would do. Those tried here leave many workers where they are."""
    taken: Counter[str] = Counter()
    for spread in problem.spreads:
        taken.update(spread)
    orders = [rack for rack in problem.room if taken[rack]], _by_sharing(problem)
    rooms = ({rack: hosts[rack] for rack in racks} for racks in orders for hosts in (taken, problem.room))
    return min((_lay(problem, room) for room in rooms), key=problem.cost)


def _by_sharing(problem: Problem) -> list[str]:
    """Racks that share a segment come close together."""
    spreads_in: dict[str, list[Spread]] = {}
    for spread in problem.spreads:
        for rack in spread:
            spreads_in.setdefault(rack, []).append(spread)
    busiest_first = sorted(spreads_in, key=lambda rack: -len(spreads_in[rack]))
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(reversed(busiest_first))
    graph.add_edges_from((rack, peer) for rack in graph for each in spreads_in[rack][::-1] for peer in reversed(each))
    return list(nx.dfs_preorder_nodes(graph))


def _lay(problem: Problem, room: Mapping[str, int]) -> list[Spread]:
    """Fills the racks in order, each with the segments that have most of their hosts there or behind it."""
    laid: list[Spread] = [{} for _ in problem.spreads]
    sizes = [sum(spread.values()) for spread in problem.spreads]
    tenants: dict[str, dict[int, int]] = {rack: {} for rack in room}
    for segment, spread in enumerate(problem.spreads):
        for rack in spread:
            tenants[rack][segment] = spread[rack]
    waiting, behind = set(range(len(laid))), [0] * len(laid)
    furthest_behind = [(0.0, segment) for segment in range(len(laid))]  # A heap, whose older entries sort later.
    current = left = 0
    for rack, free in room.items():
        here = tenants[rack]
        for segment, hosts in here.items():
            behind[segment] += hosts
            heapq.heappush(furthest_behind, (-behind[segment] / sizes[segment], segment))
        while free and (left or waiting):
            if not left:
                while furthest_behind[0][1] not in waiting:
                    heapq.heappop(furthest_behind)
                candidates = [each for each in here if each in waiting] or [furthest_behind[0][1]]
                current = max(candidates, key=lambda each: (min(here.get(each, 0), free), behind[each] / sizes[each]))
                left = sizes[current]
                waiting.remove(current)
            laid[current][rack] = hosts = min(free, left)
            free, left = free - hosts, left - hosts
    return laid
