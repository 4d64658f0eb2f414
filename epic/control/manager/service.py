"""The manager's service: ranks gather into groups, take turns, migrate, renew their leases and leave."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from epic.control.agents.service import AgentService, fingerprint
from epic.control.manager.accounts import Account, Accounts
from epic.control.manager.gathering import POLL_SECONDS, Gathering
from epic.control.manager.journal import StateFile
from epic.control.manager.ledger import Ledger, Terms
from epic.control.manager.migrations import Migrations
from epic.control.manager.policies import Policy, Refused
from epic.control.manager.returns import Returns
from epic.control.manager.runs import Runs
from epic.control.manager.state import GroupRecord, State, TurnRecord
from epic.control.messages import (
    SERVICE,
    SWITCHES_FAILED,
    Fallback,
    GroupStatus,
    JobDiagnosis,
    Join,
    MemberId,
    Offer,
    Progress,
    Proposal,
    Receipt,
    RecordsPart,
    Report,
    Setback,
    Standby,
    Status,
    SwitchStatus,
    Turn,
    Usage,
    Welcome,
    job_of,
)
from epic.control.rpc import Security, serve
from epic.control.telemetry.inbox import Inbox, Sender
from epic.ir import memory
from epic.ir.plan import GroupPlan, Plan
from epic.ir.types import Mode
from epic.ir.wire import MAX_RANKS
from epic.support.complaints import Complaint
from epic.support.errors import EpicError, InputError
from epic.support.phrases import some

DEFAULT_LEASE_SECONDS = 30.0
_GATHERING_KEPT_SECONDS = 600
"""So that a rank which comes late hears that the others were there."""
_FALLBACKS_KEPT = 1000
_HUNGER_SECONDS = 2.0
_MAX_KEY_LENGTH = 256
_log = logging.getLogger(__name__)


class Manager:
    poll_seconds = POLL_SECONDS
    """How long it holds a request that has to wait."""

    def __init__(
        self,
        base: Plan,
        hosts: Sequence[str],
        terms: Terms,
        agents: AgentService,
        state_path: Path | None = None,
        lease_seconds: float = DEFAULT_LEASE_SECONDS,
        inbox: Inbox | None = None,
    ) -> None:
        """`hosts` are for the ranks that name none, by their place in their job. It has a host once for each rank."""
        if terms.policy is Policy.TEMPORAL and terms.mode in (Mode.AUGMENTED, Mode.TERMINATED):
            raise InputError(f"the temporal policy needs translated mode, not {terms.mode}")
        self._agents, self._lease, self._inbox = agents, lease_seconds, inbox
        self.diagnoses: list[JobDiagnosis] = []
        """Whoever reads the inbox sets them."""
        self._fabric = agents.inventory(None)
        if self._fabric.fingerprint != fingerprint(base):
            raise InputError("the agents serve another fabric: give both the same spec and --target")
        file = state_path and StateFile(state_path)
        state = file.load(self._fabric.fingerprint) if file else State(self._fabric.fingerprint)
        self._ledger = Ledger(base, hosts, terms, agents, state, file.save if file else lambda *_: None)
        self._ledger.take_up(str(state_path))
        self._ledger.reconcile()
        self._groups, self._runs = state.groups, Runs(state.groups)
        self._changed = threading.Condition()
        self._migrations = Migrations(self._ledger, self._welcome, self._changed.notify_all)
        self._returns, self._accounts = Returns(self._ledger), Accounts()
        self._gatherings: dict[str, Gathering] = {}
        fallen = (Fallback(key, record.reason) for key, record in self._groups.items() if record.has_fallen_back)
        self._fallbacks = deque(fallen, maxlen=_FALLBACKS_KEPT)
        self.events = dict.fromkeys(("formed", "refused", "fell_back", "went_back", "evicted"), 0)
        self._evictions: deque[Fallback] = deque(maxlen=_FALLBACKS_KEPT)
        self._turn_complaint = Complaint(_log, "a collective runs on the hosts, since the switches could not be set up")
        self._hungry: dict[str, float] = {}
        """When each group was last refused a turn, in the order in which they began to wait."""
        # Leases start afresh, since nobody could renew while there was no manager.
        self._heard = {
            process: time.monotonic() for group in self._groups.values() for process in group.members.values()
        }

    def serve(self, address: str, security: Security) -> tuple[Any, str]:
        methods = (self.join, self.leave, self.fall_back, self.renew, self.begin_turn, self.end_turn, self.status)
        later = (self.propose, self.stand_by, self.report, self.explain, self.give_up, self.go_back, self.account)
        server = serve(SERVICE, (*methods, *later, self.collect), address, security)
        threading.Thread(target=self._reap_while_serving, args=(server[0],), daemon=True).start()
        return server

    def join(self, request: Join) -> Welcome:
        """Ranks that are not those of a group with this key form a new one, which takes the old one's place."""
        member = request.member
        if not 0 <= member.rank < request.ranks <= MAX_RANKS or len(member.group) > _MAX_KEY_LENGTH:
            raise InputError(f"rank {member.rank} of {request.ranks} is impossible, or its group's name is too long")
        with self._changed:
            self._heard[member.process] = time.monotonic()
            if not self._runs.is_member(member):
                gathering = self._gather(request)
                self._changed.wait_for(
                    lambda: self._runs.is_member(member) or member.rank in gathering.lacks_pairs(), self.poll_seconds
                )
                if not self._runs.is_member(member):
                    gathering.raise_if_refused(member)
                    return gathering.unfinished(member.rank, request.ranks)
            record = self._record(member)
        return self._welcome(record)

    def leave(self, member: MemberId) -> None:
        with self._changed:
            self._drop(member)

    def fall_back(self, member: MemberId) -> None:
        """As ranks that never go back say it."""
        self.give_up(Setback(member, 0))

    def give_up(self, setback: Setback) -> None:
        """The group has given up its switches, so it needs no place in them."""
        with self._changed:
            key = setback.member.group
            if (
                not self._runs.is_member(setback.member)
                or (record := self._groups[key]).generation != setback.generation
            ):
                return
            if not record.has_fallen_back:
                record.has_fallen_back, record.reason = True, SWITCHES_FAILED
                self.events["fell_back"] += 1
                _log.info("group %a has fallen back to its hosts: %s", key, record.reason)
                self._fallbacks.append(Fallback(key, record.reason))
                self._hungry.pop(key, None)
                self._returns.note_failure(record)
                self._ledger.save(record)
            if record.holding:
                self._ledger.release(record)
                self._ledger.save()

    def go_back(self, wishes: list[Setback]) -> list[Welcome | None]:
        """For each rank, its group's next generation, if there is one by now."""
        return [self._next_generation(wish) for wish in wishes]

    def _next_generation(self, wish: Setback) -> Welcome | None:
        with self._changed:
            if not self._runs.is_member(wish.member):
                return None
            key = wish.member.group
            with suppress(EpicError):  # Its own message is repeated until this has worked.
                self.give_up(wish)
            record = self._groups[key]
            if record.generation == wish.generation and not record.holding and self._returns.ask(record, wish):
                self.events["went_back"] += 1
            record = self._groups[key]
        return self._welcome(record) if record.generation == wish.generation + 1 else None

    def account(self, usages: list[Usage]) -> None:
        with self._changed:
            for usage in (each for each in usages if self._runs.is_member(each.member)):
                self._accounts.note(self._groups[usage.member.group].owner, usage)

    def collect(self, parts: list[RecordsPart]) -> Receipt:
        """Takes ranks' records. A manager that was restarted without an inbox has them come seldom."""
        if not self._inbox:
            return Receipt(self._lease)
        with self._changed:
            senders = {
                index: self._sender(it.member) for index, it in enumerate(parts) if self._runs.is_member(it.member)
            }
        lacking = [index for index, sender in senders.items() if sender and not self._inbox.take(sender, parts[index])]
        return Receipt(self._inbox.seconds_until_due(), tuple(lacking))

    def _sender(self, member: MemberId) -> Sender | None:
        record = self._groups[member.group]
        if record.striping:
            return None
        hosts, side_qpns = record.plan.hosts, (record.plan.side_qpn, record.former_qpn)
        whole = self._groups.get(member.group.rpartition("/")[0])
        address = self._ledger.base.address(hosts[member.rank])
        return Sender(record.owner, address, len(hosts), side_qpns, bool(whole and whole.striping))

    def accounts(self) -> dict[str, Account]:
        with self._changed:
            return deepcopy(dict(self._accounts.jobs))

    def group_plans(self) -> list[GroupPlan]:
        with self._changed:
            return [record.plan for record in self._groups.values() if not record.striping]

    def explain(self, member: MemberId) -> str:
        """Why the process has lost its place in the group, or nothing if it has not."""
        with self._changed:
            if self._runs.is_member(member):
                return ""
            cause = self._runs.cause(member) or "its lease lapsed, or another process has its place"
        return f"this process is not rank {member.rank} of '{member.group}' any more, since {cause}"

    def renew(self, process: str) -> None:
        with self._changed:
            self._heard[process] = time.monotonic()

    def begin_turn(self, turn: Turn) -> bool:
        """Whether the group may use the switches for this collective. All its ranks get the same answer."""
        with self._changed:
            record = self._record(turn.member)
            if turn.number - 1 in record.turns:
                self.end_turn(Turn(turn.member, turn.number - 1))
            if turn.number not in record.turns:
                granted = turn.generation == record.generation and self._grant(turn.member.group, record)
                record.turns[turn.number] = TurnRecord(granted, set(record.members))
                record.turns_granted += granted
                record.turns_refused += not granted
                self._ledger.save(record)
            return record.turns[turn.number].granted

    def end_turn(self, turn: Turn) -> None:
        with self._changed:
            record = self._record(turn.member)
            if turn.number in record.turns:
                record.turns[turn.number].waiting_for.discard(turn.member.rank)
                self._settle_turns(record)

    def propose(self, proposal: Proposal) -> None:
        """A rank has reached a migration."""
        with self._changed:
            self._migrations.propose(self._record(proposal.part.member), proposal)

    def stand_by(self, standby: Standby) -> Offer:
        """Only a request that has just arrived is given a rank, since the sender of an older one may have died."""
        with self._changed:
            self._heard[standby.process] = time.monotonic()
            offer = self._migrations.offer(standby)
            if not offer.part:
                self._changed.wait(self.poll_seconds)
            return offer

    def report(self, report: Report) -> Progress:
        with self._changed:
            if not report.part.is_replacement:
                self._record(report.part.member)
            self._migrations.note(report)
            if report.waits:
                self._changed.wait_for(lambda: self._migrations.has_news(report), self.poll_seconds)
            return self._migrations.progress(report.part)

    def status(self, _: None) -> Status:
        with self._changed:
            inventory, groups = self._agents.inventory(None), []
            used: dict[str, list[int]] = {name: [] for name in self._ledger.topology.devices}
            for key, record in self._groups.items():
                trees = record.holding.group.trees if record.holding else ()
                sizes = {name: need.size for tree in trees for name, need in memory.footprints(tree).items()}
                for name, size in sizes.items():
                    used[name].append(size)
                modes = {name: str(mode) for tree in trees for name, mode in tree.modes.items()}
                packets = sum(inventory.packets.get(name, {}).get(trees[0].epoch, 0) for name in modes)
                turns = record.turns_granted, record.turns_refused
                held = sum(sizes.values())
                groups.append(
                    GroupStatus(key, record.plan.hosts, modes, held, packets, *turns, record.reason, record.owner)
                )
            fallbacks, evictions, calls = list(self._fallbacks), list(self._evictions), self._accounts.calls()
        switches = {}
        for name, switch in self._ledger.topology.devices.items():
            packets = sum(inventory.packets.get(name, {}).values()) + inventory.past_packets.get(name, 0)
            switches[name] = SwitchStatus(switch.memory, sum(used[name]), len(used[name]), packets)
        return Status(str(self._ledger.terms.policy), groups, switches, fallbacks, evictions, calls, self.diagnoses)

    def reap(self) -> None:
        """Treats each process whose lease has lapsed as having left."""
        with self._changed:
            self._migrations.review()
            self._ledger.clear_strays()
            lapsed = {process for process, heard in self._heard.items() if time.monotonic() - heard > self._lease}
            members = [
                MemberId(key, rank, process)
                for key, record in self._groups.items()
                for rank, process in record.members.items()
            ]
            members += (join.member for each in self._gatherings.values() for join in each.joins.values())
            for member in members:
                if member.process in lapsed:
                    self._drop(member)
            for process in lapsed:
                del self._heard[process]
            for key, gathering in list(self._gatherings.items()):
                if time.monotonic() - gathering.touched > _GATHERING_KEPT_SECONDS:
                    del self._gatherings[key]

    def _reap_while_serving(self, server: Any) -> None:
        complaint = Complaint(_log, "cannot take back what lapsed leases hold, and will try again")
        while server.wait_for_termination(self._lease / 4):
            with complaint.instead_of(EpicError, OSError):
                self.reap()

    def _record(self, member: MemberId) -> GroupRecord:
        if loss := self.explain(member):
            raise InputError(loss)
        return self._groups[member.group]

    def _welcome(self, record: GroupRecord) -> Welcome:
        config = replace(self._ledger.config(record), local_fabric=self._fabric.local_fabric)
        welcome = Welcome(
            (),
            config,
            record.takes_turns,
            self._fabric.min_retransmit_ns,
            self._lease,
            self._ledger.hosts(record),
            stripes=record.striping.stripes if record.striping else (),
            generation=record.generation,
            may_take_turns=record.can_take_turns and self._ledger.terms.policy is Policy.TEMPORAL,
            wants_records=self._inbox is not None,
        )
        return replace(welcome, fallback=record.reason) if record.has_fallen_back else welcome

    def _place_of(self, join: Join) -> str:
        places = self._ledger.places
        if join.stripe:
            return places.nic(str(join.host))
        owner = places.owner(join.addresses) if isinstance(join.host, int) and not self._fabric.local_fabric else None
        return places.find(owner or join.host, join.local_rank)

    def _gather(self, request: Join) -> Gathering:
        key, host = request.member.group, self._place_of(request)
        self._runs.require_latest(request)
        gathering = self._gatherings.setdefault(key, Gathering())
        gathering.note(request, host)
        if gathering.is_complete(request.ranks):
            gathering.sift(self._runs.require_latest)  # Much may have changed since the others last asked.
        if gathering.is_complete(request.ranks) and not gathering.lacks_pairs():
            try:
                gathering.pairs_wanted = {} if self._fabric.local_fabric else self._ledger.pairs_wanted(gathering.joins)
                if gathering.pairs_wanted:
                    self._changed.notify_all()
                    return gathering
                self._evict_earlier_run(key, gathering.joins)
                self._ledger.create(key, gathering.joins)
            except EpicError as error:
                gathering.fail(error)
                raise
            del self._gatherings[key]
            self.events["formed"] += 1
            owner = self._groups[key].owner
            if self._inbox and sum(record.owner == owner for record in self._groups.values()) == 1:
                self._inbox.forget(owner)  # An earlier run had this name.
            if self._groups[key].has_fallen_back:
                self.events["refused"] += 1
                self._fallbacks.append(Fallback(key, self._groups[key].reason))
            self._changed.notify_all()
        return gathering

    def _evict_earlier_run(self, key: str, joins: dict[str, Join]) -> None:
        """Ends the group that had this key, what migrations made of it, and all that its processes are in or await."""
        namesakes = self._ledger.namesakes(key)
        holders = (process for record in namesakes.values() for process in record.members.values())
        cause = f"a new run on {some(joins)} took the name {key!a}: the job was started again, or two share a name"
        leftovers = self._runs.begin(key, joins.values(), holders, cause)
        for name, record in list((self._groups if leftovers else namesakes).items()):
            is_evicted = job_of(name) == job_of(key) and not leftovers.isdisjoint(record.members.values())
            if is_evicted:
                _log.warning("group %a is evicted, since %s", name, cause)
                self.events["evicted"] += 1
                self._evictions.append(Fallback(name, cause))
            if is_evicted or name in namesakes:
                self._migrations.lose(MemberId(name, *next(iter(record.members.items()))))
                self._end(name)
        for gathering in self._gatherings.values() if leftovers else ():
            gathering.sift(self._runs.require_latest)

    def _end(self, key: str) -> None:
        if key in self._groups:  # A pair has ended with its migration.
            self._ledger.destroy(key)
        self._hungry.pop(key, None)
        self._returns.forget(key)
        self._accounts.forget(key)

    def _drop(self, member: MemberId) -> None:
        if member.group in self._gatherings:
            self._gatherings[member.group].drop(member)
        record = self._groups.get(member.group)
        if record is None or record.members.get(member.rank) != member.process:
            return
        self._migrations.lose(member)
        if member.group not in self._groups or len(record.members) == 1:
            self._end(member.group)
            return
        del record.members[member.rank]
        for turn in record.turns.values():
            turn.waiting_for.discard(member.rank)
        self._settle_turns(record)

    def _settle_turns(self, record: GroupRecord) -> None:
        if any(not turn.waiting_for for turn in record.turns.values()):
            record.turns = {number: turn for number, turn in record.turns.items() if turn.waiting_for}
            if not any(turn.granted for turn in record.turns.values()):
                self._ledger.release(record)
        self._ledger.save(record)

    def _grant(self, key: str, record: GroupRecord) -> bool:
        """Groups that were refused a moment ago go first, so that a busy one cannot keep the memory for ever."""
        if record.has_fallen_back:
            return False
        if not self._ledger.planner.absent().isdisjoint(record.plan.modes):  # Its tree would only be noted.
            return False
        now, first = time.monotonic(), []
        for other, refused in self._hungry.items():
            if other == key:
                break
            if now - refused < _HUNGER_SECONDS:
                first.append(self._groups[other])
        with self._turn_complaint.instead_of(EpicError), suppress(Refused):  # The caller counts refusals.
            if not record.holding:
                self._ledger.hold(record, first)
            elif any(record.holding.tree_ids.keys() & tree.modes.keys() for each in first for tree in each.plan.trees):
                raise Refused("others are waiting", ())
            self._hungry.pop(key, None)
            return True
        self._hungry[key] = now
        return False
