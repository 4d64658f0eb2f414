"""Hangs, from Flight Recorder dumps. A rank queues many operations ahead, so it may wait in several at once."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, takewhile

from epic.support.phrases import name_ranks, they
from epic.tools.diagnose.backlog import Backlog
from epic.tools.diagnose.dumps import DEFAULT_GROUP, Dump, Entry
from epic.tools.diagnose.findings import Finding, Verdict
from epic.tools.diagnose.history import present_operations
from epic.tools.diagnose.mismatches import collective_mismatch, message_mismatch
from epic.tools.diagnose.waits import Wait, deadlock, not_entered, roots

_PEERS = re.compile(r"(\d{1,9})(?:->|<-)(\d{1,9})")
_NEEDS_EVERYONE = ("all_reduce", "allreduce", "all_gather", "allgather", "reduce_scatter", "barrier")
"""No rank can finish one of these before all have done their part."""
_SHOWN = 3
_GLOO_IS_BLIND = "Gloo records no sends or receives, and records a call that failed as finished"


def _undecided(*lines: str) -> Finding:
    return Finding(Verdict.UNDECIDED, (), lines)


def _answer_to(operation: str) -> str:
    """Such as "recv 1<-0" for "send 0->1"."""
    return _PEERS.sub(r"recv \2<-\1" if "->" in operation else r"send \2->\1", operation.split()[-1])


class Flight:
    def __init__(self, recorded: Mapping[int, Dump]) -> None:
        self.dumps = dumps = present_operations(recorded)
        self.former = recorded.keys() - dumps.keys()
        self._ranks = {rank: Backlog(dump, recorded[rank].is_whole) for rank, dump in sorted(dumps.items())}
        self.groups: dict[str, list[int]] = {}
        """In the order of their own ranks, where some dump gives it."""
        for dump in dumps.values():
            for name, config in dump.pg_config.items():
                if name not in self.groups and (members := config.members):
                    self.groups[name] = members
        self._ordered = {*self.groups, DEFAULT_GROUP}
        named = {*dumps, *(rank for members in self.groups.values() for rank in members)}
        is_sparse = max(named) >= 2 * len(named) or DEFAULT_GROUP in self.groups
        self.everyone = sorted((named if is_sparse else set(range(max(named) + 1))) - self.former)
        self.groups.setdefault(DEFAULT_GROUP, self.everyone)
        for rank, dump in sorted(dumps.items()):
            for name in {entry.group for entry in dump.entries} - self._ordered:
                self.groups.setdefault(name, []).append(rank)
        entries = [entry for dump in dumps.values() for entry in dump.entries]
        self._is_gloo = any(entry.is_gloo for dump in recorded.values() for entry in dump.entries)
        self._is_empty = not any(dump.entries or dump.pg_status for dump in recorded.values())
        self._misnumbered = {entry.group for entry in entries if entry.shifts_numbers}
        self._notice_failures()

    def findings(self) -> list[Finding]:
        findings = list(islice(self._mismatches(), 1))
        stalled = {} if findings else dict(self._stalled())  # A mismatch can let some ranks finish without others.
        waits = list(self._waits(set(stalled)))
        if stalled:
            lines = [*stalled.values()][:_SHOWN]
            lines += [f"so {they(stalled, 'waits', 'wait')} for no peer, but for a device"]
            findings.append(Finding(Verdict.HARDWARE, tuple(stalled), tuple(lines)))
        idle = roots(waits) - set(stalled)
        silent = idle - self.dumps.keys()
        # On Gloo, a rank that looks idle may have stopped at an error that the silent one caused.
        if idle - silent and not (silent and self._is_gloo):
            caveat = [f"{_GLOO_IS_BLIND}, so it may itself be waiting in one"] if self._is_gloo else []
            findings.append(not_entered(idle - silent, waits, caveat))
        if findings:
            return findings
        if silent:
            unknown = f"{they(silent, 'is', 'are')} waited for and left no dump, as a rank that has died would not"
            return [_undecided(*not_entered(silent, waits).evidence[:1], unknown)]
        if waits:
            return [self._by_order()]
        return [_undecided(doubt) for doubt in islice(self._doubts(), 1)]

    def _doubts(self) -> Iterator[str]:
        """Why a job in which nobody is seen to wait for anybody cannot be called healthy."""
        for rank, state in self._ranks.items():
            for entry in state.pending[:1]:
                yield f"rank {rank} has not finished {self._name({rank: entry})}, and its dump does not say who is late"
            if state.has_unrecorded_work:
                yield f"rank {rank} has an unfinished operation that its recorder has forgotten"
        for group, members in self.groups.items():
            entered = {rank: state.entered[group] for rank, state in self._states(members) if group in state.entered}
            behind = [rank for rank, number in entered.items() if number < max(entered.values())]
            if behind and group not in self._misnumbered:
                yield f"no call is unfinished, but {they(behind, 'has', 'have')} made fewer in group {group}"
        if self._is_gloo:
            yield f"no collective is unfinished, but {_GLOO_IS_BLIND}"
        if self._is_empty:
            yield "the dumps hold no operations: is TORCH_FR_BUFFER_SIZE above 0?"

    def _states(self, ranks: Sequence[int]) -> list[tuple[int, Backlog]]:
        return [(rank, self._ranks[rank]) for rank in ranks if rank in self._ranks]

    def _mismatches(self) -> Iterator[Finding]:
        """Finished calls too: ranks that disagree about a size may all return, with wrong data."""
        calls: dict[tuple[str, int], dict[int, Entry]] = {}
        for rank, state in self._ranks.items():
            for call, entry in state.collectives.items():
                calls.setdefault(call, {})[rank] = entry
        for (group, _), entries in sorted(calls.items(), key=lambda call: call[0][1]):
            # Gloo does not say who is in a group, so only the default group's members are known, if that.
            is_known = group in self._ordered and (not self._is_gloo or self.groups.get("") == self.groups[group])
            members = self.groups[group] if is_known else None
            if group not in self._misnumbered and (found := collective_mismatch(self._name(entries), entries, members)):
                yield found
        for rank, state in self._ranks.items():
            for sends in (each for (_, operation), each in state.messages.items() if "->" in operation):
                for peer, send, receive in self._paired(rank, sends):
                    if found := message_mismatch(rank, send, peer, receive):
                        yield found

    def _paired(self, rank: int, messages: list[Entry]) -> list[tuple[int, Entry, Entry]]:
        """A rank's sends to one peer, or receives from one, each with the peer and its matching entry."""
        peer = self._peer(messages[0])
        if peer is None or peer not in self._ranks:
            return []
        own, other = self._ranks[rank], self._ranks[peer]
        answers = other.messages.get((messages[0].group, _answer_to(messages[0].operation)), [])
        if not (own.is_whole and other.is_whole):  # Then only those that both wait in are known to belong together.
            messages = [each for each in own.pending if each in messages][:1]
            answers = [each for each in other.pending if each in answers][:1]
        return [(peer, *pair) for pair in zip(messages, answers, strict=False)]

    def _by_order(self) -> Finding:
        """Everyone who is waited for waits too. A call that is queued behind another may never have begun."""
        firsts: dict[tuple[str, int], dict[int, Entry]] = {}
        exchanges: list[Wait] = []
        for rank, state in self._ranks.items():
            if state.pending and not (entry := state.pending[0]).is_point_to_point:
                firsts.setdefault((entry.group, entry.number), {})[rank] = entry
            for entry in self._leading_exchanges(rank):
                if wait := self._exchange(rank, entry):
                    absent = [peer for peer in wait.absent if not self._is_answered(entry, peer)]
                    exchanges.append(Wait(wait.call, wait.waiting, absent, is_collective=False))
        waits = {
            call: Wait(self._name(holders), [*holders], self._short_of(*call, holders), verb="reached")
            for call, holders in firsts.items()
        }
        if complete := [wait for wait in (*waits.values(), *exchanges) if not wait.absent]:
            unknown = "dumps cannot tell a faulty device or network from a rank that died, or a wrong root or split"
            return _undecided(str(complete[0]), unknown)
        if not waits and not exchanges:
            return _undecided("ranks wait in sends or receives whose peers are not recorded")
        ring = deadlock([*waits.values(), *exchanges])
        if any(state.pending[0].is_point_to_point for state in self._ranks.values() if state.pending):
            # A missing send looks the same as a receive too many.
            return _undecided(*ring.evidence)
        if skippers := {rank for call, wait in waits.items() for rank in self._skippers(*call, wait)}:
            line = f"{they(skippers, 'has', 'have')} gone on to a call that the others queued later"
            return Finding(Verdict.NOT_ENTERED, tuple(sorted(skippers)), (*ring.evidence, line))
        return ring

    def _short_of(self, group: str, number: int, holders: Mapping[int, Entry]) -> list[int]:
        """The members that have not entered this collective, or have it queued behind another operation."""
        queued = self._calls.get((group, number), {}).keys() - holders.keys()
        return [rank for rank in self.groups[group] if rank in queued or not self._has_entered(rank, group, number)]

    def _skippers(self, group: str, number: int, wait: Wait) -> list[int]:
        """Those that left this collective out, unless they are the larger party."""
        skippers = [
            rank
            for rank in wait.absent
            if not self._has_entered(rank, group, number)
            for entry in self._ranks[rank].pending[:1]
            if entry.group != group and wait.waiting[0] in self._calls.get((entry.group, entry.number), ())
        ]
        return skippers if len(skippers) <= len(wait.waiting) else []

    def _leading_exchanges(self, rank: int) -> list[Entry]:
        """The sends and receives at the front of its queue, which may be one batch."""
        return list(takewhile(lambda entry: entry.is_point_to_point, self._ranks[rank].pending))

    def _is_answered(self, entry: Entry, peer: int) -> bool:
        answer = _answer_to(entry.operation)
        theirs = self._leading_exchanges(peer) if peer in self._ranks else []
        return any(each.group == entry.group and each.operation == answer for each in theirs)

    @cached_property
    def _calls(self) -> dict[tuple[str, int], dict[int, Entry]]:
        """Each rank's oldest unfinished collective in each group, with the ranks for which it is that."""
        calls: dict[tuple[str, int], dict[int, Entry]] = {}
        for rank, state in self._ranks.items():
            for entry in (entry for entry in state.oldest if entry.group not in self._misnumbered):
                calls.setdefault((entry.group, entry.number), {})[rank] = entry
        return calls

    def _notice_failures(self) -> None:
        """Gloo retires an operation that failed as if it had succeeded. It did not, if a member never entered it."""
        for group, members in self.groups.items():
            states = [self._ranks[rank] for rank in members if rank in self._ranks]
            known = (state for state in states if group in state.entered or state.shows_every_group)
            fewest = min((state.entered.get(group, 0) for state in known), default=0)
            for state in states:
                entry = state.collectives.get((group, fewest + 1))
                if entry and entry.retired and entry.state != "completed" and not state.pending:
                    state.pending, state.oldest = [entry], [entry]

    def _stalled(self) -> Iterator[tuple[int, str]]:
        """Ranks whose very oldest operation is a collective that lacks nothing from its peers, who all left dumps."""
        for rank, state in self._ranks.items():
            for entry in state.pending[:1]:
                if not entry.is_point_to_point and (peer := self._finisher(rank, entry)) is not None:
                    yield rank, f"rank {rank} is still in {self._name({rank: entry})}, which rank {peer} has finished"

    def _finisher(self, rank: int, entry: Entry) -> int | None:
        group, peers = entry.group, [peer for peer in self.groups[entry.group] if peer != rank]
        if group in self._misnumbered or group not in self._ordered or not self._ranks.keys() >= set(peers):
            return None
        finished = [peer for peer in peers if self._ranks[peer].completed.get(group, 0) >= entry.number]
        if entry.operation.startswith(_NEEDS_EVERYONE):
            return finished[0] if finished else None
        # Each may have finished a rooted call, or an all-to-all, with another idea of what this rank was to get.
        return next((peer for peer in finished if self._needs_everyone_later(peer, entry)), None)

    def _needs_everyone_later(self, peer: int, entry: Entry) -> bool:
        """Or whether the peer's dump no longer shows the calls that it has finished since."""
        state = self._ranks[peer]
        latest = state.collectives.get((entry.group, state.completed[entry.group]))
        return state.completed[entry.group] > entry.number and (
            not latest or latest.operation.startswith(_NEEDS_EVERYONE)
        )

    def _waits(self, stalled: set[int]) -> Iterator[Wait]:
        for (group, number), holders in self._calls.items():
            if waiting := [rank for rank in holders if rank not in stalled]:
                absent = [rank for rank in self.groups[group] if not self._has_entered(rank, group, number)]
                yield Wait(self._name(holders), waiting, absent)
        for rank, state in self._ranks.items():
            distinct = {(each.group, each.profiling_name): each for each in state.pending if each.is_point_to_point}
            if rank not in stalled:
                yield from filter(None, (self._exchange(rank, entry) for entry in distinct.values()))

    def _peer(self, entry: Entry) -> int | None:
        peers, members = _PEERS.search(entry.operation), self.groups[entry.group]
        is_known = peers and entry.group in self._ordered and int(peers[2]) < len(members)
        return members[int(peers[2])] if peers and is_known else None

    def _exchange(self, rank: int, entry: Entry) -> Wait | None:
        """The wait in a send or a receive, if its peer is known. A peer that has done its part is not waited for."""
        if (peer := self._peer(entry)) is None:
            return None
        pairs = self._paired(rank, self._ranks[rank].messages[entry.group, entry.operation])
        is_done = any(own is entry and theirs not in self._ranks[peer].pending for _, own, theirs in pairs)
        call = f"a {entry.operation.split()[0]} with {name_ranks([peer])} in group {entry.group}"
        return Wait(call, [rank], [] if is_done else [peer], is_collective=False)

    def _has_entered(self, rank: int, group: str, number: int) -> bool:
        return rank in self._ranks and self._ranks[rank].entered.get(group, 0) >= number

    @staticmethod
    def _name(holders: Mapping[int, Entry]) -> str:
        entry = next(iter(holders.values()))
        description = "" if entry.process_group[1] in ("", "undefined") else f" ({entry.process_group[1]})"
        return f"{entry.operation} {entry.number} of group {entry.group}{description}"
