"""Chooses for every group of a plan, while the switches' memory is used up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from epic.ir import memory
from epic.ir.memory import Footprint
from epic.ir.plan import CollectivePlan, GroupPlan, Plan
from epic.ir.program import Collective, Group
from epic.ir.topology import Topology
from epic.lower.choice import GroupChooser
from epic.lower.context import Context


def choose_algorithms(plan: Plan, context: Context) -> Plan:
    """Groups get memory in the order of the spec. Those that run at once share it evenly."""
    used = dict.fromkeys(context.topology.devices, Footprint())
    specs: dict[str, list[Collective]] = {group.name: [] for group in plan.groups}
    for each in plan.collectives:
        specs[each.spec.group].append(each.spec)
    groups, collectives = [], dict[str, CollectivePlan]()
    # A mesh has hundreds of groups that are alike. Once one stays on its hosts, the others need not be searched.
    on_hosts: dict[Hashable, list[CollectivePlan]] = {}
    for group, wishes, claimants in zip(plan.groups, context.program.groups, _claimants(plan, context), strict=True):
        own = specs[group.name]
        likeness = _likeness(context.topology, wishes, own)
        if likeness in on_hosts:
            planned = [replace(each, spec=spec) for each, spec in zip(on_hosts[likeness], own, strict=True)]
        else:
            group, planned = _choose(plan, group, own, wishes, replace(context, claimants=claimants), used)
        if claimants and not group.trees:
            on_hosts[likeness] = planned
        groups.append(group)
        collectives |= {each.spec.name: each for each in planned}
        for tree in group.trees:
            used |= {switch: used[switch].plus(need) for switch, need in memory.footprints(tree).items()}
    return replace(
        plan, groups=tuple(groups), collectives=tuple(collectives[each.spec.name] for each in plan.collectives)
    )


def _choose(
    plan: Plan, group: GroupPlan, specs: list[Collective], wishes: Group, context: Context, used: dict[str, Footprint]
) -> tuple[GroupPlan, list[CollectivePlan]]:
    chooser = GroupChooser(plan, group, specs, wishes, context, used)
    planned = [chooser.plan(spec) for spec in specs]
    if any(footprint.trees for footprint in used.values()) and not all(map(chooser.is_in_switches, planned)):
        alone = GroupChooser(plan, group, specs, wishes, context, dict.fromkeys(used, Footprint()))
        planned = [chooser.with_lost_chance(each, alone) for each in planned]
    return replace(group, trees=chooser.layout.trees, leaders=chooser.layout.leaders), planned


def _likeness(topology: Topology, wishes: Group, specs: Sequence[Collective]) -> Hashable:
    """Equal for the stripes of one mesh that have the same links to the same switches."""
    links = tuple((port.peer, port.wire) for port in map(topology.uplink, wishes.hosts))
    cpus = frozenset((topology.cpu(host), topology.stated_cpu(host)) for host in wishes.hosts)
    calls = tuple(
        (spec.name.partition(".")[0], spec.dtype, spec.length, spec.root, bool(spec.overlaps)) for spec in specs
    )
    return wishes.name.rpartition(".")[0] or wishes.name, links, cpus, calls, wishes.link_share, wishes.reducer


def _claimants(plan: Plan, context: Context) -> list[dict[str, int]]:
    """For each group. Only the switches next to its hosts are sure to be wanted."""
    homes = {group.name: set(map(context.topology.home, group.hosts)) for group in plan.groups}
    found = {}
    for subgroups in plan.subgroups.values():
        waiting: Counter[str] = Counter()
        for name in reversed([stripe.group for each in subgroups for stripe in each.stripes]):
            waiting.update(homes[name])
            found[name] = {home: waiting[home] for home in homes[name]}
    return [found.get(group.name, {}) for group in plan.groups]
