"""The passes, in order."""

from __future__ import annotations

from epic.ir.check import check_complete, check_structure
from epic.ir.plan import CollectivePlan, GroupPlan, Plan
from epic.ir.program import Program
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.lower.addresses import assign_addresses
from epic.lower.context import Context
from epic.lower.lanes import choose_lanes
from epic.lower.queue_pairs import number_queue_pairs
from epic.lower.routes import compute_routes
from epic.lower.slots import allocate_slots
from epic.lower.trees import find_trees

PASSES = (assign_addresses, compute_routes, choose_lanes, find_trees, allocate_slots, number_queue_pairs)


def lower(program: Program, mode: Mode = Mode.AUTO) -> Plan:
    context = Context(program, Topology(program.fabric), mode)
    plan = Plan(
        fabric=program.fabric,
        groups=tuple(GroupPlan(group.name, group.hosts, group.first_psn) for group in program.groups),
        collectives=tuple(map(CollectivePlan, program.collectives)),
    )
    for apply_pass in PASSES:
        plan = apply_pass(plan, context)
        check_structure(plan, context.topology)
    check_complete(plan)
    return plan
