"""Chooses a group's trees, among the switches and links that can serve it now."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from epic.control.manager.policies import Refused
from epic.control.manager.suspects import Suspects, Suspicion, trunks_of
from epic.control.manager.tenancy import Tenancy
from epic.control.manager.terms import Terms
from epic.ir.plan import GroupPlan, Plan, Tree
from epic.ir.program import Group
from epic.ir.topology import Topology
from epic.ir.types import Mode, Multipath
from epic.lower.dynamic import DynamicGroup, plan_group, plan_on_hosts
from epic.lower.source_ports import pin_beside
from epic.lower.stripes import Rail
from epic.lower.subgroups import wishes_for
from epic.support.phrases import some
from epic.targets.registry import target_of

_TREES_TRIED = 4


class Request(NamedTuple):
    rail: Rail
    tolerance: float | None
    owner: str
    takes_turns: bool
    reproducible: bool


class Planner:
    def __init__(
        self,
        base: Plan,
        topology: Topology,
        terms: Terms,
        tenancy: Tenancy,
        serving: Callable[[], Collection[str] | None],
    ) -> None:
        self._base, self._topology, self._terms, self._tenancy, self._serving = base, topology, terms, tenancy, serving
        self._laid_out = lru_cache(maxsize=64)(self._lay_out)
        self._unmanaged = frozenset(each.name for each in base.fabric.switches if not target_of(each).is_manageable)
        self.suspects = Suspects(topology)

    def absent(self) -> frozenset[str]:
        """The devices that could aggregate, but for their agents."""
        serving = self._serving()
        return frozenset(() if serving is None else self._topology.devices.keys() - serving) - self._unmanaged

    def wishes(self, rail: Rail) -> Group:
        terms, traffic = self._terms, self._terms.traffic
        multipath = Multipath.CELLS if traffic.paths > 1 else Multipath.PINNED
        group = Group(
            "", (), terms.payload, terms.window, 0, traffic.dscp, traffic.congestion, multipath, traffic.paths
        )
        return wishes_for(group, "ranks", rail)

    def on_hosts(self, rail: Rail, reason: str) -> DynamicGroup:
        return plan_on_hosts(self._base, self._topology, self.wishes(rail), reason)

    def choose(self, request: Request) -> DynamicGroup:
        """The best layout that the policy admits, going round the switches that refuse."""
        absent, mode = self.absent(), self._terms.mode
        switches = self._topology.switches
        ours = (name for name in absent if name in switches and target_of(switches[name]).runs_our_program)
        suspicion = self.suspects.suspicion(list(ours))

        def plan(avoid: frozenset[str], mode: Mode = mode) -> DynamicGroup:
            return self._plan(request, mode, avoid, suspicion)

        avoid = self._round_suspects(plan, self._unmanaged | absent, suspicion)
        best = plan(avoid)
        if not best.group.trees and absent and (wanted := absent.intersection(plan(self._unmanaged).group.modes)):
            return replace(best, reason=f"no agent is serving {some(sorted(wanted))}", is_refused=True)
        if request.takes_turns and best.group.trees:
            return plan(
                avoid, Mode.TRANSLATED
            )  # Only a translated switch has no connection state to lose between turns.
        if not best.group.trees and plan(frozenset()).group.trees:
            return replace(best, reason="its switches are of a kind that only routes under a manager", is_refused=True)
        planned, reason = best, best.reason
        for _ in range(_TREES_TRIED):
            if not planned.group.trees:
                break
            try:
                if request.reproducible:
                    _require_repeatable(planned.group)
                self._tenancy.place(planned.group, request.owner)
                return planned
            except Refused as refusal:
                avoid, reason = avoid | refusal.switches, reason or str(refusal)
                planned = plan(avoid)
        on_hosts = plan(self._unmanaged, Mode.HOST)
        return replace(on_hosts, reason=reason, is_refused=best.is_refused or bool(best.group.trees))

    def _round_suspects(
        self, plan: Callable[[frozenset[str]], DynamicGroup], avoid: frozenset[str], suspicion: Suspicion
    ) -> frozenset[str]:
        """More switches to avoid, if a tree on others is less suspect. Paths find their own way round."""
        weights: dict[frozenset[str], float] = {}
        while suspicion and len(weights) <= _TREES_TRIED and (group := plan(avoid).group).trees:
            ends = suspicion.keys() & trunks_of(self._topology, group)
            weights[avoid] = sum(suspicion[end] for end in ends)
            crossed = {switch for switch, _ in ends if switch in group.modes} - self._topology.racks(group.hosts).keys()
            if not crossed:
                break
            avoid |= crossed
        return min(weights, key=weights.__getitem__, default=avoid)

    def _plan(self, request: Request, mode: Mode, avoid: frozenset[str], suspicion: Suspicion) -> DynamicGroup:
        """Among equals, on the switches and links that other groups' trees use least."""
        hosts, fixed = request.rail.nics, (request.rail, request.tolerance, mode, avoid)
        is_in_one_rack = len(self._topology.racks(hosts)) == 1
        doubts = frozenset(() if is_in_one_rack and not request.rail.reducer else suspicion.items())
        if mode is Mode.HOST or is_in_one_rack:
            return self._laid_out(*fixed, frozenset(), doubts)
        planned = self._laid_out(*fixed, frozenset(self._tenancy.crowding.seen_from(hosts).items()), doubts)
        topology = self._topology.with_suspicion(suspicion)
        return replace(planned, group=pin_beside(self._base, topology, planned.group, self._tenancy.neighbours(hosts)))

    def _lay_out(
        self,
        rail: Rail,
        tolerance: float | None,
        mode: Mode,
        avoid: frozenset[str],
        crowding: frozenset[tuple[str, int]],
        suspicion: frozenset[tuple[tuple[str, int], float]],
    ) -> DynamicGroup:
        topology = self._topology.with_suspicion(dict(suspicion))
        return plan_group(self._base, topology, self.wishes(rail), mode, tolerance, avoid, Counter(dict(crowding)))


def _is_of_engines(tree: Tree) -> bool:
    """Only such a tree adds floats as they are, so that their order matters."""
    return all(node.mode is Mode.TERMINATED for node in tree.aggregators)


def _require_repeatable(group: GroupPlan) -> None:
    """The hosts stand in for failed switches by adding rank by rank, and several engines add rack by rack."""
    for tree in group.trees:
        if _is_of_engines(tree) and len(tree.aggregators) > 1:
            raise Refused(
                f"it is reproducible, and its hosts could not add as {some(tree.modes)} do", list(tree.modes)[1:]
            )


def arithmetic_of(group: GroupPlan) -> object:
    """With the rules, all that the bits of its results depend on."""
    trees = [(each.hosts if _is_of_engines(each) else set(each.hosts), each.payload) for each in group.trees]
    return trees, [(ring.hosts, ring.payload, ring.window) for ring in (group.everyone, group.leaders)]
