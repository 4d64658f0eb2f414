"""The manager's side of a migration: a two-phase commit, whose verdict is one save of its state.

Every rank proposes. Each standby is then paired with its worker, and reports when it has the state. The ranks vote,
and the replacements vote last, so that one that dies any earlier cannot be given a rank.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from epic.control.manager.ledger import Ledger
from epic.control.manager.state import GroupRecord, MigrationRecord
from epic.control.messages import (
    Admission,
    Join,
    MemberId,
    Offer,
    Part,
    Progress,
    Proposal,
    Report,
    Stage,
    Standby,
    Verdict,
    Welcome,
)
from epic.support.errors import EpicError, InputError
from epic.support.phrases import name_ranks

_MAX_REASON_LENGTH = 1000


def successor_key(job: str, number: int) -> str:
    return f"{job}@{number + 1}"


@dataclass
class _Attempt:
    """What a restart may forget, since it calls the migration off."""

    key: str
    group: GroupRecord
    record: MigrationRecord
    seconds: float = 0.0
    began: float = field(default_factory=time.monotonic)
    arrived: set[int] = field(default_factory=set)
    voted: set[int] = field(default_factory=set)
    standbys: dict[int, Standby] = field(default_factory=dict)
    loaded: set[int] = field(default_factory=set)
    confirmed: set[int] = field(default_factory=set)
    """The replacements that have voted."""

    @property
    def job(self) -> str:
        return self.group.job or self.key

    @property
    def seconds_left(self) -> float:
        return self.began + self.seconds - time.monotonic()

    def pair_key(self, rank: int) -> str:
        return f"{successor_key(self.job, self.record.number)}/state of {rank}"

    def may_vote(self, part: Part) -> bool:
        if part.is_replacement:
            return len(self.voted) == len(self.group.plan.hosts)
        return len(self.loaded) == len(self.record.moves)

    def hindrance(self) -> str:
        ranks, moves = set(range(len(self.group.plan.hosts))), self.record.moves
        for missing, words in (
            (ranks - self.arrived, "{ranks} did not call migrate"),
            (moves.keys() - self.standbys.keys(), "no replacement for {ranks} turned up on {host}"),
            (moves.keys() - self.loaded, "the replacement for {ranks} on {host} did not load its state"),
            (ranks - self.voted, "{ranks} did not vote"),
        ):
            if missing:
                named = sorted(missing)[: 1 if "{host}" in words else None]
                return words.format(ranks=name_ranks(named), host=moves.get(named[0]))
        return f"the replacement for rank {min(moves.keys() - self.confirmed)} did not vote"


class Migrations:
    """Its methods are called under the manager's lock."""

    def __init__(
        self,
        ledger: Ledger,
        welcome: Callable[[GroupRecord], Welcome],
        announce: Callable[[], None],
    ) -> None:
        self._ledger, self._groups, self._welcome = ledger, ledger.state.groups, welcome
        self._announce = announce
        self._pending: dict[str, _Attempt] = {}
        for key, group in list(self._groups.items()):
            if group.migration and group.migration.verdict is Verdict.PENDING:
                self._discard(_Attempt(key, group, group.migration), "the manager restarted")

    def propose(self, group: GroupRecord, proposal: Proposal) -> None:
        member, number, latest = proposal.part.member, proposal.part.number, group.migration
        if not latest or (number > latest.number and latest.verdict is not Verdict.COMMITTED):
            if earlier := self._pending.get(member.group):
                self._call_off(earlier, f"rank {member.rank} gave up")
            group.migration = MigrationRecord(number, {})
            self._pending[member.group] = _Attempt(member.group, group, group.migration, proposal.seconds)
        if not (attempt := self._attempt(proposal.part)):
            return
        try:
            moves = self._checked(group, proposal.moves)
            if attempt.arrived and moves != attempt.record.moves:
                raise InputError(f"ranks {min(attempt.arrived)} and {member.rank} disagree about the moves")
        except InputError as error:
            self._call_off(attempt, str(error))
            return
        if not attempt.arrived:
            attempt.record.moves = moves
            self._ledger.save(group)
        self._count(attempt.arrived, member.rank, len(group.plan.hosts))

    def offer(self, standby: Standby) -> Offer:
        host = self._ledger.places.find(standby.host)
        self.review()
        for attempt in [each for each in self._pending.values() if each.job == standby.job]:
            rank = next((rank for rank, to in attempt.record.moves.items() if to == host), None)
            if rank is None or len(attempt.arrived) < len(attempt.group.plan.hosts):
                continue
            if rank not in attempt.standbys:
                self._pair(attempt, rank, standby)
            if attempt.standbys[rank] == standby:
                part = Part(MemberId(attempt.key, rank, standby.process), attempt.record.number, True, attempt.job)
                return Offer(True, part, attempt.seconds_left)
        return Offer(any((group.job or key) == standby.job for key, group in self._groups.items()))

    def note(self, report: Report) -> None:
        self.review()
        part, rank = report.part, report.part.member.rank
        if not (attempt := self._attempt(part)):
            return
        if report.stage is Stage.FAILED:
            self._call_off(attempt, f"{'the replacement for ' * part.is_replacement}rank {rank} {report.reason}")
        elif report.stage is Stage.LOADED and part.is_replacement:
            self._count(attempt.loaded, rank, len(attempt.record.moves))
        elif report.stage is Stage.VOTED and attempt.may_vote(part):
            if not part.is_replacement:
                self._count(attempt.voted, rank, len(attempt.group.plan.hosts))
            elif self._count(attempt.confirmed, rank, len(attempt.record.moves)):
                self._commit(attempt)

    def has_news(self, report: Report) -> bool:
        attempt, rank = self._attempt(report.part), report.part.member.rank
        if not attempt or (report.stage is not Stage.VOTED and attempt.may_vote(report.part)):
            return True
        return report.stage is Stage.UNPAIRED and rank in attempt.standbys

    def progress(self, part: Part) -> Progress:
        member = part.member
        if attempt := self._attempt(part):
            pair = MemberId(attempt.pair_key(member.rank), int(part.is_replacement), member.process)
            return Progress(Verdict.PENDING, "", attempt.may_vote(part), self._admission(pair))
        old = self._groups.get(member.group)
        record = old.migration if old and old.migration and old.migration.number == part.number else None
        job = (old.job or member.group) if old else part.job
        admission = self._admission(MemberId(successor_key(job, part.number), member.rank, member.process))
        if record and record.verdict is Verdict.COMMITTED and not part.is_replacement:
            return Progress(Verdict.COMMITTED, admission=None if member.rank in record.moves else admission)
        # The old group may have gone before a replacement asks, so its proof is its place in the new one.
        if part.is_replacement and admission and (not record or record.verdict is Verdict.COMMITTED):
            return Progress(Verdict.COMMITTED, admission=admission)
        return Progress(Verdict.CALLED_OFF, (record and record.reason) or "the other ranks have gone on")

    def lose(self, member: MemberId) -> None:
        """A process is about to be dropped from a group."""
        for attempt in list(self._pending.values()):
            pairs = {attempt.pair_key(rank): rank for rank in attempt.standbys}
            if member.group == attempt.key or member.group in pairs:
                who = "the replacement for " * (member.group in pairs and member.rank == 1)
                self._call_off(attempt, f"{who}rank {pairs.get(member.group, member.rank)} left, or its lease lapsed")

    def review(self) -> None:
        for attempt in [each for each in self._pending.values() if each.seconds_left <= 0]:
            self._call_off(attempt, f"{attempt.hindrance()} within {attempt.seconds:g} s")

    def _attempt(self, part: Part) -> _Attempt | None:
        attempt = self._pending.get(part.member.group)
        if not attempt or attempt.record.number != part.number:
            return None
        standby = attempt.standbys.get(part.member.rank)
        return attempt if not part.is_replacement or (standby and standby.process == part.member.process) else None

    def _checked(self, group: GroupRecord, moves: dict[int, str | int]) -> dict[int, str]:
        hosts, named = group.plan.hosts, {rank: self._ledger.places.find(host) for rank, host in moves.items()}
        if not named or not named.keys() <= set(range(len(hosts))):
            raise InputError(f"the moves must name some of the ranks below {len(hosts)}")
        if group.queue_pairs:
            raise InputError("a group on verbs cannot migrate: set EPIC_TRANSPORT=software")
        if gone := [rank for rank in range(len(hosts)) if rank not in group.members]:
            raise InputError(f"{name_ranks(gone)} left the group")
        for rank in (rank for rank, host in named.items() if hosts[rank] == host):
            raise InputError(f"rank {rank} is already on {hosts[rank]}")
        host, ranks = Counter(named.get(rank, host) for rank, host in enumerate(hosts)).most_common(1)[0]
        if ranks > 1:
            raise InputError(f"{host} would have {ranks} ranks of the group")
        return named

    def _count(self, done: set[int], rank: int, needed: int) -> bool:
        if rank not in done and len(done) + 1 == needed:
            self._announce()
        done.add(rank)
        return len(done) == needed

    def _admission(self, member: MemberId) -> Admission | None:
        group = self._groups.get(member.group)
        return (
            Admission(member, self._welcome(group))
            if group and group.members.get(member.rank) == member.process
            else None
        )

    def _joins(self, old: GroupRecord, key: str, processes: dict[str, str], wants_switches: bool) -> dict[str, Join]:
        if key in self._groups:
            raise InputError(f"another job has a group called '{key}'")
        inherited: dict[str, Any] = {"revision": old.revision, "tolerance": old.tolerance, "owner": old.owner}
        return {
            host: Join(MemberId(key, rank, process), len(processes), host, wants_switches, **inherited)
            for rank, (host, process) in enumerate(processes.items())
        }

    def _pair(self, attempt: _Attempt, rank: int, standby: Standby) -> None:
        group, key = attempt.group, attempt.pair_key(rank)
        processes = {group.plan.hosts[rank]: group.members[rank], attempt.record.moves[rank]: standby.process}
        try:
            self._ledger.create(key, self._joins(group, key, processes, wants_switches=False))
        except (EpicError, OSError) as error:
            self._call_off(attempt, f"rank {rank} could not be paired with its replacement: {error}")
            raise
        attempt.standbys[rank] = standby
        self._announce()

    def _commit(self, attempt: _Attempt) -> None:
        group, record, key = attempt.group, attempt.record, successor_key(attempt.job, attempt.record.number)
        members = group.members | {rank: standby.process for rank, standby in attempt.standbys.items()}
        processes = {record.moves.get(rank, host): members[rank] for rank, host in enumerate(group.plan.hosts)}
        try:
            record.verdict = Verdict.COMMITTED
            self._drop_pairs(attempt)
            self._ledger.succeed(group, key, attempt.job, self._joins(group, key, processes, wants_switches=True))
        except Exception as error:  # Whatever it is, nobody may hear of a verdict that was not saved.
            self._call_off(attempt, f"the new group could not be formed: {error}")
        else:
            del self._pending[attempt.key]
            self._announce()

    def _call_off(self, attempt: _Attempt, reason: str) -> None:
        del self._pending[attempt.key]
        self._discard(attempt, reason)
        self._announce()

    def _discard(self, attempt: _Attempt, reason: str) -> None:
        attempt.record.verdict, attempt.record.reason = Verdict.CALLED_OFF, reason[:_MAX_REASON_LENGTH]
        self._drop_pairs(attempt)
        with suppress(EpicError, OSError):  # A restart comes to the same verdict.
            self._ledger.save(attempt.group)

    def _drop_pairs(self, attempt: _Attempt) -> None:
        """They have nothing in the switches."""
        for rank in attempt.record.moves:
            self._ledger.forget(attempt.pair_key(rank))
