"""The table entries of every switch, as its target writes them."""

from __future__ import annotations

from collections import Counter

from epic.ir.entries import SwitchEntries, format_mac
from epic.ir.marking import Marking
from epic.ir.plan import GroupPlan, Plan
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.targets.interface import tree_nodes
from epic.targets.registry import target_of


def switch_entries(plan: Plan) -> dict[str, SwitchEntries]:
    topology = Topology(plan.fabric)
    macs = {node: format_mac(plan.mac(node)) for node in topology.ports}
    entries = {
        each.name: target_of(each).base_entries(plan, topology, each.name, macs) for each in plan.fabric.switches
    }
    if not plan.has_early_programs:
        for each in plan.fabric.switches:
            entries[each.name].tables.extend(target_of(each).marking_entries(topology, each.name, Marking()))
    return _with_trees(plan, topology, entries)


def include_entries(plan: Plan) -> dict[str, SwitchEntries]:
    """Those of the aggregation alone, for each switch that has it as an include file."""
    entries = {}
    for switch in plan.fabric.switches:
        if (tables := target_of(switch).include_entries(switch)) is not None:
            entries[switch.name] = SwitchEntries(tables=tables)
    return _with_trees(plan, Topology(plan.fabric), entries) if entries else {}


def _with_trees(plan: Plan, topology: Topology, entries: dict[str, SwitchEntries]) -> dict[str, SwitchEntries]:
    tree_ids: Counter[str] = Counter()
    for group in plan.groups:
        tree_ids.update(
            node.switch for tree in group.trees for node in tree.aggregators if node.mode is not Mode.TERMINATED
        )
        for switch, added in tree_entries(plan, topology, group, tree_ids).items():
            if switch in entries:  # A reducer has none, and not every switch has an include file.
                entries[switch].tables.extend(added.tables)
                entries[switch].multicast.extend(added.multicast)
    return entries


def tree_entries(
    plan: Plan, topology: Topology, group: GroupPlan, tree_ids: dict[str, int]
) -> dict[str, SwitchEntries]:
    """What one group adds to each of its switches, under the tree id that it has there."""
    entries = {}
    for node in (node for tree in group.trees for node in tree_nodes(tree)):
        if node.aggregator.mode is Mode.TERMINATED:
            entries[node.switch] = SwitchEntries()
        else:
            target = target_of(topology.switches[node.switch])
            entries[node.switch] = target.tree_entries(plan, topology, group, node, tree_ids[node.switch])
    return entries
