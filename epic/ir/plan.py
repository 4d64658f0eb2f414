"""Every decision of the compiler. Stored as plan.json, and enough to run without the spec."""

from __future__ import annotations

from dataclasses import dataclass, field
from socket import inet_aton

from epic.ir import wire
from epic.ir.fabric import Fabric
from epic.ir.program import Collective
from epic.ir.types import Algorithm, Congestion, Mode

PLAN_VERSION = 2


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
    child_source_port: int = 0
    parent_source_port: int = 0
    """Each end's UDP source port, with which ECMP follows the path."""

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
    pipe_children: tuple[int, ...] = ()
    """If several of the switch's pipes add, each in its own copy of the arrays: how many children each has."""


@dataclass(frozen=True)
class Tree:
    aggregators: tuple[Aggregator, ...]
    """The root first, and each parent before its children."""
    edges: tuple[Edge, ...]
    payload: int = 0
    window: int = 0
    epoch: int = 1
    """Tags this tree's slots, so that it never reads what their last owner left."""
    exchanges: bool = False
    """Whether a reduce-scatter and an allgather can share its steps."""

    @property
    def root(self) -> str:
        return self.aggregators[0].switch

    @property
    def slots(self) -> int:
        return 2 * self.window

    @property
    def modes(self) -> dict[str, Mode]:
        return {node.switch: node.mode for node in self.aggregators}

    @property
    def hosts(self) -> list[str]:
        """The first leads the others in a hybrid."""
        modes = self.modes
        return [edge.child for edge in self.edges if edge.child not in modes]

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
class Ring:
    """Hosts in the order of a ring. Each is connected to those a power of two away."""

    paths: tuple[tuple[str, ...], ...] = ()
    """From each host to the next."""
    payload: int = 0
    window: int = 0
    source_ports: tuple[int, ...] = ()
    """With which ECMP follows those paths."""
    first_qpn: int = 0

    @property
    def hosts(self) -> list[str]:
        return [path[0] for path in self.paths]


@dataclass(frozen=True)
class Traffic:
    """How a group's packets share the fabric with others."""

    dscp: int = 0
    congestion: Congestion = Congestion.DCQCN
    paths: int = 1
    """Queue pairs between neighbours in a ring who are on different switches. More than one means flowcells."""
    cell: int = 0
    """Packets in a flowcell."""

    @property
    def ecn(self) -> int:
        """The ECN field with which data leaves a host."""
        return wire.ECN_CAPABLE if self.congestion is Congestion.DCQCN else 0

    @property
    def traffic_class(self) -> int:
        return self.dscp << 2 | self.ecn


@dataclass(frozen=True)
class GroupPlan:
    name: str
    hosts: tuple[str, ...]
    first_psn: int = 0
    side_qpn: int = 0
    """The datagram queue pair of the side channel, the same on every rank."""
    everyone: Ring = Ring()
    trees: tuple[Tree, ...] = ()
    """One that spans the group; or, for hybrids, one for each capable rack; or none."""
    leaders: Ring = Ring()
    """For hybrids: each tree's leader, and every host that has no tree."""
    traffic: Traffic = Traffic()

    @property
    def modes(self) -> dict[str, Mode]:
        """Of the switches that aggregate for it."""
        return {node.switch: node.mode for tree in self.trees for node in tree.aggregators}


@dataclass(frozen=True)
class Choice:
    algorithm: Algorithm
    up_to: int | None = None
    """The longest input for which it holds; None for any."""
    lane_bits: int = 0
    """The width of the integers in which switches add floats; 0 if they do not."""
    error_bound: float = 0.0
    """What fixed point may add, as a fraction of the largest magnitude in a block."""
    as_ring: bool = False
    """In the switches, a scale for each few elements. On the hosts, partial sums in the collective's own type."""
    narrow_scales: bool = False

    @property
    def lanes(self) -> int:
        """The `lane_bits` of a call."""
        return self.lane_bits | wire.AS_RING * self.as_ring | wire.NARROW_SCALES * self.narrow_scales

    def run_length(self, payload: int) -> int:
        """How many elements of a long sum in fixed point share a scale."""
        block = 8 * payload // self.lane_bits
        return min(block, wire.SHORT_RUN if self.as_ring else wire.LONG_RUN if self.narrow_scales else block)

    def scales_each_element(self, spec: Collective, length: int) -> bool:
        is_short = length * spec.dtype.size <= wire.SHORT_CALL_BYTES
        return is_short and (self.lane_bits == 32 or (self.lane_bits == 16 and self.as_ring))


@dataclass(frozen=True)
class Alternative:
    """A way to run a collective that the compiler weighed, and did not take."""

    name: str
    seconds: float | None
    """None if it cannot run at all."""
    reason: str
    uses_switches: bool = True


@dataclass(frozen=True)
class Exchange:
    """A reduce-scatter and an allgather in the same steps of a tree."""

    choice: Choice
    predicted_seconds: float
    """For both."""


@dataclass(frozen=True)
class CollectivePlan:
    spec: Collective
    choices: tuple[Choice, ...] = ()
    """By increasing length. There are several only if the spec leaves the length open."""
    predicted_seconds: float = 0.0
    """For `spec.nominal_length`."""
    alternatives: tuple[Alternative, ...] = ()
    exchange: Exchange | None = None
    """How it runs together with the collective that it overlaps, if that beats running one after the other."""
    seconds_as_ring: float | None = None
    """What it would take with `tolerance = ring`, if it names none and that would change it."""

    def choice(self, length: int) -> Choice:
        return next(each for each in self.choices if each.up_to is None or length <= each.up_to)


@dataclass(frozen=True, kw_only=True)
class Plan:
    version: int = PLAN_VERSION
    mode: Mode = Mode.AUTO
    """What was asked for."""
    fabric: Fabric
    addresses: dict[str, str] = field(default_factory=dict)
    routes: dict[str, tuple[Route, ...]] = field(default_factory=dict)
    groups: tuple[GroupPlan, ...] = ()
    collectives: tuple[CollectivePlan, ...] = ()

    def group(self, name: str) -> GroupPlan:
        return next(group for group in self.groups if group.name == name)

    def collective(self, name: str) -> CollectivePlan:
        return next(each for each in self.collectives if each.spec.name == name)

    def address(self, node: str) -> int:
        return int.from_bytes(inet_aton(self.addresses[node]), "big")
