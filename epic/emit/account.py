"""What runs where, and why: the account that `epicc explain` gives of one collective."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from epic.ir import memory, wire
from epic.ir.capabilities import short_sum_bound
from epic.ir.fabric import Switch
from epic.ir.plan import Alternative, Choice, CollectivePlan, GroupPlan, Plan, Traffic, Tree
from epic.ir.printer import format_signature
from epic.ir.program import Collective
from epic.ir.reasons import SLOWER, why_not_in_switches
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, Congestion, DType, Operator
from epic.ir.units import format_duration
from epic.lower.cost.ring import ideal_ring_seconds
from epic.lower.timing import Path
from epic.support.phrases import counted, some
from epic.targets.interface import tree_nodes
from epic.targets.registry import target_of

FORWARD = "forward"
UNCROSSED = "no path of this collective needs it"
_WORTH_SAYING = 1.05
_METHODS = {
    Algorithm.TREE: "in the switches",
    Algorithm.RING: "on the hosts, in a ring",
    Algorithm.DOUBLING: "on the hosts, by recursive doubling",
    Algorithm.HYBRID_RING: "in each rack's switch, then in a ring of leaders",
    Algorithm.HYBRID_DOUBLING: "in each rack's switch, then by recursive doubling among leaders",
}


@dataclass(frozen=True)
class SwitchRole:
    realization: str
    reason: str
    memory: int = 0
    """Bytes, which the group's collectives share."""


@dataclass(frozen=True)
class Alike:
    """Subgroups that run in the same way."""

    count: int
    ranks: int
    servers: int
    stripes: tuple[str, ...]
    """Such as "50% in the switches"."""
    predicted_seconds: float

    @property
    def sentence(self) -> str:
        subject = f"{self.count} groups run at once, each of" if self.count > 1 else "It is one group of"
        ranks = counted(self.ranks, "rank")
        if not self.stripes:
            return f"{subject} {ranks} inside one server, through shared memory."
        place = f"on {counted(self.servers, 'server')}" + ", where they combine through shared memory" * (
            self.ranks > self.servers
        )
        stripes = ", ".join(f"{n} x {text}" if n > 1 else text for text, n in Counter(self.stripes).items())
        return f"{subject} {ranks} {place}: {stripes}, in {format_duration(self.predicted_seconds)}."


@dataclass(frozen=True)
class Explanation:
    name: str
    signature: str
    group: str
    length: int
    """The one that the rest is about, if the spec leaves it open."""
    algorithm: Algorithm
    method: str
    predicted_seconds: float
    error_bound: float | None
    """For float sums: before the last rounding, as a fraction of the largest magnitude in a packet."""
    precision: str
    by_length: tuple[Choice, ...]
    switches: dict[str, SwitchRole]
    alternatives: tuple[Alternative, ...]
    traffic: Traffic = field(default_factory=Traffic)
    overlaps: str = ""
    shares_steps: bool = False
    """With the collective that it overlaps. The times are then those of both."""
    ring_seconds: float | None = None
    """Of a ring that has the type's own size on the wire, and keeps the ranks' links busy."""
    seconds_as_ring: float | None = None
    unmarked: tuple[str, ...] = ()
    """The switches on its paths whose program starts no ECN marks, if its ranks would heed them."""
    subgroups: tuple[Alike, ...] = ()
    """Of a collective over a mesh, servers or stripes. The rest is then about its slowest part, or all together."""
    groups: tuple[tuple[str, Algorithm], ...] = ()
    """The groups of its parts, and what each runs."""

    @property
    def remarks(self) -> list[str]:
        remarks = [each.sentence for each in self.subgroups]
        if self.overlaps:
            how = "in the same steps, and the times are for both" if self.shares_steps else "and has steps of its own"
            remarks.append(f"It starts together with {self.overlaps}, {how}.")
        if self.ring_seconds and self.predicted_seconds:
            speed = f"this is {self.ring_seconds / self.predicted_seconds:.2f} times as fast"
            remarks.append(f"A ring at the wire's limit takes {format_duration(self.ring_seconds)}, so {speed}.")
        if self.seconds_as_ring and self.seconds_as_ring * _WORTH_SAYING < self.predicted_seconds:
            remarks.append(f"With {{ tolerance = ring }} it would take {format_duration(self.seconds_as_ring)}.")
        if self.unmarked:
            remarks.append(
                f"No emitted program marks congestion on {some(self.unmarked)}, so turn on ECN there yourself."
            )
        return remarks

    @property
    def transport(self) -> str:
        traffic = self.traffic
        reaction = "DCQCN" if traffic.congestion is Congestion.DCQCN else "no congestion control"
        flowcells = f"flowcells of up to {traffic.cell} packets over {traffic.paths} queue pairs between racks"
        paths = flowcells if traffic.cell and self.algorithm is not Algorithm.TREE else "one path for each connection"
        return f"DSCP {traffic.dscp}, {reaction}, {paths}"


def flows(group: GroupPlan, algorithm: Algorithm) -> tuple[list[Path], list[Path]]:
    """The paths of the tree edges that an algorithm uses, and those of its ring."""
    edges: list[Path] = [edge.path for tree in group.trees for edge in tree.edges if algorithm.uses_switches]
    ring = () if algorithm is Algorithm.TREE else (group.leaders if algorithm.is_hybrid else group.everyone).paths
    return edges, list(ring)


