"""Spreads all groups' tree edges and rings over the links, and gives each the UDP source port that keeps it there."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from epic.ir.plan import Edge, GroupPlan, Plan, Ring, Tree
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, Mode, Multipath
from epic.lower.balance import Balancer
from epic.lower.context import Context
from epic.lower.links import Links, Way
from epic.targets import ecmp
from epic.targets.registry import target_of

_PATIENCE = 100_000
_OWN_WEIGHT = 1e6
"""A collective that runs alone must not get slower, so a stream's neighbours in its own tree or ring count first."""

_FIXED = ""
"""In place of a group's name, for a stream that stays where it is."""
_Path = tuple[str, ...]
_Share = tuple[Hashable, ecmp.Egress]
"""A link as one tree or ring sees it; or, under None, as all do."""


class _Stream(NamedTuple):
    """A tree's edge, which carries data both ways, or a ring's hop."""

    group: str
    part: str
    """`trees`, `everyone` or `leaders`."""
    path: _Path
    unrouted: frozenset[str] = frozenset()
    """Its ends that are P4 aggregators. They name their egress port themselves, the first to that neighbour."""


def pin_edges(plan: Plan, context: Context) -> Plan:
    return replace(plan, groups=tuple(map(_pinner(plan, context.topology, _streams(plan, context)).group, plan.groups)))


def pin_beside(plan: Plan, topology: Topology, group: GroupPlan, running: Iterable[Tree]) -> GroupPlan:
    """Moves one group's tree edges off the links of trees that are running, and so cannot move."""
    fixed = (_Stream(_FIXED, "trees", edge.path) for tree in running for edge in tree.edges)
    own = (stream for tree in group.trees for stream in _tree_streams(group, tree))
    return _pinner(plan, topology, (*own, *fixed)).group(group)


def _pinner(plan: Plan, topology: Topology, streams: Iterable[_Stream]) -> _Pinner:
    crossing = [stream for stream in streams if topology.home(stream.path[0]) != topology.home(stream.path[-1])]
    links = Links(topology)
    return _Pinner(plan, links, _spread(crossing, links))


def _tree_streams(group: GroupPlan, tree: Tree) -> Iterator[_Stream]:
    modes = tree.modes
    return (_Stream(group.name, "trees", edge.path, _unrouted(edge, modes)) for edge in tree.edges)


def _unrouted(edge: Edge, modes: Mapping[str, Mode]) -> frozenset[str]:
    return frozenset(end for end in (edge.child, edge.parent) if modes.get(end, Mode.TERMINATED) is not Mode.TERMINATED)


def _streams(plan: Plan, context: Context) -> Iterator[_Stream]:
    """Those that carry a collective. A ring of flowcells has no one path to count on."""
    in_flowcells = {group.name for group in context.program.groups if group.multipath is Multipath.CELLS}
    pinned = (each for each in plan.collectives if each.spec.group not in in_flowcells)
    used = {(each.spec.group, choice.algorithm) for each in pinned for choice in each.choices}
    for group in plan.groups:
        for tree in group.trees:
            yield from _tree_streams(group, tree)
        if (group.name, Algorithm.RING) in used:
            yield from (_Stream(group.name, "everyone", path) for path in group.everyone.paths)
        if (group.name, Algorithm.HYBRID_RING) in used:
            yield from (_Stream(group.name, "leaders", path) for path in group.leaders.paths)


