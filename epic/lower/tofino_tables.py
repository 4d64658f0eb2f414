"""Refuses a plan whose entries a Tofino's tables cannot hold. Trees and edges are counted with its memory instead."""

from __future__ import annotations

from collections import Counter

from epic.ir import tofino
from epic.ir.plan import Plan
from epic.ir.types import Mode
from epic.lower.context import Context
from epic.support.errors import SourceError


def check_tofino_tables(plan: Plan, context: Context) -> Plan:
    topology = context.topology
    names = {name for name, switch in topology.switches.items() if switch.kind in tofino.CHIPS}
    used: Counter[tuple[str, str]] = Counter()

    def take(switch: str, table: str, entries: int, group: str, hint: str) -> None:
        used[switch, table] += entries
        if used[switch, table] > tofino.TABLE_SIZES[table]:
            message = f"'{switch}' needs more than the {tofino.TABLE_SIZES[table]} entries of its table '{table}'"
            raise SourceError(context.program.group_spans[group], message, hint)

    for switch in sorted(names) if plan.groups else ():
        choices = {route.ports for route in plan.routes[switch] if len(route.ports) > 1}
        hint = "give it fewer different sets of equal-cost ports"
        take(switch, "routing.next_hops", len(choices) * tofino.ECMP_BUCKETS, plan.groups[0].name, hint)
    for group in plan.groups:
        for modes, edge in ((modes, edge) for tree in group.trees for modes in [tree.modes] for edge in tree.edges):
            for switch, peer in ((edge.parent, edge.child), (edge.child, edge.parent)):
                if switch in names:
                    entries = len(topology.ports_toward(switch, peer)) + 1 + 2 * (modes[switch] is Mode.AUGMENTED)
                    take(switch, "lookup.endpoints", entries, group.name, "put fewer groups on it, or use --mode host")
    return plan
