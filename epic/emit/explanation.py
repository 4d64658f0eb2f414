"""What runs where, and why: a plan as `epicc explain` tells it."""

from __future__ import annotations

from dataclasses import dataclass, field

from epic.ir import memory
from epic.ir.capabilities import short_sum_bound
from epic.ir.fabric import Switch
from epic.ir.plan import Alternative, Choice, CollectivePlan, GroupPlan, Plan, Traffic, Tree
from epic.ir.printer import format_signature
from epic.ir.reasons import why_not_in_switches
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, Congestion, DType, Operator
from epic.lower.timing import Path
from epic.targets.interface import tree_nodes
from epic.targets.registry import target_of

FORWARD = "forward"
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

    @property
    def transport(self) -> str:
        traffic = self.traffic
        reaction = "DCQCN" if traffic.congestion is Congestion.DCQCN else "no congestion control"
        flowcells = f"flowcells of {traffic.cell} packets over {traffic.paths} queue pairs between racks"
        paths = flowcells if traffic.cell and self.algorithm is not Algorithm.TREE else "one path for each connection"
        return f"DSCP {traffic.dscp}, {reaction}, {paths}"


def explain(plan: Plan) -> list[Explanation]:
    topology = Topology(plan.fabric)
    return [_explain(plan, topology, collective) for collective in plan.collectives]


def flows(group: GroupPlan, algorithm: Algorithm) -> tuple[list[Path], list[Path]]:
    """The paths of the tree edges that an algorithm uses, and those of its ring."""
    edges: list[Path] = [edge.path for tree in group.trees for edge in tree.edges if algorithm.uses_switches]
    ring = () if algorithm is Algorithm.TREE else (group.leaders if algorithm.is_hybrid else group.everyone).paths
    return edges, list(ring)


def _explain(plan: Plan, topology: Topology, collective: CollectivePlan) -> Explanation:
    spec, group = collective.spec, plan.group(collective.spec.group)
    length = spec.nominal_length(len(group.hosts))
    choice = collective.choice(length)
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
    }
    return Explanation(
        spec.name,
        format_signature(spec),
        group.name,
        length,
        choice.algorithm,
        _METHODS[choice.algorithm],
        collective.predicted_seconds,
        *_precision(collective, choice, len(group.hosts), length),
        collective.choices,
        switches,
        collective.alternatives,
        group.traffic,
    )


def _aggregating(tree: Tree, topology: Topology) -> dict[str, SwitchRole]:
    positions, needs, roles = tree.positions(), memory.footprints(tree), {}
    for node in tree_nodes(tree):
        place = f"for {node.up.parent}" if node.up else "as the root"
        reason = f"combines {len(positions[node.switch])} ranks from {len(node.children)} children, {place}"
        if detail := target_of(topology.switches[node.switch]).describe(topology, node):
            reason += f"; {detail}"
        roles[node.switch] = SwitchRole(str(node.aggregator.mode), reason, needs[node.switch].size)
    return roles


def _is_capable(switch: Switch) -> bool:
    return bool(target_of(switch).capabilities.modes and switch.memory)


def _why_forward(switch: Switch, crossed: set[str]) -> str:
    if not _is_capable(switch):
        return "it has no memory" if target_of(switch).capabilities.modes else f"a {switch.kind} switch only routes"
    return (
        "the fastest tree only passes through it" if switch.name in crossed else "no path of this collective needs it"
    )


def _precision(collective: CollectivePlan, choice: Choice, ranks: int, length: int) -> tuple[float | None, str]:
    spec = collective.spec
    if not spec.rounds_floats:
        return None, "exact"
    if spec.scales_each_element(length, choice.lane_bits):
        bound, how = short_sum_bound(spec.dtype, ranks), "fixed point with a scale for each element"
        if choice.algorithm.is_hybrid:
            bound, how = bound + ranks**2 * 2.0**-24, f"{how} in racks, then float32 in a fixed order"
        return bound, f"{how}: within {bound:.2g} of each sum's largest term, plus half an ulp"
    if choice.lane_bits and not choice.algorithm.is_hybrid:
        bound, how = choice.error_bound, f"{choice.lane_bits}-bit fixed point"
    else:
        accumulator, digits = ("float64", 53) if spec.dtype is DType.FLOAT64 else ("float32", 24)
        how = (
            f"{choice.lane_bits}-bit fixed point in racks, then " * bool(choice.lane_bits)
            + f"{accumulator} in a fixed order"
        )
        if spec.operator is Operator.PROD:
            return None, f"{how}: within {ranks * 2.0**-digits:.2g} of the product"
        bound = choice.error_bound + ranks**2 * 2.0**-digits
    return bound, f"{how}: within {bound:.2g} of the largest magnitude in a packet, plus half an ulp"
