"""Finds the entries that a Tofino's tables cannot hold. Trees and edges are counted with its memory instead."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.targets.interface import Misfit
from epic.targets.tofino.chips import ECMP_BUCKETS, TABLE_SIZES


def overflows(plan: Plan, topology: Topology, switches: Collection[str]) -> Iterator[tuple[str, Misfit]]:
    def too_many(switch: str, table: str, hint: str) -> Misfit:
        return Misfit(f"'{switch}' needs more than the {TABLE_SIZES[table]} entries of its table '{table}'", hint)

    for switch in sorted(switches):
        choices = {route.ports for route in plan.routes[switch] if len(route.ports) > 1}
        if plan.groups and len(choices) * ECMP_BUCKETS > TABLE_SIZES["routing.next_hops"]:
            hint = "give it fewer different sets of equal-cost ports"
            yield plan.groups[0].name, too_many(switch, "routing.next_hops", hint)
    endpoints: Counter[str] = Counter()
    for group, tree in ((each, tree) for each in plan.groups for tree in each.trees):
        modes = tree.modes
        for node in (each for each in tree.aggregators if each.pipe_children):
            endpoints[node.switch] += 2 * (len(node.pipe_children) - 1)  # For each pipe that hands over.
        ends = (end for edge in tree.edges for end in ((edge.parent, edge.child), (edge.child, edge.parent)))
        for switch, peer in (end for end in ends if end[0] in switches):
            # One for each port toward the peer, one for steered packets, and two for the packet generator.
            endpoints[switch] += len(topology.ports_toward(switch, peer)) + (
                3 if modes[switch] is Mode.AUGMENTED else 1
            )
            if endpoints[switch] > TABLE_SIZES["lookup.endpoints"]:
                yield group.name, too_many(switch, "lookup.endpoints", "put fewer groups on it, or use --mode host")
