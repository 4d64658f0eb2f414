"""Defragmentation from end to end: a placement in, and moves, rank orders and routes out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from epic.ir.topology import Topology
from epic.tools.cluster.colouring import Colouring, Hop
from epic.tools.cluster.racks import Racks
from epic.tools.defrag import memory
from epic.tools.defrag.placement import Segment
from epic.tools.defrag.problem import Problem
from epic.tools.defrag.rounds import Move, schedule
from epic.tools.defrag.solve import Solution, solve, solve_with_memory

REPORT_VERSION = 1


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
    topology = racks.topology
    flows = _colour(racks, segments, topology)
    # With an uplink down, a colour is not the same spine from every rack. Among the spines that all reach, it is.
    spines = [{port.peer for port in topology.ports[rack]} & topology.switches.keys() for rack in racks.hosts]
    common = set.intersection(*spines)
    if common and shared_links(racks, flows):
        partial = set.union(*spines) - common - racks.hosts.keys()
        links = tuple(link for link in topology.fabric.links if not partial & {link.a, link.b})
        on_common = _colour(racks, segments, Topology(replace(topology.fabric, links=links)))
        return min(flows, on_common, key=lambda each: len(shared_links(racks, each)))
    return flows


def shared_links(racks: Racks, flows: Sequence[Flow]) -> list[tuple[str, str]]:
    """The pairs of switches between which more flows run one way than there are links."""
    load = Counter(link for flow in flows for link in pairwise(flow.hop.path[1:-1]))
    return [(a, b) for (a, b), count in load.items() if count > sum(port.peer == b for port in racks.topology.ports[a])]


def _colour(racks: Racks, segments: Sequence[Segment], topology: Topology) -> list[Flow]:
    uplinks = max(sum(port.peer in topology.switches for port in topology.ports[rack]) for rack in racks.hosts)
    colouring, flows = Colouring(topology, uplinks), list[Flow]()
    for segment in segments:
        pairs = pairwise([*segment.hosts, segment.hosts[0]])
        crossings = [(a, b) for a, b in pairs if racks.of[a] != racks.of[b]]
        flows += (Flow(segment, ring, Hop(a, b)) for ring in range(segment.rings) for a, b in crossings)
    for flow in flows:
        colouring.add(flow.hop)
    return flows


def describe(
    plan: Defragmentation, old: Sequence[Segment], flows: Sequence[Flow], racks: Racks, spelling: Mapping[str, str]
) -> dict[str, Any]:
    """As plain data, with hosts called what the fabric's file calls them."""

    def spell(nodes: Sequence[str]) -> list[str]:
        return [spelling.get(node, node) for node in nodes]

    def between(segment: Segment, *hosts: str) -> dict[str, Any]:
        ends = zip(("from", "to", "from_rack", "to_rack"), [*spell(hosts), *map(racks.of.get, hosts)], strict=True)
        return {"job": segment.job, "stage": segment.stage, **dict(ends)}

    return {
        "version": REPORT_VERSION,
        "ok": not plan.over_bound,
        "method": plan.method,
        "rounds": max((move.round for move in plan.moves), default=0),
        "moves": [
            between(move.segment, move.source, move.destination) | {"round": move.round, "swap": move.swap}
            for move in plan.moves
        ],
        "ranks": [
            {"job": new.job, "stage": new.stage, "hosts": spell(new.hosts), "changed": new != before}
            for before, new in zip(old, plan.segments, strict=True)
        ],
        "flows": [
            between(segment, hop.source, hop.destination)
            | {"ring": ring, "spine": hop.path[2] if len(hop.path) > 4 else None, "path": spell(hop.path)}
            for segment, ring, hop in flows
        ],
        "fragmentation": {"before": max(plan.before.values(), default=0), "after": max(plan.after.values(), default=0)},
        "racks": {
            rack: {"bound": bound, "before": plan.before[rack], "after": plan.after[rack]}
            for rack, bound in plan.bounds.items()
        },
        "safe_bound": 2 * max(segment.rings for segment in old),
    }
