"""The passes, in order."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from epic.ir.plan import Plan
from epic.ir.program import Program
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.lower.addresses import assign_addresses
from epic.lower.algorithms import choose_algorithms
from epic.lower.check import check_complete, check_structure
from epic.lower.context import Context
from epic.lower.port_rates import within_port_rates
from epic.lower.queue_pairs import number_queue_pairs
from epic.lower.rings import order_rings
from epic.lower.routes import compute_routes
from epic.lower.source_ports import pin_edges
from epic.lower.subgroups import split_groups
from epic.lower.tables import check_tables
from epic.lower.traffic import shape_traffic
from epic.support.phrases import some

FABRIC_PASSES = (assign_addresses, compute_routes)
GROUP_PASSES = (order_rings, choose_algorithms, pin_edges, shape_traffic, number_queue_pairs, check_tables)
_log = logging.getLogger(__name__)


def lower(program: Program, mode: Mode = Mode.AUTO) -> Plan:
    program = replace(program, fabric=within_port_rates(program.fabric.with_nics()))
    context = Context(program, Topology(program.fabric), mode)
    plan = _run(FABRIC_PASSES, Plan(mode=mode, fabric=program.fabric), context)
    plan, program = split_groups(plan, context)
    plan = _run(GROUP_PASSES, plan, replace(context, program=program))
    check_complete(plan)
    for group in plan.groups:
        layout = some([f"{switch} ({how})" for switch, how in group.modes.items()])
        _log.info("group %s is aggregated on %s", group.name, layout or "no switch")
    for each in plan.collectives:
        _log.info("collective %s runs as %s", each.spec.name, ", ".join(choice.algorithm for choice in each.choices))
    return plan


def _run(passes: Sequence[Callable[[Plan, Context], Plan]], plan: Plan, context: Context) -> Plan:
    for apply_pass in passes:
        start = time.perf_counter()
        plan = apply_pass(plan, context)
        _log.info("pass %s took %.1f ms", apply_pass.__name__, 1e3 * (time.perf_counter() - start))
        check_structure(plan, context.topology)
    return plan
