"""Refuses a plan whose entries some switch's tables cannot hold."""

from __future__ import annotations

from epic.ir.plan import Plan
from epic.lower.context import Context
from epic.support.errors import SourceError
from epic.targets.registry import find_target


def check_tables(plan: Plan, context: Context) -> Plan:
    for kind in dict.fromkeys(switch.kind for switch in plan.fabric.switches):
        switches = {switch.name for switch in plan.fabric.switches if switch.kind == kind}
        if overflow := next(find_target(kind).overflows(plan, context.topology, switches), None):
            group, misfit = overflow
            raise SourceError(context.program.group_spans[group], *misfit)
    return plan