def explain_one(plan: Plan, topology: Topology, collective: CollectivePlan, group: GroupPlan) -> Explanation:
    """Of a collective on an ordinary group."""
    spec = collective.spec
    length = spec.nominal_length(len(group.hosts))
    choice, exchange = collective.choice(length), collective.exchange
    together, alternatives = [collective], collective.alternatives
    if exchange:
        choice, together = exchange.choice, [collective, plan.collective(spec.overlaps)]
        apart = Alternative("one after the other", sum(each.predicted_seconds for each in together), SLOWER, False)
        alternatives = (apart,)
    roles = {
        name: role
        for tree in group.trees
        if choice.algorithm.uses_switches
        for name, role in _aggregating(tree, topology).items()
    }
    crossed = {node for paths in flows(group, choice.algorithm) for path in paths for node in path}
    unused = why_not_in_switches(plan.mode, collective) if not choice.algorithm.uses_switches else ""
    switches = {
        switch.name: roles.get(switch.name)
        or SwitchRole(FORWARD, unused if _is_capable(switch) and unused else _why_forward(switch, crossed))
        for switch in plan.fabric.switches
    } | roles
    return Explanation(
        spec.name,
        format_signature(spec),
        group.name,
        length,
        choice.algorithm,
        _method(spec, choice, roles.keys() <= topology.switches.keys()),
        (exchange or collective).predicted_seconds,
        *precision(collective, choice, len(group.hosts), length),
        (choice,) if exchange else collective.choices,
        switches,
        alternatives,
        group.traffic,
        spec.overlaps,
        exchange is not None,
        sum(ideal_ring_seconds(each.spec, group, topology) for each in together if not spec.kind.transposes) or None,
        None if exchange else collective.seconds_as_ring,
        tuple(each.name for each in plan.fabric.switches if each.name in crossed and _lacks_marks(plan, group, each)),
    )


def _method(spec: Collective, choice: Choice, has_no_reducer: bool) -> str:
    if spec.kind.transposes:
        return "on the hosts, over the links of their ring"
    return _METHODS[choice.algorithm] if has_no_reducer else "on a reducer"


def _aggregating(tree: Tree, topology: Topology) -> dict[str, SwitchRole]:
    positions, needs, roles = tree.positions(), memory.footprints(tree), {}
    for node in tree_nodes(tree):
        place = f"for {node.up.parent}" if node.up else "as the root"
        reason = f"combines {len(positions[node.switch])} ranks from {len(node.children)} children, {place}"
        if detail := target_of(topology.devices[node.switch]).describe(topology, node):
            reason += f"; {detail}"
        roles[node.switch] = SwitchRole(str(node.aggregator.mode), reason, needs[node.switch].size)
    return roles


def _lacks_marks(plan: Plan, group: GroupPlan, switch: Switch) -> bool:
    target = target_of(switch)
    marks = target.runs_our_program and target.marks_congestion(switch) and not plan.has_early_programs
    return group.traffic.congestion is Congestion.DCQCN and not marks


def _is_capable(switch: Switch) -> bool:
    return bool(target_of(switch).capabilities.modes and switch.memory)


def _why_forward(switch: Switch, crossed: set[str]) -> str:
    if not _is_capable(switch):
        return "it has no memory" if target_of(switch).capabilities.modes else f"a {switch.kind} switch only routes"
    return "the fastest tree only passes through it" if switch.name in crossed else UNCROSSED


def precision(collective: CollectivePlan, choice: Choice, ranks: int, length: int) -> tuple[float | None, str]:
    spec = collective.spec
    if not spec.rounds_floats:
        return None, "exact"
    if choice.scales_each_element(spec, length):
        bound, how = short_sum_bound(spec.dtype, ranks), "fixed point with a scale for each element"
        if choice.algorithm.is_hybrid:
            bound, how = bound + ranks**2 * 2.0**-24, f"{how} in racks, then float32 in a fixed order"
        return bound, f"{how}: within {bound:.2g} of each sum's largest term, plus half an ulp"
    if choice.as_ring and choice.lane_bits:
        how = f"16-bit fixed point with a scale for each {wire.SHORT_RUN} elements, and more digits beside an outlier"
        return choice.error_bound, f"{how}: about as accurate as a ring that rounds to {spec.dtype} at each hop"
    if choice.lane_bits and not choice.algorithm.is_hybrid:
        bound, how = choice.error_bound, f"{choice.lane_bits}-bit fixed point"
    else:
        accumulator = spec.dtype if choice.as_ring or spec.dtype is DType.FLOAT64 else DType.FLOAT32
        rounding, how = 2.0 ** -(accumulator.fraction_bits + 1), f"{accumulator} in a fixed order"
        if choice.lane_bits:
            how = f"{choice.lane_bits}-bit fixed point in racks, then {how}"
        if spec.operator is Operator.PROD:
            return None, f"{how}: within {ranks * rounding:.2g} of the product"
        bound = choice.error_bound + ranks**2 * rounding
    kept = ", and more digits for small sums" if choice.lane_bits == 32 else ""
    return bound, f"{how}: within {bound:.2g} of the largest magnitude in a packet, plus half an ulp{kept}"
