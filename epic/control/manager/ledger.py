"""The groups of a fabric: forming them, and giving and taking their places in the switches."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from epic.control.agents.service import AgentService
from epic.control.manager.places import Places
from epic.control.manager.planner import Planner, Request, arithmetic_of
from epic.control.manager.policies import Policy, Refused
from epic.control.manager.state import EPOCHS, GroupRecord, Holding, State, Striping
from epic.control.manager.striping import arrange, striped_config
from epic.control.manager.tenancy import Tenancy
from epic.control.manager.terms import Terms as Terms
from epic.control.messages import Join, PairsWanted, Share, job_of
from epic.emit.entries import tree_entries
from epic.ir.host import GroupConfig
from epic.ir.plan import GroupPlan, Plan
from epic.ir.topology import Topology
from epic.lower.configs import processor_configs
from epic.lower.nic_numbers import with_nic_numbers
from epic.lower.stripes import Rail
from epic.support.errors import EpicError, InputError
from epic.support.phrases import some

_log = logging.getLogger(__name__)


class Ledger:
    """Every change is saved before the switches hear of it, so a restart can always finish or undo it."""

    def __init__(
        self,
        base: Plan,
        hosts: Sequence[str],
        terms: Terms,
        agents: AgentService,
        state: State,
        save: Callable[[State, Collection[str]], None],
    ) -> None:
        self.base, self.terms, self.state, self.topology = base, terms, state, Topology(base.fabric)
        self._agents, self._save, self.places = agents, save, Places(self.topology, hosts, base.addresses)
        self._has_strays, self._unsaved = False, dict[str, None]()
        self._tenancy = Tenancy(base, self.topology, terms, state)
        self.planner = Planner(base, self.topology, terms, self._tenancy, agents.serving)
        self._migrated = {key: record for key, record in state.groups.items() if record.job}
        self.releases = 0
        """How often something has come free."""

    def save(self, *changed: GroupRecord) -> None:
        self._unsaved |= dict.fromkeys(record.key for record in changed)
        self._save(self.state, self._unsaved)
        self._unsaved = {}

    def take_up(self, source: str) -> None:
        """Refuses a stored state that is well formed but does not fit the fabric, before any switch is touched."""
        for key, record in self.state.groups.items():
            try:
                self.config(record)
                self._tenancy.add(record)
                if record.holding:
                    self._shares(record.holding)
                    self._tenancy.hold(record, record.holding)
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

    def pairs_wanted(self, joins: dict[str, Join]) -> dict[int, PairsWanted]:
        """By rank, what those that would use verbs must make before the group can form."""
        if not any(join.roce_addresses and not join.queue_pairs for join in joins.values()):
            return {}
        rail = self._arrange(joins)
        if isinstance(rail, Striping):  # Its stripes are asked in their turn.
            return {}
        return {
            join.member.rank: PairsWanted(address, self.terms.traffic.paths)
            for nic, join in zip(rail.nics, joins.values(), strict=True)
            if (address := self.base.addresses[nic]) in join.roce_addresses and not join.queue_pairs
        }

    def create(self, key: str, joins: dict[str, Join]) -> None:
        """`joins` is by place, in rank order."""
        record = self._draft(key, joins)
        self._enter(record)
        try:
            self._begin(record)
        except Exception:
            self.forget(key)
            self.save()
            raise
        place = some(record.plan.modes) or f"the hosts: {record.reason}"
        _log.info("group %a of %d ranks has formed, and runs on %s", key, len(joins), place)

    def restore(self, old: GroupRecord, pairs: Mapping[int, dict[int, int]]) -> bool:
        """Gives a group that runs on its hosts a new generation, if there is a tree for it. `pairs` is by rank."""
        hosts = old.plan.hosts
        rail = Rail(hosts, tuple(range(len(hosts))), 1.0, old.plan.link_share, old.reducer)
        planned = self.planner.choose(self._request(rail, old))
        is_alike = (planned.rules, arithmetic_of(planned.group)) == (old.rules, arithmetic_of(old.plan))
        if not planned.group.trees or (old.reproducible and not is_alike):
            return False
        try:
            plan = self._tenancy.number(planned.group)
        except Refused:
            return False
        record = replace(old, plan=plan, rules=planned.rules, rule_set="", reason="", has_fallen_back=False)
        record.generation, record.former_qpn = old.generation + 1, old.plan.side_qpn
        record.takes_turns = self.terms.policy is Policy.TEMPORAL and old.can_take_turns
        record.queue_pairs = {hosts[rank]: numbers for rank, numbers in pairs.items() if numbers}
        self._enter(record)
        try:
            self._begin(record)
        except Exception:
            self._enter(old)
            self.save()
            raise
        _log.info("group %a goes back onto %s", record.key, some(plan.modes))
        return True

    def succeed(self, old: GroupRecord, key: str, job: str, joins: dict[str, Join]) -> None:
        """Creates a group that may have the old one's place in the switches. One save does both, or nothing changes."""
        self.clear_strays()
        held = old.holding
        self._set_holding(old, None)
        try:
            record = replace(self._draft(key, joins), job=job)
            self._enter(record)
            if record.plan.trees and not record.takes_turns:
                self._set_holding(record, self._place(record))
            self.save(old)
        except Exception:
            self.forget(key)
            self._set_holding(old, held)
            raise
        try:
            self._remove(held)
            self._install(record.holding)
        except Exception as error:
            # There is no way back. If the switches do not catch up in time, the new group falls back on its hosts.
            _log.warning("the switches could not be told of group %a: %s", key, error)
            self._has_strays = True

    def namesakes(self, key: str) -> dict[str, GroupRecord]:
        """The group with this key, and what migrations have made of it."""
        found = {key: self.state.groups[key]} if key in self.state.groups else {}
        return found | {name: record for name, record in self._migrated.items() if record.job == key}

    def forget(self, key: str) -> None:
        """Tells no switch, and leaves it to the next save."""
        if record := self.state.groups.pop(key, None):
            self._leave(record)

    def _enter(self, record: GroupRecord) -> None:
        if earlier := self.state.groups.get(record.key):
            self._leave(earlier)
        self.state.groups[record.key], self._unsaved[record.key] = record, None
        self._tenancy.add(record)
        if record.job:
            self._migrated[record.key] = record

    def _leave(self, record: GroupRecord) -> None:
        self._migrated.pop(record.key, None)
        self._set_holding(record, None)
        self._tenancy.remove(record)
        self.releases += 1

    def _begin(self, record: GroupRecord) -> None:
        self.config(record)  # It checks the numbers that NICs chose.
        if record.plan.trees and not record.takes_turns:
            self.hold(record)
        else:
            self.save()

    def _arrange(self, joins: dict[str, Join]) -> Rail | Striping:
        wishes = self.planner.wishes(Rail(tuple(joins), (), 1.0))
        return arrange(self.base, self.topology, self.places, joins, wishes, self.terms.mode)

    def _request(self, rail: Rail, record: GroupRecord) -> Request:
        tolerance = self.terms.tolerance if record.tolerance is None else record.tolerance
        takes_turns = self.terms.policy is Policy.TEMPORAL and record.can_take_turns
        return Request(rail, tolerance, record.owner, takes_turns, record.reproducible)

    def _draft(self, key: str, joins: dict[str, Join]) -> GroupRecord:
        first, rail = next(iter(joins.values())), self._arrange(joins)
        inherited: dict[str, Any] = {"attempt": first.attempt, "revision": first.revision, "tolerance": first.tolerance}
        members = {join.member.rank: join.member.process for join in joins.values()}
        record = GroupRecord(GroupPlan("ranks", tuple(joins)), (), members, key=key, **inherited)
        record.owner, record.reproducible = first.owner or job_of(key), first.reproducible
        if isinstance(rail, Striping):
            record.reason = "its stripes are groups of their own" if rail.stripes else "it is inside one server"
            record.striping = rail
            return record
        record.can_take_turns, record.reducer = all(join.can_take_turns for join in joins.values()), rail.reducer
        request = self._request(rail, record)
        wants_switches = all(join.wants_switches for join in joins.values())
        planned = self.planner.choose(request) if wants_switches else self.planner.on_hosts(rail, "it asked for none")
        try:
            record.plan = self._tenancy.number(planned.group)
        except Refused as refusal:
            planned = replace(self.planner.on_hosts(rail, str(refusal)), is_refused=True)
            record.plan = self._tenancy.number(planned.group)
        record.rules, record.reason, record.has_fallen_back = planned.rules, planned.reason, planned.is_refused
        record.takes_turns = request.takes_turns and bool(record.plan.trees)
        numbered = zip(rail.nics, joins.values(), strict=True)
        record.queue_pairs = {nic: join.queue_pairs for nic, join in numbered if join.queue_pairs}
        return record

    def hosts(self, record: GroupRecord) -> tuple[str, ...]:
        return tuple(map(self.places.host, record.plan.hosts))

    def config(self, record: GroupRecord) -> GroupConfig:
        if record.striping:
            return striped_config(record.striping, self.hosts(record))
        config = with_nic_numbers(self.base, record.plan, self.topology, record.queue_pairs).config
        config = replace(config, rule_count=len(record.rules), rules=record.rules)
        return config if record.revision > 1 else config.for_first_release()

    def destroy(self, key: str) -> None:
        _log.info("group %a ends", key)
        self.release(self.state.groups[key])
        self.forget(key)
        self.save()

    def hold(self, record: GroupRecord, after: Sequence[GroupRecord] = ()) -> None:
        """Gives a group its place, unless that would leave none for those to be served first. May raise Refused."""
        self.clear_strays()
        self._set_holding(record, self._place(record, after))
        try:
            self.save()
            self._install(record.holding)
        except (EpicError, OSError):
            self._set_holding(record, None)
            self._has_strays = True
            self.save()
            with suppress(EpicError):  # The first error is the one to report, and this is tried again later.
                self.clear_strays()
            raise

    def _place(self, record: GroupRecord, after: Sequence[GroupRecord] = ()) -> Holding:
        placed = self._tenancy.place(record.plan, record.owner, [other.plan for other in after])
        if record.queue_pairs:
            placed = with_nic_numbers(self.base, placed, self.topology, record.queue_pairs).group
        epoch = self.state.last_epoch = self.state.last_epoch % EPOCHS + 1
        ids = {switch: self._tenancy.free_tree_id(switch) for switch in placed.modes}
        return Holding(replace(placed, trees=tuple(replace(tree, epoch=epoch) for tree in placed.trees)), ids)

    def clear_strays(self) -> None:
        """Removes what a failed installation may have left. No place is given out until this has worked."""
        if self._has_strays:
            self.reconcile()
            self._has_strays = False

    def release(self, record: GroupRecord) -> None:
        """The switches forget it first, so that its place is never given out while it is still in use."""
        self._remove(record.holding)
        self._set_holding(record, None)

    def _set_holding(self, record: GroupRecord, holding: Holding | None) -> None:
        if record.holding:
            self._tenancy.release(record, record.holding)
            self.releases += 1
        record.holding, self._unsaved[record.key] = holding, None
        if holding:
            self._tenancy.hold(record, holding)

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
