"""The groups of a fabric: planning them, and giving and taking their places in the switches."""

from __future__ import annotations

import logging
import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from epic.control.agents.service import AgentService
from epic.control.manager.crowding import Crowding
from epic.control.manager.policies import Policy, Refused, admit
from epic.control.manager.state import EPOCHS, GroupRecord, Holding, State
from epic.control.messages import Join, Share
from epic.emit.entries import tree_entries
from epic.ir import wire
from epic.ir.host import GroupConfig
from epic.ir.plan import GroupPlan, Plan, Traffic
from epic.ir.program import MAX_GROUPS, Group
from epic.ir.topology import Topology
from epic.ir.types import Mode, Multipath
from epic.ir.wire import GROUP_QPN_SHIFT
from epic.lower.configs import processor_configs
from epic.lower.dynamic import DynamicGroup, plan_group, plan_on_hosts
from epic.lower.nic_numbers import with_nic_numbers
from epic.lower.queue_pairs import number_group
from epic.lower.source_ports import pin_beside
from epic.support.errors import EpicError, InputError, ToolError
from epic.support.phrases import some
from epic.targets.registry import capacity_of, target_of

_TREES_TRIED = 4
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Terms:
    """What a manager offers every group."""

    policy: Policy = Policy.SPATIAL
    mode: Mode = Mode.AUTO
    tolerance: float | None = None
    payload: int | None = None
    window: int | None = None
    traffic: Traffic = field(default_factory=Traffic)


class _Request(NamedTuple):
    hosts: tuple[str, ...]
    tolerance: float | None


