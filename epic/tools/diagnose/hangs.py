"""Hangs, from the probes' records. No two ranks' clocks are ever compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from epic.control.telemetry.records import CLOSED, RANKS_NAMED, Failure
from epic.ir.units import format_duration
from epic.support.phrases import name_ranks, they
from epic.tools.diagnose.findings import Finding, Verdict
from epic.tools.diagnose.job import Communicator, RankLog
from epic.tools.diagnose.links import Links
from epic.tools.diagnose.waits import Wait, deadlock, disagreement, not_entered, reachable, roots

_GAVE_UP = frozenset(Failure)
_NOTABLE_SECONDS = 1.0


def _is_waiting(log: RankLog) -> bool:
    """A rank that was stopped in a call is inside it too, but it has not lived to ask the others."""
    return log.is_inside and (bool(log.header.has_asked) or log.header.failure in _GAVE_UP)


class _Stall:
    """A communicator in which some rank waits."""

    def __init__(self, communicator: Communicator, waiters: list[RankLog]) -> None:
        self.communicator, self.waiters, logs = communicator, waiters, communicator.logs
        self.seconds = max(log.stalled_seconds for log in waiters)
        self.has_failed = any(log.header.failure in _GAVE_UP for log in waiters)
        self.numbers = sorted({log.latest for log in waiters})
        others, entered = len(communicator.members) - 1, sum(log.latest >= self.numbers[0] for log in logs)
        self.deaf = {log.rank for log in waiters if log.header.silent.total == others > 1 and entered > 1}
        self.hearers = [log for log in waiters if log.rank not in self.deaf]
        self.unheard = Counter(communicator.members[rank] for log in self.hearers for rank in log.header.silent.first)
        self.waiting = {log.rank for log in waiters}
        # A rank that left no records is absent only if another says so.
        behind = {communicator.members[rank] for log in waiters for rank in log.header.behind.first}
        self.unrecorded = communicator.unrecorded & (behind | set(self.unheard))
        absent = [log.rank for log in logs if log.latest < self.numbers[-1] and not log.is_inside]
        latest = max(waiters, key=lambda log: log.latest)
        call = f"{communicator.call(latest.latest)}, {latest.signature(latest.latest)}"
        self.wait = Wait(call, sorted(self.waiting), sorted((*absent, *self.unrecorded)))

    def disagreement(self) -> Finding | None:
        for number in self.numbers:
            signatures = {log.rank: text for log in self.communicator.logs if (text := log.signature(number))}
            if finding := disagreement(self.communicator.call(number), signatures):
                return finding
        return None

    def frozen(self) -> Iterator[RankLog]:
        """Those that stopped or died inside the call."""
        is_list_cut = any(log.header.silent.total > RANKS_NAMED for log in self.hearers)
        for log in self.communicator.logs:
            is_gone = log.rank in self.unheard or is_list_cut or log.header.failure
            if log.is_inside and log.rank not in self.waiting and is_gone:
                yield log

    def mute(self) -> Iterator[int]:
        """Those that wait, unheard. One that gave up long before the others is silent because it has left."""
        for log in self.waiters:
            has_left = log.header.failure and log.stalled_seconds < self.seconds / 2
            others = len(self.hearers) - (log.rank not in self.deaf)
            if len(self.communicator.members) > 2 and self.unheard[log.rank] > others / 2 and not has_left:
                yield log.rank


def find_hangs(communicators: Sequence[Communicator], links: Links, patience: float) -> list[Finding]:
    """`patience` is the seconds for which a call may stand still before it is a hang."""
    waiters = {each: list(filter(_is_waiting, each.logs)) for each in communicators}
    stalls = {stall.wait: stall for stall in (_Stall(each, logs) for each, logs in waiters.items() if logs)}
    overdue = [wait for wait, stall in stalls.items() if stall.has_failed or stall.seconds >= patience]
    if not overdue:
        return [_too_early(stall, patience) for stall in stalls.values() if stall.seconds >= _NOTABLE_SECONDS][:1]
    stuck = [stalls[wait] for wait in reachable(overdue, stalls)]
    disagreements = {stall: finding for stall in stuck if (finding := stall.disagreement())}
    agreed = [stall for stall in stuck if stall not in disagreements]
    faults = _hardware(agreed, links)
    explained = {rank for finding in faults for rank in finding.ranks} | {r for each in stuck for r in each.waiting}
    findings = [*disagreements.values(), *faults]
    findings += _absent(agreed, explained, is_only_lead=not findings)
    findings = findings or [_without_culprit(stuck, links)]
    first = findings[0]
    context = [f"the longest wait is {format_duration(max(stall.seconds for stall in stuck))}"]
    context = [*context, *links.missing()[1]] if agreed else []
    return [*findings[1:], Finding(first.verdict, first.ranks, (*first.evidence, *context), first.links)]


def _too_early(stall: _Stall, patience: float) -> Finding:
    since = f"that is so for {format_duration(stall.seconds)}, and counts as a hang after {format_duration(patience)}"
    return Finding(Verdict.UNDECIDED, (), (str(stall.wait), since))


def _hardware(stalls: Sequence[_Stall], links: Links) -> list[Finding]:
    found: dict[object, Finding] = {}
    deaf = {rank for stall in stalls for rank in stall.deaf}
    # In a pair, only the counters can tell a deaf rank from a mute one.
    lonely = {log.rank for each in stalls for log in each.waiters if log.header.silent.total == log.header.ranks - 1}
    for hop, evidence in links.dead() if stalls else ():
        # A rank that has stopped or left receives nothing either.
        if hop.target not in links.ranks or links.ranks[hop.target] in lonely:
            finding = links.blame(Verdict.HARDWARE, hop, evidence)
            found[finding.ranks[0] if finding.ranks else hop] = finding
    is_trunk_dead = any(not finding.ranks for finding in found.values())

    def blame(rank: int, evidence: str) -> None:
        found.setdefault(rank, Finding(Verdict.HARDWARE, (rank,), (f"rank {rank} {evidence}",)))

    for stall in stalls:
        for log in stall.frozen():
            record, ending = log.records[-1], "gave up" if log.header.failure else "stopped"
            counts = f"after sending {record['sent']} packets and receiving {record['received']}"
            blame(log.rank, f"{ending} inside {stall.communicator.call(log.latest)}, {counts}")
        for rank in () if is_trunk_dead else stall.mute():
            blame(rank, f"waits in {stall.communicator.name} too, but most of the others cannot hear it")
    for rank in () if is_trunk_dead else sorted(deaf):
        if any(rank in stall.deaf and len(stall.deaf) < len(stall.communicator.members) / 2 for stall in stalls):
            blame(rank, "hears none of the others, so the link to it is dead")
    return list(found.values())


def _absent(stalls: Sequence[_Stall], explained: set[int], is_only_lead: bool) -> list[Finding]:
    waits = [stall.wait for stall in stalls]
    unheard = {rank for stall in stalls for rank in stall.unheard}
    unrecorded = {rank for stall in stalls for rank in stall.unrecorded}
    # One that answers but left no records may be waiting in a call that we do not see.
    doubtful = unrecorded - unheard
    ranks = roots(waits) - explained
    ranks = ranks - doubtful or (ranks if is_only_lead else set())
    if is_only_lead:  # It may have stopped after the call had returned, but before its last packets had arrived.
        ranks |= unheard - explained
    if not ranks:
        return []
    closed = {log.rank for stall in stalls for log in stall.communicator.logs if log.header.flags & CLOSED}
    states = (
        (ranks & closed, "has closed its communicator", "have closed their communicators"),
        (
            ranks & unheard - closed,
            "does not answer: stopped, dead or cut off",
            "do not answer: stopped, dead or cut off",
        ),
        (ranks - unheard - closed, "still answers, so it runs other code", "still answer, so they run other code"),
        (ranks & unrecorded, "left no records, so this rests on the others' word", "left no records"),
    )
    more = [str(wait) for wait in waits[:1] if not roots(waits) & ranks]
    return [not_entered(ranks, waits, more + [they(*state) for state in states if state[0]])]


def _without_culprit(stalls: Sequence[_Stall], links: Links) -> Finding:
    """Nobody is absent for no reason, and everyone is heard."""
    complete = [stall for stall in stalls if not stall.wait.absent]
    if not complete:
        return deadlock([stall.wait for stall in stalls])
    stall = complete[0]
    if unrecorded := stall.communicator.unrecorded:
        waiting = f"{they(stall.waiting, 'waits', 'wait')} in {stall.wait.call}"
        return Finding(Verdict.UNDECIDED, (), (waiting, f"nothing is known of {name_ranks(unrecorded)}"))
    missing = links.missing()[0] & stall.waiting
    if 0 < len(missing) < len(stall.waiting) / 2:
        return Finding(Verdict.HARDWARE, tuple(sorted(missing)), (str(stall.wait),))
    lines = [str(stall.wait), "a switch or a link between switches is at fault, and the records do not say which"]
    lines += [f"some cannot hear {name_ranks(stall.unheard)}"] * bool(stall.unheard)
    return Finding(Verdict.HARDWARE, (), tuple(lines))
