"""Plans a group that no spec describes: for a manager, whose jobs may call any collective."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from itertools import product

from epic.ir import memory
from epic.ir.cpu import IDEAL
from epic.ir.host import Rule
from epic.ir.plan import Choice, CollectivePlan, GroupPlan, Plan
from epic.ir.program import MAX_LENGTH, RING, Collective, Group, Program, Tolerance
from epic.ir.reasons import why_not_in_switches
from epic.ir.servers import Subgroup
from epic.ir.topology import Topology
from epic.ir.types import DType, Kind, Mode, Operator
from epic.lower.choice import GroupChooser
from epic.lower.context import Context
from epic.lower.rings import order_rings
from epic.lower.source_ports import pin_edges
from epic.lower.stripes import Rail
from epic.lower.subgroups import choose_rails
from epic.lower.traffic import shape_traffic
from epic.support.errors import SourceError, Span
from epic.targets.registry import capacity_of

_TYPICAL_LENGTH = 1 << 20


@dataclass(frozen=True)
class DynamicGroup:
    """Its queue pairs have no numbers yet, and its trees no place in memory."""

    group: GroupPlan
    rules: tuple[Rule, ...] = ()
    """Those with more conditions first, and among equals those that may use the switches."""
    reason: str = ""
    """Why it has no tree."""
    is_refused: bool = False
    """Whether it would have been better off with one."""


def plan_on_hosts(base: Plan, topology: Topology, wishes: Group, reason: str) -> DynamicGroup:
    """Quick, since it leaves the algorithm to the runtime's rule of thumb."""
    plan, context = _with_rings(base, topology, wishes, Mode.HOST, _typical(wishes, None))
    return DynamicGroup(shape_traffic(plan, context).groups[0], reason=reason)


def plan_group(
    base: Plan,
    topology: Topology,
    wishes: Group,
    mode: Mode,
    tolerance: Tolerance,
    avoid: Set[str],
    crowding: Counter[str],
) -> DynamicGroup:
    """Lays the group out for a large float32 allreduce, with all the memory of each switch but those to `avoid`."""
    plan, context = _with_rings(base, topology, wishes, mode, _typical(wishes, tolerance))
    # The programs of a plan of version 1 have no exchanges.
    context = replace(context, crowding=crowding, offers_exchanges=base.version > 1)
    used = {name: capacity_of(each) if name in avoid else memory.Footprint() for name, each in topology.devices.items()}
    try:
        chooser = GroupChooser(plan, plan.groups[0], context.program.collectives, wishes, context, used)
    except SourceError as error:
        return DynamicGroup(shape_traffic(plan, context).groups[0], (), error.message.partition(": ")[2], True)
    group = replace(plan.groups[0], trees=chooser.layout.trees, leaders=chooser.layout.leaders)
    rules = tuple(_rules(chooser, tolerance))
    reason = "" if group.trees else why_not_in_switches(mode, chooser.plan(chooser.specs[0]))
    pinned = pin_edges(replace(plan, groups=(group,)), context)
    return DynamicGroup(shape_traffic(pinned, context).groups[0], rules, reason)


def plan_rails(
    base: Plan, topology: Topology, wishes: Group, subgroup: Subgroup, rails: list[Rail], mode: Mode
) -> list[Rail]:
    """Those, and such reducers, as speed up a large float32 allreduce."""
    typical = _typical(wishes, None)
    context = _context(base, topology, wishes, mode, typical)
    return choose_rails(base, context, wishes, subgroup, rails, [typical], len(rails))


def plan_collective(base: Plan, wishes: Group, spec: Collective) -> CollectivePlan:
    """As the group's only one, on switches that are otherwise idle, and where links set the pace."""
    topology = Topology(base.fabric.with_cpu(IDEAL))
    plan, context = _with_rings(base, topology, wishes, Mode.HOST if base.mode is Mode.HOST else Mode.AUTO, spec)
    return GroupChooser(
        plan, plan.groups[0], [spec], wishes, context, dict.fromkeys(topology.devices, memory.Footprint())
    ).plan(spec)


def _typical(wishes: Group, tolerance: Tolerance) -> Collective:
    return Collective(
        "allreduce", Kind.ALLREDUCE, wishes.name, DType.FLOAT32, length=_TYPICAL_LENGTH, tolerance=tolerance
    )


def _context(base: Plan, topology: Topology, wishes: Group, mode: Mode, typical: Collective) -> Context:
    nowhere = Span(f"<group {wishes.name}>", 1, 1)
    program = Program(base.fabric, (wishes,), (typical,), {wishes.name: nowhere}, {typical.name: nowhere})
    return Context(program, topology, mode)


def _with_rings(base: Plan, topology: Topology, wishes: Group, mode: Mode, typical: Collective) -> tuple[Plan, Context]:
    context = _context(base, topology, wishes, mode, typical)
    plan = replace(
        base,
        groups=(GroupPlan(wishes.name, wishes.hosts, link_share=wishes.link_share),),
        collectives=(CollectivePlan(typical),),
    )
    return order_rings(plan, context), context


def _any_collective(tolerance: Tolerance) -> Iterator[Collective]:
    for kind, dtype, operator in product(Kind, DType, Operator):
        is_ignored = (not kind.reduces and operator is not Operator.SUM) or (
            not kind.has_data and dtype is not DType.UINT8
        )
        if not is_ignored and not (operator.is_bitwise and dtype.is_float) and not kind.transposes:
            yield Collective("", kind, "", dtype, operator, None, tolerance=tolerance)


def _rules(chooser: GroupChooser, tolerance: Tolerance) -> Iterator[Rule]:
    def rules(spec: Collective, choices: tuple[Choice, ...], with_gather: bool = False) -> Iterator[Rule]:
        conditions = int(spec.tolerance == RING), int(with_gather)
        for choice in choices:
            up_to = MAX_LENGTH if choice.up_to is None else choice.up_to
            yield Rule(spec.kind, spec.dtype, spec.operator, choice.algorithm, choice.lanes, up_to, *conditions)

    for specs in (
        [each for each in _any_collective(RING) if each.can_gain_from_ring],
        list(_any_collective(tolerance)),
    ):
        for spec in (each for each in specs if each.kind.scatters and each.operator.adds):
            yield from rules(spec, chooser.exchange_choices(spec), with_gather=True)
        for on_hosts, spec in product((False, True), specs):
            yield from rules(spec, chooser.choices(spec, on_hosts=on_hosts))