def _spread(streams: list[_Stream], links: Links) -> dict[_Stream, tuple[_Path, Way]]:
    """The streams that should move, each with its new path, and the links of that between switches."""
    topology = links.topology
    trunks = [tuple(node for node in stream.path if node in topology.switches) for stream in streams]

    def shares(stream: _Stream, way: Way) -> tuple[_Share, ...]:
        both = way + links.back(way) if stream.part == "trees" else way
        return tuple((owner, link) for owner in (None, stream[:2]) for link in both)

    @cache
    def options(index: int) -> list[tuple[_Share, ...]]:
        stream, trunk = streams[index], trunks[index]
        if stream.group == _FIXED:
            return []
        if not all(target_of(topology.switches[end]).can_reroute_edges for end in stream.unrouted):
            return []
        wires = list(topology.wires(trunk))  # Windows, payloads and predictions rest on these.
        return [
            shares(stream, way)
            for way in links.ways(trunk[0], trunk[-1])
            if [links.ports[link].wire for link in way] == wires and _can_leave(stream, way, links)
        ]

    def weight(share: _Share) -> float:
        return links.slowness[share[1]] * (_OWN_WEIGHT if share[0] else 1)

    ends = [(trunk[0], trunk[-1]) for trunk in trunks]
    ends += [pair[::-1] for stream, pair in zip(streams, ends, strict=True) if stream.part == "trees"]
    pools: list[list[_Share]] = [[(None, link) for link in pool] for pool in links.pools(ends)]
    before = [shares(stream, links.along(trunk)) for stream, trunk in zip(streams, trunks, strict=True)]
    after = Balancer(before, options, weight).balance(pools, _PATIENCE)
    moved = {}
    for stream, trunk, old, new in zip(streams, trunks, before, after, strict=True):
        if new != old:
            way, start = tuple(link for _, link in new[: len(trunk) - 1]), stream.path.index(trunk[0])
            moved[stream] = (*stream.path[:start], *links.path(way), *stream.path[start + len(trunk) :]), way
    return moved


def _can_leave(stream: _Stream, way: Way, links: Links) -> bool:
    firsts = (way[0], *links.back(way[-1:])) if stream.unrouted else ()
    return all(links.along(links.path((link,))) == (link,) for link in firsts if link[0] in stream.unrouted)


class _Pinner:
    """A stream moves only if some source port takes it to its new links."""

    def __init__(self, plan: Plan, links: Links, moved: dict[_Stream, tuple[_Path, Way]]) -> None:
        self._plan, self._links, self._topology, self._moved = plan, links, links.topology, moved

    def group(self, group: GroupPlan) -> GroupPlan:
        return replace(
            group,
            trees=tuple(self._tree(group, tree) for tree in group.trees),
            everyone=self._ring(group, "everyone", group.everyone),
            leaders=self._ring(group, "leaders", group.leaders),
        )

    def _ring(self, group: GroupPlan, part: str, ring: Ring) -> Ring:
        paths, ports = list(ring.paths), list(ring.source_ports)
        for position, path in enumerate(ring.paths):
            if (stream := _Stream(group.name, part, path)) in self._moved:
                new, way = self._moved[stream]
                if port := self._steer(stream, new, way):
                    paths[position], ports[position] = new, port
        return replace(ring, paths=tuple(paths), source_ports=tuple(ports))

    def _tree(self, group: GroupPlan, tree: Tree) -> Tree:
        return replace(tree, edges=tuple(map(self._edge, _tree_streams(group, tree), tree.edges)))

    def _edge(self, stream: _Stream, edge: Edge) -> Edge:
        if stream in self._moved:
            path, way = self._moved[stream]
            up, down = self._steer(stream, path, way), self._steer(stream, path[::-1], self._links.back(way))
            if up and down:
                return replace(edge, path=path, child_source_port=up, parent_source_port=down)
        up, down = (
            ecmp.pin(self._topology, path[path[0] in stream.unrouted :], *self._addresses(path))
            for path in (edge.path, edge.path[::-1])
        )
        return replace(edge, child_source_port=up, parent_source_port=down)

    def _steer(self, stream: _Stream, path: _Path, way: Way) -> int | None:
        hashed = [link for link in way if link[0] not in stream.unrouted]
        return ecmp.steer(self._topology, hashed, path[-1], *self._addresses(path))

    def _addresses(self, path: _Path) -> tuple[int, int]:
        return self._plan.address(path[0]), self._plan.address(path[-1])
