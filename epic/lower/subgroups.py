"""Turns meshes, servers and stripes into ordinary groups, with one NIC on each host, which the other passes plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from epic.ir.memory import Footprint
from epic.ir.plan import CollectivePlan, GroupPlan, Plan
from epic.ir.program import Collective, Group, Program
from epic.ir.servers import Composite, Subgroup, along_axis, nics_of
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.lower.choice import GroupChooser
from epic.lower.context import Context
from epic.lower.rings import order_rings
from epic.lower.stripes import (
    Binding,
    Rail,
    among_threads,
    are_alike,
    as_stripes,
    find_rails,
    part_of,
    through_reducers,
)
from epic.support.errors import SourceError

_WORTH_A_STRIPE = 1.05


def split_groups(plan: Plan, context: Context) -> tuple[Plan, Program]:
    """The plan has the groups and the collectives of the new program, with nothing decided."""
    program = context.program
    groups: list[Group] = []
    subgroups: dict[str, tuple[Subgroup, ...]] = {}
    group_spans = dict(program.group_spans)
    for declared in program.groups:
        for name, lines in _lines(declared, program.collectives):
            specs = [spec for spec in program.collectives if spec.group == name]
            found, wishes = _split(plan, context, replace(declared, name=name), lines, specs)
            if name == declared.name and found[0].is_ordinary:
                wishes = [replace(wishes[0], name=name)]
            else:
                subgroups[name] = found
            groups += wishes
            group_spans |= dict.fromkeys((each.name for each in wishes), program.group_spans[declared.name])

    collectives, composites, spans = [], [], dict(program.collective_spans)
    for number, spec in enumerate(program.collectives, start=1):
        parts = list(_parts(spec, subgroups[spec.group], program)) if spec.group in subgroups else [spec]
        if spec.group in subgroups:
            composites.append(Composite(spec, number))
        collectives += parts
        spans |= dict.fromkeys((part.name for part in parts), spans[spec.name])
    split = Program(program.fabric, tuple(groups), tuple(collectives), group_spans, spans)
    first = program.groups[0]
    return replace(
        _undecided(plan, split),
        subgroups=subgroups,
        composites=tuple(composites),
        job_hosts=() if groups and groups[0].name == first.name else first.rank_hosts,
    ), split


def _undecided(plan: Plan, program: Program) -> Plan:
    groups = (GroupPlan(each.name, each.hosts, each.first_psn, link_share=each.link_share) for each in program.groups)
    return replace(plan, groups=tuple(groups), collectives=tuple(map(CollectivePlan, program.collectives)))


def _lines(group: Group, collectives: Sequence[Collective]) -> Iterator[tuple[str, list[range]]]:
    """What `over` can name of a group, with the ranks of each subgroup. Of a mesh, only what is used."""
    used = dict.fromkeys(spec.group for spec in collectives)
    if not group.mesh:
        yield group.name, [range(group.ranks)]
        return
    axes = {f"{group.name}.{axis.name}": index for index, axis in enumerate(group.mesh)}
    for name in used:  # In the order of the collectives, which is that in which they get memory.
        if name == group.name:
            yield name, [range(group.ranks)]
        elif name in axes:
            yield name, along_axis([axis.size for axis in group.mesh], axes[name])


def _parts(spec: Collective, subgroups: Sequence[Subgroup], program: Program) -> Iterator[Collective]:
    is_paired = any(each.name == spec.overlaps and each.group == spec.group for each in program.collectives)
    for subgroup in subgroups:
        for stripe in subgroup.stripes:
            overlaps = stripe.part(spec.overlaps) if is_paired and subgroup.is_ordinary else ""
            yield replace(part_of(spec, subgroup, stripe), overlaps=overlaps)


def bind_ranks(topology: Topology, hosts: Sequence[str], ranks_per_host: int) -> list[Binding]:
    nics = (topology.nics[host] for host in hosts)
    return [
        [each[index] for index in nics_of(rank, ranks_per_host, len(each))]
        for each in nics
        for rank in range(ranks_per_host)
    ]


def _split(
    plan: Plan, context: Context, group: Group, lines: list[range], specs: list[Collective]
) -> tuple[tuple[Subgroup, ...], list[Group]]:
    """The subgroups run at once, so they share their NICs and the reducers."""
    bindings, hosts = bind_ranks(context.topology, group.hosts, group.ranks_per_host), group.rank_hosts
    found = [find_rails(context.topology, [bindings[rank] for rank in line]) for line in lines]
    sharing = Counter(nic for rails in found for rail in rails if len(rail.nics) > 1 for nic in rail.nics)
    subgroups, wishes, numbers = [], list[Group](), count()
    for index, (line, rails) in enumerate(zip(lines, found, strict=True)):
        name = f"{group.name}.{index}" if "." in group.name else group.name
        bare = Subgroup(name, tuple(line), tuple(hosts[rank] for rank in line), ())
        shared = [replace(rail, link_share=1 / max(1, *(sharing[nic] for nic in rail.nics))) for rail in rails]
        chosen = choose_rails(plan, context, group, bare, shared, specs, sum(map(len, found)))
        named = {f"{group.name}.{next(numbers)}": rail for rail in chosen}
        subgroups.append(replace(bare, stripes=as_stripes(named)))
        wishes += (wishes_for(group, name, rail) for name, rail in named.items())
    return tuple(subgroups), wishes


def wishes_for(group: Group, name: str, rail: Rail) -> Group:
    return replace(
        group, name=name, hosts=rail.nics, ranks_per_host=1, mesh=(), link_share=rail.link_share, reducer=rail.reducer
    )


def choose_rails(
    plan: Plan,
    context: Context,
    group: Group,
    subgroup: Subgroup,
    rails: list[Rail],
    specs: Sequence[Collective],
    users: int,
) -> list[Rail]:
    """Of the rails and the reducers, those that make the collectives faster on a fabric that is idle."""
    topology = context.topology.without_default_cpu()
    context = replace(context, topology=topology)
    seconds = partial(_seconds, plan, context, group, subgroup, specs=specs)
    if not are_alike(topology, rails):  # A management network, say, may only hold the others back.
        ranked = sorted(rails, key=lambda rail: seconds([rail]))
        rails = _fastest([ranked[:count] for count in range(1, len(ranked) + 1)], seconds, _WORTH_A_STRIPE)
    if rails and context.mode in (Mode.AUTO, Mode.TERMINATED):
        candidates = list(_with_reducers(topology, rails, users, with_ring=context.mode is Mode.AUTO))
        rails = _fastest([rails, *candidates], seconds, 1.0) if candidates else rails
    return [part for rail in rails for part in among_threads(topology, rail)]


def _with_reducers(topology: Topology, rails: list[Rail], users: int, *, with_ring: bool) -> Iterator[list[Rail]]:
    """With only the fastest reducers, and then with slower ones too."""
    rates = {each.name: topology.uplink(each.name).wire.rate for each in topology.fabric.reducers if each.memory}
    for least in sorted(set(rates.values()), reverse=True):
        names = [name for name, rate in rates.items() if rate >= least]
        yield [each for rail in rails for each in through_reducers(topology, rail, names, users, with_ring=with_ring)]


def _fastest(candidates: list[list[Rail]], seconds: Callable[[list[Rail]], float], gain: float) -> list[Rail]:
    """A later one must be faster by this factor. If none can run, it is the first."""
    best, least = candidates[0], seconds(candidates[0])
    for candidate in candidates[1:]:
        if (time := seconds(candidate)) * gain < least:
            best, least = candidate, time
    return best


def _seconds(
    plan: Plan, context: Context, group: Group, subgroup: Subgroup, rails: list[Rail], specs: Sequence[Collective]
) -> float:
    named = {f"{group.name}.{index}": rail for index, rail in enumerate(rails)}
    subgroup, slowest = replace(subgroup, stripes=as_stripes(named)), [0.0] * len(specs)
    span = next(iter(context.program.group_spans.values()))
    for stripe in subgroup.stripes if specs else ():
        wishes = wishes_for(group, stripe.group, named[stripe.group])
        parts = tuple(part_of(spec, subgroup, stripe) for spec in specs)
        program = Program(plan.fabric, (wishes,), parts, {wishes.name: span}, {part.name: span for part in parts})
        alone, idle = replace(context, program=program), dict.fromkeys(context.topology.devices, Footprint())
        try:
            trial = order_rings(_undecided(plan, program), alone)
            chooser = GroupChooser(trial, trial.groups[0], parts, wishes, alone, idle)
            seconds = [chooser.plan(part).predicted_seconds for part in parts]
        except SourceError:  # The passes that follow report it, with its place.
            return float("inf")
        slowest = list(map(max, slowest, seconds))
    return sum(slowest)