class Ledger:
    """Every change is saved before the switches hear of it, so a restart can always finish or undo it."""

    def __init__(
        self, base: Plan, terms: Terms, agents: AgentService, state: State, save: Callable[[State], None]
    ) -> None:
        self.base, self.terms, self.state, self.topology = base, terms, state, Topology(base.fabric)
        self._agents, self._save = agents, save
        self._has_strays = False
        self._laid_out = lru_cache(maxsize=64)(self._lay_out)
        self._unmanaged = frozenset(each.name for each in base.fabric.switches if not target_of(each).is_manageable)

    def save(self) -> None:
        self._save(self.state)

    def check(self, source: str) -> None:
        """Refuses a stored state that is well formed but does not fit the fabric, before any switch is touched."""
        for key, record in self.state.groups.items():
            try:
                self.config(record)
                if record.holding:
                    self._shares(record.holding)
            except (LookupError, ValueError) as error:
                raise InputError(f"{source} is damaged: group {key!a} does not fit the fabric at {error}") from None

    def reconcile(self) -> None:
        """Makes the switches hold what the state says, and nothing else."""
        wanted = {(share.switch, share.epoch): share for holding in self._holdings() for share in self._shares(holding)}
        for switch, epochs in self._agents.inventory(None).packets.items():
            for epoch in (epoch for epoch in epochs if (switch, epoch) not in wanted):
                self._agents.remove(Share(switch, epoch))
        for share in wanted.values():
            self._agents.install(share)

    def create(self, key: str, joins: dict[str, Join]) -> None:
        """`joins` is by host, in rank order."""
        record = self.state.groups[key] = self._draft(joins)
        try:
            if record.plan.trees and not record.takes_turns:
                self.hold(record)
            else:
                self.save()
        except Exception:
            del self.state.groups[key]
            self.save()
            raise
        place = some(record.plan.modes) or f"the hosts: {record.reason}"
        _log.info("group %a of %d ranks has formed, and runs on %s", key, len(joins), place)

    def succeed(self, old: GroupRecord, key: str, job: str, joins: dict[str, Join]) -> None:
        """Creates a group that may have the old one's place in the switches. One save does both, or nothing changes."""
        self.clear_strays()
        held, old.holding = old.holding, None
        try:
            record = self.state.groups[key] = replace(self._draft(joins), job=job)
            if record.plan.trees and not record.takes_turns:
                record.holding = self._place(record)
            self.save()
        except Exception:
            old.holding = held
            self.state.groups.pop(key, None)
            raise
        try:
            self._remove(held)
            self._install(record.holding)
        except Exception as error:
            # There is no way back. If the switches do not catch up in time, the new group falls back on its hosts.
            _log.warning("the switches could not be told of group %a: %s", key, error)
            self._has_strays = True

    def _draft(self, joins: dict[str, Join]) -> GroupRecord:
        hosts, members = tuple(joins), {join.member.rank: join.member.process for join in joins.values()}
        takes_turns = self.terms.policy is Policy.TEMPORAL and all(join.can_take_turns for join in joins.values())
        wants_switches = all(join.wants_switches for join in joins.values())
        first = joins[hosts[0]]
        request = _Request(hosts, self.terms.tolerance if first.tolerance is None else first.tolerance)
        planned = self._choose(request, takes_turns) if wants_switches else self._on_hosts(hosts, "it asked for none")
        try:
            group = self._number(planned.group)
        except Refused as refusal:
            planned = replace(self._on_hosts(hosts, str(refusal)), is_refused=True)
            group = self._number(planned.group)
        record = GroupRecord(group, planned.rules, members, planned.reason, takes_turns and bool(group.trees))
        record.attempt, record.has_fallen_back = first.attempt, planned.is_refused
        record.revision, record.tolerance = first.revision, first.tolerance
        record.queue_pairs = {host: join.queue_pairs for host, join in joins.items() if join.queue_pairs}
        return record

    def config(self, record: GroupRecord) -> GroupConfig:
        config = with_nic_numbers(self.base, record.plan, self.topology, record.queue_pairs).config
        config = replace(config, rule_count=len(record.rules), rules=record.rules)
        return config if record.revision > 1 else config.for_first_release()

    def destroy(self, key: str) -> None:
        _log.info("group %a ends", key)
        self.release(self.state.groups[key])
        del self.state.groups[key]
        self.save()

    def hold(self, record: GroupRecord, after: Sequence[GroupRecord] = ()) -> None:
        """Gives a group its place, unless that would leave none for those to be served first. May raise Refused."""
        self.clear_strays()
        record.holding = self._place(record, after)
        self.save()
        try:
            self._install(record.holding)
        except EpicError:
            record.holding, self._has_strays = None, True
            self.save()
            with suppress(EpicError):  # The first error is the one to report, and this is tried again later.
                self.clear_strays()
            raise

    def _place(self, record: GroupRecord, after: Sequence[GroupRecord] = ()) -> Holding:
        holders = [holding.group for holding in self._holdings()]
        for other in after:
            with suppress(Refused):  # No place need be kept for one that would not fit anyway.
                holders.append(admit(self.terms.policy, other.plan, holders, self.topology))
        placed = admit(self.terms.policy, record.plan, holders, self.topology)
        if record.queue_pairs:
            placed = with_nic_numbers(self.base, placed, self.topology, record.queue_pairs).group
        epoch = self.state.last_epoch = self.state.last_epoch % EPOCHS + 1
        switches = (switch for tree in placed.trees for switch in tree.modes)
        ids = {name: next(_free({each.tree_ids.get(name) for each in self._holdings()})) for name in switches}
        return Holding(replace(placed, trees=tuple(replace(tree, epoch=epoch) for tree in placed.trees)), ids)

    def clear_strays(self) -> None:
        """Removes what a failed installation may have left. No place is given out until this has worked."""
        if self._has_strays:
            self.reconcile()
            self._has_strays = False

    def release(self, record: GroupRecord) -> None:
        """The switches forget it first, so that its place is never given out while it is still in use."""
        self._remove(record.holding)
        record.holding = None

    def _install(self, holding: Holding | None) -> None:
        for share in self._shares(holding) if holding else ():
            self._agents.install(share)

    def _remove(self, holding: Holding | None) -> None:
        if holding:
            for switch in holding.tree_ids:
                self._agents.remove(Share(switch, holding.epoch))

    def _holdings(self) -> list[Holding]:
        return [record.holding for record in self.state.groups.values() if record.holding]

    def _shares(self, holding: Holding) -> list[Share]:
        processors = processor_configs(replace(self.base, groups=(holding.group,)), self.topology)
        entries = tree_entries(self.base, self.topology, holding.group, holding.tree_ids)
        return [Share(switch, holding.epoch, each, processors.get(switch)) for switch, each in entries.items()]

    def _wishes(self, hosts: tuple[str, ...]) -> Group:
        terms, traffic = self.terms, self.terms.traffic
        multipath = Multipath.CELLS if traffic.paths > 1 else Multipath.PINNED
        return Group(
            "ranks", hosts, terms.payload, terms.window, 0, traffic.dscp, traffic.congestion, multipath, traffic.paths
        )

    def _on_hosts(self, hosts: tuple[str, ...], reason: str) -> DynamicGroup:
        return plan_on_hosts(self.base, self.topology, self._wishes(hosts), reason)

    def _lay_out(
        self, request: _Request, mode: Mode, avoid: frozenset[str], crowding: frozenset[tuple[str, int]]
    ) -> DynamicGroup:
        wishes = self._wishes(request.hosts)
        return plan_group(self.base, self.topology, wishes, mode, request.tolerance, avoid, Counter(dict(crowding)))

    def _plan(self, request: _Request, mode: Mode, avoid: frozenset[str]) -> DynamicGroup:
        """Among equals, on the switches and links that other groups' trees use least."""
        racks = set(map(self.topology.home, request.hosts))
        if mode is Mode.HOST or len(racks) == 1:
            return self._laid_out(request, mode, avoid, frozenset())
        records = (record for record in self.state.groups.values() if record.holding or record.takes_turns)
        running = [tree for record in records for tree in record.plan.trees]
        crowding = Crowding(self.topology, running).seen_from(request.hosts)
        planned = self._laid_out(request, mode, avoid, frozenset(crowding.items()))
        nearby = [tree for tree in running if not racks.isdisjoint(map(self.topology.home, tree.hosts))]
        return replace(planned, group=pin_beside(self.base, self.topology, planned.group, nearby))

    def _choose(self, request: _Request, takes_turns: bool) -> DynamicGroup:
        """The best layout that the policy admits, going round the switches that refuse."""
        best = self._plan(request, self.terms.mode, self._unmanaged)
        if takes_turns and best.group.trees:
            # Only a translated switch has no connection state to lose between turns.
            return self._plan(request, Mode.TRANSLATED, self._unmanaged)
        if not best.group.trees and self._plan(request, self.terms.mode, frozenset()).group.trees:
            return replace(best, reason="its switches are of a kind that only routes under a manager", is_refused=True)
        planned, avoid, reason = best, self._unmanaged, best.reason
        for _ in range(_TREES_TRIED):
            if not planned.group.trees:
                break
            try:
                admit(self.terms.policy, planned.group, [holding.group for holding in self._holdings()], self.topology)
                return planned
            except Refused as refusal:
                avoid, reason = avoid | refusal.switches, reason or str(refusal)
                planned = self._plan(request, self.terms.mode, avoid)
        on_hosts = self._plan(request, Mode.HOST, self._unmanaged)
        return replace(on_hosts, reason=reason, is_refused=best.is_refused or bool(best.group.trees))

    def _number(self, group: GroupPlan) -> GroupPlan:
        others = [record.plan for record in self.state.groups.values()]
        taken = {other.side_qpn >> GROUP_QPN_SHIFT for other in others if set(other.hosts).intersection(group.hosts)}
        # Numbers go round, and PSNs start anywhere, so that a packet of a group that has just ended fits no new one.
        numbers = ((self.state.last_number + step) % MAX_GROUPS + 1 for step in range(MAX_GROUPS))
        self.state.last_number = next((number for number in numbers if number not in taken), 0)
        if not self.state.last_number:
            raise ToolError(f"these hosts are already in {MAX_GROUPS} groups")
        ends = [
            end
            for edge in (edge for other in others for tree in other.trees for edge in tree.edges)
            for end in ((edge.child, edge.child_qpn), (edge.parent, edge.parent_qpn))
        ]
        switches = (switch for tree in group.trees for switch in tree.modes)
        used = {name: {qpn ^ wire.SWITCH_QPN_BIT for node, qpn in ends if node == name} for name in switches}

        def next_edge(switch: str) -> int:
            """These go round too. A rank that has outlived its group still sends to its old connection."""
            most, last = capacity_of(self.topology.switches[switch]).edges, self.state.last_edges.get(switch, 0)
            edges = ((last + step) % most + 1 for step in range(most))
            if not (edge := next((each for each in edges if each not in used[switch]), 0)):
                raise Refused(f"{switch} has no more connections", [switch])
            used[switch].add(edge)
            self.state.last_edges[switch] = edge
            return edge

        return replace(
            number_group(group, self.state.last_number, next_edge), first_psn=secrets.randbelow(wire.PSN_MODULUS)
        )


def _free(taken: set[int | None]) -> Iterator[int]:
    return (number for number in count(1) if number not in taken)
