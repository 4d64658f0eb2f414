"""Layouts for the model checker: every mode, and every mix of modes that the compiler may emit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import astuple, replace
from functools import partial
from itertools import product
from typing import NamedTuple

from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.ir.capabilities import can_nest
from epic.ir.plan import CollectivePlan, Plan
from epic.ir.program import Program
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, Mode
from epic.lower.check import check_complete
from epic.lower.context import Context
from epic.lower.rings import order_ring
from epic.lower.routes import compute_routes
from epic.support.source import Source
from epic.targets.registry import find_target
from epic.tools.verify.cases import Size, list_cases
from epic.tools.verify.checker import Budget, check
from epic.tools.verify.findings import Finding
from epic.tools.verify.instance import make_instance

MODES = (Mode.TRANSLATED, Mode.AUGMENTED, Mode.TERMINATED)
CALLS = """
group all = node[*]
collective total = allreduce(sum) of int32[1Mi] over all
collective peak = reduce(max) of int32[1Mi] over all to 1
collective copy = broadcast of int32[1Mi] over all from 0
collective floats = allreduce(sum) of float32[1Mi] over all
collective short = allreduce(sum) of float32[100] over all
collective halves = allreduce(sum) of bfloat16[1Mi] over all { tolerance = ring }
collective shards = reduce_scatter(sum) of int32[256Ki] over all
collective weights = allgather of int32[64Ki] over all { overlaps = shards }
collective parts = alltoall of int32[1Mi] over all
"""
ONE_SWITCH = "fabric one {\n switch top\n host node[4]\n link node[*] -- top\n}"
TWO_SWITCHES = """fabric two {
    switch top
    switch low
    host node[4]
    link node[0:2] -- top
    link node[2:4] -- low
    link low -- top
}"""
THREE_SWITCHES = """fabric three {
    switch top
    switch low[2]
    host node[4]
    link node[0:2] -- low[0]
    link node[2:4] -- low[1]
    link low[*] -- top
}"""


def _plan(fabric: str, mode: str) -> Plan:
    return plan_source(Source("matrix.epic", fabric + CALLS), mode=mode)


def _bundle(plan: Plan) -> Bundle:
    check_complete(plan)
    return Bundle.from_plan(plan)


def _with_algorithm(plan: Plan, algorithm: Algorithm) -> Plan:
    def forced(each: CollectivePlan) -> CollectivePlan:
        choice = each.choices[0] if each.spec.kind.transposes else replace(each.choices[0], algorithm=algorithm)
        return replace(each, choices=(choice,), exchange=None)

    return replace(plan, collectives=tuple(map(forced, plan.collectives)))


def _with_modes(plan: Plan, root: Mode, below: Mode) -> Plan:
    """The compiler picks a mix by its cost, so it is simpler to impose one than to find a fabric for each."""
    group, tree = plan.groups[0], plan.groups[0].trees[0]
    nodes = tuple(replace(node, mode=root if node.switch == tree.root else below) for node in tree.aggregators)
    engines = {node.switch for node in nodes if node.mode in find_target("engine").capabilities.modes}
    switches = (replace(each, kind="engine") if each.name in engines else each for each in plan.fabric.switches)
    groups = (replace(group, trees=(replace(tree, aggregators=nodes),)),)
    fabric = replace(plan.fabric, switches=tuple(switches))
    context = Context(Program(fabric, (), (), {}, {}), Topology(fabric), Mode.AUTO)
    return compute_routes(replace(plan, fabric=fabric, groups=groups), context)


def tree(fabric: str, root: Mode, below: Mode | None = None) -> Bundle:
    return _bundle(_with_modes(_plan(fabric, "translated"), root, below or root))


def on_hosts(algorithm: Algorithm) -> Bundle:
    return _bundle(_with_algorithm(_plan(ONE_SWITCH, "host"), algorithm))


def hybrid(mode: Mode, algorithm: Algorithm) -> Bundle:
    """One rack with a tree, and one without."""
    plan = _with_modes(_plan(TWO_SWITCHES, "translated"), mode, mode)
    group, whole = plan.groups[0], plan.groups[0].trees[0]
    edges = tuple(edge for edge in whole.edges if edge.parent == whole.root and edge.child in group.hosts)
    rack = replace(whole, aggregators=whole.aggregators[:1], edges=edges)
    leaders = order_ring(plan, Topology(plan.fabric), [host for host in group.hosts if host not in rack.hosts[1:]])
    group = replace(group, trees=(rack,), leaders=replace(leaders, first_qpn=group.leaders.first_qpn))
    return _bundle(_with_algorithm(replace(plan, groups=(group,)), algorithm))


TREES: dict[str, Callable[[], Bundle]] = {str(mode): partial(tree, ONE_SWITCH, mode) for mode in MODES} | {
    f"{child} under {parent}": partial(tree, TWO_SWITCHES, parent, child)
    for parent, child in product(MODES, MODES)
    if can_nest(child, parent)
}
ON_HOSTS = {str(algorithm): partial(on_hosts, algorithm) for algorithm in (Algorithm.RING, Algorithm.DOUBLING)}
HYBRIDS = {
    f"{algorithm}, {mode}": partial(hybrid, mode, algorithm)
    for algorithm, mode in product((Algorithm.HYBRID_RING, Algorithm.HYBRID_DOUBLING), MODES)
}
LAYOUTS: dict[str, Callable[[], Bundle]] = {**TREES, **ON_HOSTS, **HYBRIDS}
LAYOUTS |= {f"three {mode} switches": partial(tree, THREE_SWITCHES, mode) for mode in MODES}

ALLREDUCE, REDUCE, BROADCAST, PAIR, FLOATS = ("total",), ("peak",), ("copy",), ("peak", "copy"), ("floats",)
SHORT_FLOATS, AS_RING, EXCHANGE, ALLTOALL = ("short",), ("halves",), ("shards", "weights"), ("parts",)
ONE_OF_EACH, ONE_LOSS, MANY_LOSSES = Budget(1, 1, 1, 0, 3), Budget(1, 0, 0, 0, 1), Budget(4, 0, 0, 1, 4)
ANY_ONE, ANY_TWO, ALL_FOUR = (Budget(faults=faults) for faults in (1, 2, 4))


class Row(NamedTuple):
    layout: str
    calls: tuple[str, ...]
    size: Size
    budget: Budget
    has_credits: bool = False
    probes: bool = False

    def __str__(self) -> str:
        faults = "{}/{}/{}/{} of {}".format(*astuple(self.budget))
        layout = self.layout + " with credits" * self.has_credits + " with probes" * self.probes
        return f"{layout}: {'+'.join(self.calls)}, {self.size.ranks} ranks, window {self.size.window}, {faults}"

    def check(self) -> Finding:
        bundle = LAYOUTS[self.layout]()
        instance = make_instance(bundle, list_cases(bundle, self.size, self.calls)[0])
        return check(replace(instance, has_credits=self.has_credits, probes=self.probes), self.budget)
