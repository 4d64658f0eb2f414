"""Every decision of the compiler. Stored as plan.json, and enough to run without the spec."""

from __future__ import annotations

from dataclasses import dataclass, field
from ipaddress import IPv4Address

from epic.ir.fabric import Fabric
from epic.ir.program import Collective
from epic.ir.types import Mode

PLAN_VERSION = 1


@dataclass(frozen=True)
class Route:
    prefix: str
    ports: tuple[int, ...]
    """Equal-cost next hops."""


@dataclass(frozen=True)
class Edge:
    """A reliable connection from a host or a switch to its parent switch."""

    path: tuple[str, ...]
    """From child to parent. The switches in between only forward."""
    child_qpn: int = 0
    parent_qpn: int = 0

    @property
    def child(self) -> str:
        return self.path[0]

    @property
    def parent(self) -> str:
        return self.path[-1]


@dataclass(frozen=True)
class Aggregator:
    """A switch's part in a tree, and where its slots start in each of that switch's arrays."""

    switch: str
    mode: Mode
    first_slot: int = 0
    first_cell: int = 0
    first_arrival: int = 0


@dataclass(frozen=True)
class Tree:
    aggregators: tuple[Aggregator, ...]
    """The root first, and each parent before its children."""
    edges: tuple[Edge, ...]
    payload: int = 0
    window: int = 0
    epoch: int = 1
    """Tags this tree's slots, so that it never reads what their last owner left."""

    @property
    def root(self) -> str:
        return self.aggregators[0].switch

    @property
    def slots(self) -> int:
        return 2 * self.window

    def children(self) -> dict[str, list[Edge]]:
        below: dict[str, list[Edge]] = {aggregator.switch: [] for aggregator in self.aggregators}
        for edge in self.edges:
            below[edge.parent].append(edge)
        return below

    def positions(self) -> dict[str, range]:
        """Numbers the hosts depth first, so that those below any node form one range."""
        children = self.children()
        sizes: dict[str, int] = {}
        for aggregator in reversed(self.aggregators):
            sizes[aggregator.switch] = sum(sizes.get(edge.child, 1) for edge in children[aggregator.switch])
        positions = {self.root: range(sizes[self.root])}
        for aggregator in self.aggregators:
            start = positions[aggregator.switch].start
            for edge in children[aggregator.switch]:
                positions[edge.child] = range(start, start + sizes.get(edge.child, 1))
                start = positions[edge.child].stop
        return positions


@dataclass(frozen=True)
class GroupPlan:
    name: str
    hosts: tuple[str, ...]
    first_psn: int = 0
    side_qpn: int = 0
    """The datagram queue pair of the side channel, the same on every rank."""
    trees: tuple[Tree, ...] = ()


@dataclass(frozen=True)
class CollectivePlan:
    spec: Collective
    lane_bits: int = 0
    """The width of the integers in which a float sum travels; 0 when it needs none."""
    error_bound: float = 0.0
    """What fixed point may add, as a fraction of the largest magnitude in a block."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    version: int = PLAN_VERSION
    fabric: Fabric
    addresses: dict[str, str] = field(default_factory=dict)
    routes: dict[str, tuple[Route, ...]] = field(default_factory=dict)
    groups: tuple[GroupPlan, ...] = ()
    collectives: tuple[CollectivePlan, ...] = ()

    def group(self, name: str) -> GroupPlan:
        return next(group for group in self.groups if group.name == name)

    def address(self, node: str) -> int:
        return int(IPv4Address(self.addresses[node]))
