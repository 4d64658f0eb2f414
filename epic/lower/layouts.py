"""The ways in which a group could use the switches. A group gets one, and each collective then takes or leaves it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from epic.ir.memory import Footprint
from epic.ir.plan import Plan, Ring, Tree
from epic.ir.program import Group
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.lower.context import Context
from epic.lower.rings import order_ring
from epic.lower.sizing import Infeasible, fit_tree
from epic.lower.trees import rack_trees, reducer_tree, spanning_trees
from epic.targets.registry import BUILT_IN, capacity_of, find_target, target_of

# Each switch runs in the first of these modes that it has. Translated comes first: it wins ties, needing no processor.
_MIXES = (
    (Mode.TRANSLATED,),
    (Mode.TRANSLATED, Mode.TERMINATED),
    (Mode.AUGMENTED, Mode.TERMINATED),
    (Mode.AUGMENTED,),
    (Mode.TERMINATED,),
)


@dataclass(frozen=True)
class Layout:
    trees: tuple[Tree, ...] = ()
    leaders: Ring = field(default_factory=Ring)

    @property
    def name(self) -> str:
        modes = " and ".join(sorted({mode for tree in self.trees for mode in tree.modes.values()}))
        if self.leaders.paths:
            return f"{modes} racks"
        switches = len(self.trees[0].aggregators)
        others = f" and {switches - 1} more" if switches > 1 else ""
        return f"{modes} tree on {self.trees[0].root}{others}"


def candidate_layouts(
    plan: Plan, group: Group, context: Context, used: Mapping[str, Footprint]
) -> tuple[list[Layout], dict[str, Infeasible]]:
    """Those that fit, and by name why others do not."""
    layouts: list[Layout] = []
    refusals: dict[str, Infeasible] = {}
    for layout in dict.fromkeys(_shapes(plan, group, context, used, refusals)):
        try:
            exchanges = context.offers_exchanges and not layout.leaders.paths
            trees = tuple(
                fit_tree(tree, group, context.topology, used, exchanges, context.claimants) for tree in layout.trees
            )
            layouts.append(Layout(trees, layout.leaders))
        except Infeasible as refusal:
            refusals[layout.name] = refusal
    return layouts, refusals


def _shapes(
    plan: Plan, group: Group, context: Context, used: Mapping[str, Footprint], refusals: dict[str, Infeasible]
) -> Iterator[Layout]:
    topology, forced = context.topology, context.mode is not Mode.AUTO
    if group.reducer:
        yield Layout((reducer_tree(topology, group.hosts, group.reducer),))
        return
    trees_on = Counter({switch: footprint.trees for switch, footprint in used.items()}) + context.crowding
    tried, rings = [], {}
    for mix in ((context.mode,),) if forced else _MIXES:
        offered = _modes(topology, group, mix)
        if not offered and len(mix) == 1:
            kinds = " or ".join(kind for kind in BUILT_IN if mix[0] in find_target(kind).capabilities.modes)
            reason = f"no switch that '{group.name}' reaches has {mix[0]} mode"
            refusals[f"{mix[0]} tree"] = Infeasible(reason, f"use {kinds} switches with memory, or --mode auto")
        for modes in _subsets(topology, offered, used):
            if modes and modes not in tried:
                tried.append(modes)
                yield from (Layout((tree,)) for tree in spanning_trees(topology, group.hosts, modes, trees_on))
                racks = [] if forced else rack_trees(topology, group.hosts, modes)
                led = {host for tree in racks for host in tree.hosts[1:]}
                leaders = tuple(host for host in group.hosts if host not in led)
                if racks and len(leaders) > 1:
                    if leaders not in rings:
                        rings[leaders] = order_ring(plan, topology, leaders)
                    yield Layout(tuple(racks), rings[leaders])


def _modes(topology: Topology, group: Group, mix: tuple[Mode, ...]) -> dict[str, Mode]:
    modes = {}
    for name in topology.distances(topology.home(group.hosts[0])):
        switch = topology.switches[name]
        offered = [mode for mode in mix if mode in target_of(switch).capabilities.modes]
        if offered and all(capacity_of(switch)):
            modes[name] = offered[0]
    return modes


def _subsets(topology: Topology, modes: dict[str, Mode], used: Mapping[str, Footprint]) -> Iterator[dict[str, Mode]]:
    """All the switches; and all but those that would hold the others back, by their payload or their memory."""
    yield modes
    payloads = {name: target_of(topology.switches[name]).capabilities.largest_payload for name in modes}
    room = {name: capacity_of(topology.switches[name]).words - used[name].words for name in modes}
    largest, roomiest = max(payloads.values(), default=0), max(room.values(), default=0)
    yield {name: mode for name, mode in modes.items() if payloads[name] == largest}
    yield {name: mode for name, mode in modes.items() if 8 * room[name] >= roomiest}
