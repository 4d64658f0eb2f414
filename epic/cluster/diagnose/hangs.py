"""Hangs, from the probes' records. No two ranks' clocks are ever compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from epic.cluster.diagnose.findings import Finding, Verdict
from epic.cluster.diagnose.job import Communicator, Seat
from epic.cluster.diagnose.links import Links
from epic.cluster.diagnose.waits import Wait, deadlock, disagreement, not_entered, reachable, roots
from epic.ir.units import format_duration
from epic.phrases import name_ranks, they
from epic.records import CLOSED, RANKS_NAMED, Failure

_GAVE_UP = frozenset(Failure)
_NOTABLE_SECONDS = 1.0


def _is_waiting(seat: Seat) -> bool:
    """A rank that was stopped in a call is inside it too, but it has not lived to ask the others."""
    return seat.is_inside and (bool(seat.header.has_asked) or seat.header.failure in _GAVE_UP)


class _Stall:
    """A communicator in which some rank waits."""

    def __init__(self, communicator: Communicator, waiters: list[Seat]) -> None:
        self.communicator, self.waiters, seats = communicator, waiters, communicator.seats
        self.seconds = max(seat.stalled_seconds for seat in waiters)
        self.has_failed = any(seat.header.failure in _GAVE_UP for seat in waiters)
        self.numbers = sorted({seat.latest for seat in waiters})
        others, entered = len(communicator.members) - 1, sum(seat.latest >= self.numbers[0] for seat in seats)
        self.deaf = {seat.rank for seat in waiters if seat.header.silent.total == others > 1 and entered > 1}
        self.hearers = [seat for seat in waiters if seat.rank not in self.deaf]
        self.unheard = Counter(communicator.members[rank] for seat in self.hearers for rank in seat.header.silent.first)
        self.waiting = {seat.rank for seat in waiters}
        # A rank that left no records is absent only if another says so.
        behind = {communicator.members[rank] for seat in waiters for rank in seat.header.behind.first}
        self.unrecorded = communicator.unrecorded & (behind | set(self.unheard))
        absent = [seat.rank for seat in seats if seat.latest < self.numbers[-1] and not seat.is_inside]
        latest = max(waiters, key=lambda seat: seat.latest)
        call = f"{communicator.call(latest.latest)}, {latest.signature(latest.latest)}"
        self.wait = Wait(call, sorted(self.waiting), sorted((*absent, *self.unrecorded)))

    def disagreement(self) -> Finding | None:
        for number in self.numbers:
            signatures = {seat.rank: text for seat in self.communicator.seats if (text := seat.signature(number))}
            if finding := disagreement(self.communicator.call(number), signatures):
                return finding
        return None

    def frozen(self) -> Iterator[Seat]:
        """Those that stopped or died inside the call."""
        is_list_cut = any(seat.header.silent.total > RANKS_NAMED for seat in self.hearers)
        for seat in self.communicator.seats:
            is_gone = seat.rank in self.unheard or is_list_cut or seat.header.failure
            if seat.is_inside and seat.rank not in self.waiting and is_gone:
                yield seat

    def mute(self) -> Iterator[int]:
        """Those that wait, unheard. One that gave up long before the others is silent because it has left."""
        for seat in self.waiters:
            has_left = seat.header.failure and seat.stalled_seconds < self.seconds / 2
            others = len(self.hearers) - (seat.rank not in self.deaf)
            if len(self.communicator.members) > 2 and self.unheard[seat.rank] > others / 2 and not has_left:
                yield seat.rank


def find_hangs(communicators: Sequence[Communicator], links: Links, patience: float) -> list[Finding]:
    """`patience` is the seconds for which a call may stand still before it is a hang."""
    waiters = {each: list(filter(_is_waiting, each.seats)) for each in communicators}
    stalls = {stall.wait: stall for stall in (_Stall(each, seats) for each, seats in waiters.items() if seats)}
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
    lonely = {
        seat.rank for each in stalls for seat in each.waiters if seat.header.silent.total == seat.header.ranks - 1
    }
    for hop, evidence in links.dead() if stalls else ():
        # A rank that has stopped or left receives nothing either.
        if hop.target not in links.ranks or links.ranks[hop.target] in lonely:
            finding = links.blame(Verdict.HARDWARE, hop, evidence)
            found[finding.ranks[0] if finding.ranks else hop] = finding
    is_trunk_dead = any(not finding.ranks for finding in found.values())

    def blame(rank: int, evidence: str) -> None:
        found.setdefault(rank, Finding(Verdict.HARDWARE, (rank,), (f"rank {rank} {evidence}",)))

    for stall in stalls:
        for seat in stall.frozen():
            record, ending = seat.records[-1], "gave up" if seat.header.failure else "stopped"
            counts = f"after sending {record['sent']} packets and receiving {record['received']}"
            blame(seat.rank, f"{ending} inside {stall.communicator.call(seat.latest)}, {counts}")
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
    closed = {seat.rank for stall in stalls for seat in stall.communicator.seats if seat.header.flags & CLOSED}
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
