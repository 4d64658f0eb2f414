"""Defragmentation from end to end: a placement in, and moves, rank orders and routes out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from epic.cluster.colouring import Colouring, Hop
from epic.cluster.defrag import memory
from epic.cluster.defrag.placement import Segment
from epic.cluster.defrag.problem import Problem
from epic.cluster.defrag.rounds import Move, schedule
from epic.cluster.defrag.solve import Solution, solve, solve_with_memory
from epic.cluster.racks import Racks


@dataclass(frozen=True)
class Defragmentation:
    segments: list[Segment]
    """After the moves, in their new rank order."""
    moves: list[Move]
    method: str
    bounds: Mapping[str, int]
    before: Counter[str]
    after: Counter[str]

    @property
    def over_bound(self) -> list[str]:
        return [rack for rack, bound in self.bounds.items() if self.after[rack] > bound]


class Flow(NamedTuple):
    segment: Segment
    ring: int
    hop: Hop


class Planner:
    def __init__(
        self, racks: Racks, segments: Sequence[Segment], free: Mapping[str, Sequence[str]], bounds: Mapping[str, int]
    ) -> None:
        """`free` lists the idle hosts of every rack."""
        self._racks, self._segments, self._free = racks, segments, free
        spreads = [Counter(racks.of[host] for host in segment.hosts) for segment in segments]
        self._split = [segment for segment, spread in zip(segments, spreads, strict=True) if len(spread) > 1]
        spreads = [spread for spread in spreads if len(spread) > 1]
        room = Counter({rack: len(hosts) for rack, hosts in free.items()})
        for spread in spreads:
            room.update(spread)
        self._problem = Problem(list(map(dict, spreads)), [segment.rings for segment in self._split], room, bounds)

    @property
    def is_within_bounds(self) -> bool:
        return not self._problem.excess(self._problem.spreads)

    def fewest_moves(self, seconds: float) -> Defragmentation:
        return self._carry_out(solve(self._problem, seconds))

    def most_groups(self, seconds: float) -> Defragmentation:
        """Moves more than the bounds need only if the real policy then admits more groups."""
        plain = self.fewest_moves(seconds / 2)
        slots = memory.count_slots(self._racks, self._segments) if self._split else None
        solution = slots and solve_with_memory(self._problem, slots, seconds / 2)
        if not solution:
            return plain

        def cost(plan: Defragmentation) -> tuple[int, int, int]:
            excess = sum(plan.after[rack] - plan.bounds[rack] for rack in plan.over_bound)
            return excess, -memory.admitted(self._racks, plan.segments), len(plan.moves)

        return min(plain, self._carry_out(solution), key=cost)

    def _carry_out(self, solution: Solution) -> Defragmentation:
        moves = schedule(self._split, solution.spreads, self._free, self._racks.of)
        new = {move.source: move.destination for move in moves}
        segments = [
            replace(segment, hosts=self._racks.ring_order([new.get(host, host) for host in segment.hosts]))
            for segment in self._segments
        ]
        before, after = map(self._problem.fragmentation, (self._problem.spreads, solution.spreads))
        return Defragmentation(segments, moves, solution.method, self._problem.bounds, before, after)


def idle_hosts(racks: Racks, segments: Sequence[Segment]) -> dict[str, list[str]]:
    busy = {host for segment in segments for host in segment.hosts}
    return {rack: [host for host in hosts if host not in busy] for rack, hosts in racks.hosts.items()}


def route(racks: Racks, segments: Sequence[Segment]) -> list[Flow]:
    """Every ring's flows from rack to rack, coloured onto the spines."""
    colouring, flows = Colouring(racks.topology, max(racks.uplinks.values())), list[Flow]()
    for segment in segments:
        pairs = zip(segment.hosts, [*segment.hosts[1:], segment.hosts[0]], strict=True)
        crossings = [(a, b) for a, b in pairs if racks.of[a] != racks.of[b]]
        flows += (Flow(segment, ring, Hop(a, b)) for ring in range(segment.rings) for a, b in crossings)
    for flow in flows:
        colouring.add(flow.hop)
    return flows
