"""Finds the entries that a Tofino's tables cannot hold."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.targets.interface import Misfit, TreeNode, tree_nodes
from epic.targets.tofino.chips import ECMP_BUCKETS, Chip


def overflows(chip: Chip, plan: Plan, topology: Topology, switches: Collection[str]) -> Iterator[tuple[str, Misfit]]:
    """The groups take their entries in order. Each that finds a table full is named, once for each such table."""
    sizes = chip.table_sizes

    def too_many(switch: str, table: str, hint: str) -> Misfit:
        return Misfit(f"'{switch}' needs more than the {sizes[table]} entries of its table '{table}'", hint)

    for switch in sorted(switches):
        choices = {route.ports for route in plan.routes[switch] if len(route.ports) > 1}
        if plan.groups and len(choices) * ECMP_BUCKETS > sizes["routing.next_hops"]:
            hint = "give it fewer different sets of equal-cost ports"
            yield plan.groups[0].name, too_many(switch, "routing.next_hops", hint)
    used: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for group, tree in ((each, tree) for each in plan.groups for tree in each.trees):
        for node in (each for each in tree_nodes(tree) if each.switch in switches):
            for table, count in entry_counts(topology, node).items():
                used[node.switch][table] += count
                if used[node.switch][table] > sizes[table]:
                    yield group.name, too_many(node.switch, table, "put fewer groups on it, or use --mode host")


def entry_counts(topology: Topology, node: TreeNode) -> dict[str, int]:
    """What `TofinoWriter.tree` adds to each table, without the work of making the entries."""
    peers = [edge.child for edge in node.children] + ([node.up.parent] if node.up else [])
    links = sum(len(topology.ports_toward(node.switch, peer)) for peer in peers)
    edges, hand_overs = len(peers), max(len(node.aggregator.pipe_children) - 1, 0)
    counts = {
        # An edge has one more for steered packets, and two for any packet generator.
        "lookup.endpoints": links + edges * (3 if node.is_augmented else 1) + 2 * hand_overs,
        "find_tree.trees": (1 + hand_overs) * topology.switches[node.switch].pipes,
        "recirculate.laps": (8 if node.is_augmented else 6) + 5 * hand_overs,
        "send.ports": edges,
        "translation.edges": edges,
    }
    if node.is_augmented:
        counts["open_connection.connections"] = counts["augmented_egress.departures"] = edges
        counts["augmented_out.answers"] = 3 * edges
    return counts
