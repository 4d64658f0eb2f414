"""Spreads all groups' tree edges and rings over the links, and gives each the UDP source port that keeps it there."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from epic.ir.plan import Edge, GroupPlan, Plan, Ring, Tree
from epic.ir.topology import Cables, Topology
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
    cables: Cables
    unrouted: frozenset[str] = frozenset()
    """Its ends that are P4 aggregators. They name their egress port themselves."""


def pin_edges(plan: Plan, context: Context) -> Plan:
    return replace(plan, groups=tuple(map(_pinner(plan, context.topology, _streams(plan, context)).group, plan.groups)))


def pin_beside(plan: Plan, topology: Topology, group: GroupPlan, running: Iterable[Tree]) -> GroupPlan:
    """Moves one group's tree edges off the links of trees that are running, and so cannot move."""
    fixed = (_Stream(_FIXED, "trees", edge.path, edge.cables) for tree in running for edge in tree.edges)
    own = (stream for tree in group.trees for stream in _tree_streams(group, tree))
    return _pinner(plan, topology, (*own, *fixed)).group(group)


def _pinner(plan: Plan, topology: Topology, streams: Iterable[_Stream]) -> _Pinner:
    crossing = [stream for stream in streams if topology.home(stream.path[0]) != topology.home(stream.path[-1])]
    links = Links(topology)
    return _Pinner(plan, links, _spread(crossing, links))


def _tree_streams(group: GroupPlan, tree: Tree) -> Iterator[_Stream]:
    modes = tree.modes
    return (_Stream(group.name, "trees", edge.path, edge.cables, _unrouted(edge, modes)) for edge in tree.edges)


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
            yield from (_Stream(group.name, "everyone", *each) for each in group.everyone.cabled_paths)
        if (group.name, Algorithm.HYBRID_RING) in used:
            yield from (_Stream(group.name, "leaders", *each) for each in group.leaders.cabled_paths)


def _spread(streams: list[_Stream], links: Links) -> dict[_Stream, Way]:
    """The streams that should move, each with its new way."""
    topology = links.topology
    ways = [links.along(stream.path, stream.cables) for stream in streams]
    trunks = [
        tuple(link for link in way if {link[0], links.ports[link].peer} <= topology.switches.keys()) for way in ways
    ]
    ends = [(trunk[0][0], links.ports[trunk[-1]].peer) for trunk in trunks]

    def shares(stream: _Stream, way: Way) -> tuple[_Share, ...]:
        both = way + links.back(way) if stream.part == "trees" else way
        return tuple((owner, link) for owner in (None, stream[:2]) for link in both)

    @cache
    def options(index: int) -> list[tuple[_Share, ...]]:
        stream, trunk = streams[index], trunks[index]
        if stream.group == _FIXED:
            return []
        wires = [links.ports[link].wire for link in trunk]  # Windows, payloads and predictions rest on these.
        return [
            shares(stream, way)
            for way in links.ways(*ends[index])
            if [links.ports[link].wire for link in way] == wires and _can_move(stream, trunk, way, links)
        ]

    def weight(share: _Share) -> float:
        return links.slowness[share[1]] * (_OWN_WEIGHT if share[0] else 1)

    back = [pair[::-1] for stream, pair in zip(streams, ends, strict=True) if stream.part == "trees"]
    pools: list[list[_Share]] = [[(None, link) for link in pool] for pool in links.pools([*ends, *back])]
    before = list(map(shares, streams, trunks))
    after = Balancer(before, options, weight).balance(pools, _PATIENCE)
    moved = {}
    for stream, way, trunk, old, new in zip(streams, ways, trunks, before, after, strict=True):
        if new != old:
            start = way.index(trunk[0])
            moved[stream] = (*way[:start], *(link for _, link in new[: len(trunk)]), *way[start + len(trunk) :])
    return moved


def _can_move(stream: _Stream, old: Way, new: Way, links: Links) -> bool:
    """An aggregator that cannot reroute its edges can still change to a parallel cable in the same pipe."""
    topology = links.topology
    for before, after in ((old, new), (links.back(old), links.back(new))) if stream.unrouted else ():
        (switch, old_port), (_, new_port) = before[0], after[0]
        target = target_of(topology.switches[switch])
        if switch in stream.unrouted and not target.can_reroute_edges:
            is_same_pipe = target.pipe_of(topology, switch, old_port) == target.pipe_of(topology, switch, new_port)
            if not is_same_pipe or links.path(before) != links.path(after):
                return False
    return True


class _Pinner:
    """A stream moves only if some source port takes it to its new links."""

    def __init__(self, plan: Plan, links: Links, moved: dict[_Stream, Way]) -> None:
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
        cables = [taken for _, taken in ring.cabled_paths]
        for position, path in enumerate(ring.paths):
            stream = _Stream(group.name, part, path, cables[position])
            if (way := self._moved.get(stream)) and (port := self._steer(stream, way)):
                paths[position], cables[position], ports[position] = (
                    self._links.path(way),
                    self._links.cables(way),
                    port,
                )
        return replace(ring, paths=tuple(paths), source_ports=tuple(ports), cables=tuple(cables) if any(cables) else ())

    def _tree(self, group: GroupPlan, tree: Tree) -> Tree:
        return replace(tree, edges=tuple(map(self._edge, _tree_streams(group, tree), tree.edges)))

    def _edge(self, stream: _Stream, edge: Edge) -> Edge:
        if way := self._moved.get(stream):
            up, down = self._steer(stream, way), self._steer(stream, self._links.back(way))
            if up and down:
                path, cables = self._links.path(way), self._links.cables(way)
                return replace(edge, path=path, cables=cables, child_source_port=up, parent_source_port=down)
        up, down = self._pin(stream, edge.path, edge.cables), self._pin(stream, edge.path[::-1], edge.cables[::-1])
        return replace(edge, child_source_port=up, parent_source_port=down)

    def _pin(self, stream: _Stream, path: _Path, cables: Cables) -> int:
        start = int(path[0] in stream.unrouted)
        return ecmp.pin(self._topology, path[start:], *self._addresses(path), cables[start:])

    def _steer(self, stream: _Stream, way: Way) -> int | None:
        path, hashed = self._links.path(way), [link for link in way if link[0] not in stream.unrouted]
        return ecmp.steer(self._topology, hashed, path[-1], *self._addresses(path))

    def _addresses(self, path: _Path) -> tuple[int, int]:
        return self._plan.address(path[0]), self._plan.address(path[-1])
