"""Every decision of the compiler. Stored as plan.json, and enough to run without the spec."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from socket import inet_aton

from epic.ir import wire
from epic.ir.fabric import Fabric
from epic.ir.program import Collective
from epic.ir.servers import Composite, Subgroup
from epic.ir.topology import Cables, Hop, hops_of
from epic.ir.types import Algorithm, Congestion, Mode
from epic.support.errors import InputError, suggest

PLAN_VERSION = 3


@dataclass(frozen=True)
class Route:
    prefix: str
    ports: tuple[int, ...]
    """Equal-cost next hops."""


@dataclass(frozen=True)
class Interface:
    """How an endpoint is set up beside its address, if its link has an `Attachment`."""

    prefix_length: int = 32
    gateway: str = ""
    """The address at which it reaches its switch; empty for the switch's own."""
    vlan: int = 0
    learns_macs: bool = False
    """Whether the plan's MAC for it is only a guess, so that the host and its switch must find out each other's."""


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
    cables: Cables = ()

    @property
    def hops(self) -> list[Hop]:
        """Those that it takes upward, then those downward."""
        upward = list(hops_of(self.path, self.cables))
        return upward + [(b, a, cable) for a, b, cable in reversed(upward)]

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
    acks_every_step: bool = False
    """A NIC may stop after any packet until that is acknowledged."""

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
    cables: tuple[Cables, ...] = ()
    """For each path; empty if all take the first of any parallel links."""

    @property
    def cabled_paths(self) -> list[tuple[tuple[str, ...], Cables]]:
        return list(zip(self.paths, self.cables or [()] * len(self.paths), strict=True))

    @property
    def hops(self) -> list[Hop]:
        return [hop for path, cables in self.cabled_paths for hop in hops_of(path, cables)]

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
    """Packets in one and a half round trips. No flowcell is longer."""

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
    link_share: float = 1.0
    """Of its NICs' rate, if other stripes or subgroups use them at the same time."""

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
    macs: dict[str, str] = field(default_factory=dict)
    """Those that do not follow from the node's address."""
    interfaces: dict[str, Interface] = field(default_factory=dict)
    subgroups: dict[str, tuple[Subgroup, ...]] = field(default_factory=dict)
    """By what `over` names, unless that is an ordinary group. Their stripes are among `groups`."""
    composites: tuple[Composite, ...] = ()
    """The collectives over those. Their parts are among `collectives`."""
    job_hosts: tuple[str, ...] = ()
    """The host of each rank of the spec's first group, unless that is the first of `groups`."""

    @property
    def has_early_programs(self) -> bool:
        """Whether its P4 was emitted without the tables for VLANs, ARP and marking, and so takes no such entries."""
        return self.version < 3

    def group(self, name: str) -> GroupPlan:
        return next(group for group in self.groups if group.name == name)

    def collective(self, name: str) -> CollectivePlan:
        return next(each for each in self.collectives if each.spec.name == name)

    def collectives_named(self, names: Sequence[str]) -> list[CollectivePlan]:
        """All, if there are no names. That of a composite stands for its parts."""
        found = {each.spec.name: list[CollectivePlan]() for each in self.composites}
        for each in self.collectives:
            found[each.spec.name] = [each]
            if (whole := each.spec.name.partition(".")[0]) != each.spec.name:
                found.setdefault(whole, []).append(each)
        if unknown := [name for name in names if name not in found]:
            raise InputError(f"there is no collective '{unknown[0]}': {suggest(unknown[0], found)}")
        return [each for name in names for each in found[name]] if names else list(self.collectives)

    def address(self, node: str) -> int:
        return int.from_bytes(inet_aton(self.addresses[node]), "big")

    def mac(self, node: str) -> int:
        return int(self.macs[node].replace(":", ""), 16) if node in self.macs else wire.mac_of(self.address(node))

    def interface(self, endpoint: str) -> Interface:
        return self.interfaces.get(endpoint, Interface())
