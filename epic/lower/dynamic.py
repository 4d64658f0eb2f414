"""Plans a group that no spec describes: for a manager, whose jobs may call any collective."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from itertools import product

from epic.ir import memory
from epic.ir.host import Rule
from epic.ir.plan import CollectivePlan, GroupPlan, Plan
from epic.ir.program import MAX_LENGTH, Collective, Group, Program
from epic.ir.reasons import why_not_in_switches
from epic.ir.topology import Topology
from epic.ir.types import DType, Kind, Mode, Operator
from epic.lower.choice import GroupChooser
from epic.lower.context import Context
from epic.lower.rings import order_rings
from epic.lower.source_ports import pin_edges
from epic.lower.traffic import shape_traffic
from epic.support.errors import SourceError, Span
from epic.targets.registry import capacity_of

_TYPICAL_LENGTH = 1 << 20


@dataclass(frozen=True)
class DynamicGroup:
    """Its queue pairs have no numbers yet, and its trees no place in memory."""

    group: GroupPlan
    rules: tuple[Rule, ...] = ()
    """Those that may use the switches first."""
    reason: str = ""
    """Why it has no tree."""
    is_refused: bool = False
    """Whether it would have been better off with one."""


def plan_on_hosts(base: Plan, topology: Topology, wishes: Group, reason: str) -> DynamicGroup:
    """Quick, since it leaves the algorithm to the runtime's rule of thumb."""
    plan, context = _with_rings(base, topology, wishes, Mode.HOST, 0.0)
    return DynamicGroup(shape_traffic(plan, context).groups[0], reason=reason)


def plan_group(
    base: Plan, topology: Topology, wishes: Group, mode: Mode, tolerance: float, avoid: Set[str], crowding: Counter[str]
) -> DynamicGroup:
    """Lays the group out for a large float32 allreduce, with all the memory of each switch but those to `avoid`."""
    plan, context = _with_rings(base, topology, wishes, mode, tolerance)
    context = replace(context, crowding=crowding)
    used = {
        name: capacity_of(each) if name in avoid else memory.Footprint() for name, each in topology.switches.items()
    }
    try:
        chooser = GroupChooser(plan, plan.groups[0], wishes, context, used)
    except SourceError as error:
        return DynamicGroup(shape_traffic(plan, context).groups[0], (), error.message.partition(": ")[2], True)
    group = replace(plan.groups[0], trees=chooser.layout.trees, leaders=chooser.layout.leaders)
    rules = tuple(rule for on_hosts in (False, True) for rule in _rules(chooser, tolerance, on_hosts))
    reason = "" if group.trees else why_not_in_switches(mode, chooser.plan(chooser.specs[0]))
    pinned = pin_edges(replace(plan, groups=(group,)), context)
    return DynamicGroup(shape_traffic(pinned, context).groups[0], rules, reason)


def _with_rings(base: Plan, topology: Topology, wishes: Group, mode: Mode, tolerance: float) -> tuple[Plan, Context]:
    typical = Collective(
        "allreduce", Kind.ALLREDUCE, wishes.name, DType.FLOAT32, length=_TYPICAL_LENGTH, tolerance=tolerance
    )
    nowhere = Span(f"<group {wishes.name}>", 1, 1)
    context = Context(
        Program(base.fabric, (wishes,), (typical,), {wishes.name: nowhere}, {typical.name: nowhere}), topology, mode
    )
    plan = replace(base, groups=(GroupPlan(wishes.name, wishes.hosts),), collectives=(CollectivePlan(typical),))
    return order_rings(plan, context), context


def _rules(chooser: GroupChooser, tolerance: float, on_hosts: bool) -> Iterator[Rule]:
    for kind, dtype, operator in product(Kind, DType, Operator):
        is_ignored = (not kind.reduces and operator is not Operator.SUM) or (
            not kind.has_data and dtype is not DType.UINT8
        )
        if is_ignored or (operator.is_bitwise and dtype.is_float):
            continue
        spec = Collective("", kind, "", dtype, operator, None, tolerance=tolerance)
        for choice in chooser.choices(spec, on_hosts=on_hosts):
            up_to = MAX_LENGTH if choice.up_to is None else choice.up_to
            yield Rule(kind, dtype, operator, choice.algorithm, choice.lane_bits, up_to)
