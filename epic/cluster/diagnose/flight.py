"""Hangs, from Flight Recorder dumps. A rank queues many operations ahead, so it may wait in several at once."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import takewhile

from epic.cluster.diagnose.backlog import Backlog
from epic.cluster.diagnose.dumps import Dump, Entry
from epic.cluster.diagnose.findings import Finding, Verdict
from epic.cluster.diagnose.waits import Wait, deadlock, disagreement, not_entered, roots
from epic.phrases import name_ranks, they

_DEFAULT_GROUP = "0"
_PEERS = re.compile(r"(\d{1,9})(?:->|<-)(\d{1,9})")
_SAME_SHAPE_EVERYWHERE = ("all_reduce", "allreduce", "broadcast", "reduce", "all_gather_base", "reduce_scatter_base")
_SHOWN = 3


def _signature(entry: Entry) -> str:
    """Other collectives may have another shape on each rank."""
    if entry.operation not in _SAME_SHAPE_EVERYWHERE:
        return entry.operation
    sizes = (math.prod(shape) for shape in entry.input_sizes)
    return f"{entry.operation} of {', '.join(dict.fromkeys(entry.input_dtypes))}[{sum(sizes)}]"


class Flight:
    def __init__(self, dumps: Mapping[int, Dump]) -> None:
        self.dumps, self._ranks = dumps, {rank: Backlog(dump) for rank, dump in sorted(dumps.items())}
        self.groups: dict[str, list[int]] = {}
        """In the order of their own ranks, where some dump gives it."""
        for dump in dumps.values():
            for name, config in dump.pg_config.items():
                if name not in self.groups and (members := config.members):
                    self.groups[name] = members
        self._ordered = {*self.groups, _DEFAULT_GROUP}
        self.everyone = sorted({*dumps, *(rank for members in self.groups.values() for rank in members)})
        self.groups.setdefault(_DEFAULT_GROUP, self.everyone)
        for rank, dump in sorted(dumps.items()):
            for name in {entry.group for entry in dump.entries} - self._ordered:
                self.groups.setdefault(name, []).append(rank)
        self._notice_failures()

    def findings(self) -> list[Finding]:
        differing = [
            finding
            for (group, number), holders in self._calls.items()
            if (finding := disagreement(self._name(holders), self._signatures(group, number)))
        ][:1]
        stalled = dict(self._stalled())
        waits = list(self._waits(set(stalled)))
        findings = [*differing]
        if stalled:
            lines = [*stalled.values()][:_SHOWN]
            lines += [f"so {they(stalled, 'waits', 'wait')} for no peer, but for a device"]
            findings.append(Finding(Verdict.HARDWARE, tuple(stalled), tuple(lines)))
        idle = roots(waits) - set(stalled)
        if idle & self.dumps.keys():
            findings.append(not_entered(idle & self.dumps.keys(), waits))
        if findings or not waits:
            return findings
        if idle:
            unknown = f"{they(idle, 'is', 'are')} waited for and left no dump, as a rank that has died would not"
            return [Finding(Verdict.UNDECIDED, (), (*not_entered(idle, waits).evidence[:1], unknown))]
        return [self._by_order()]

    def _by_order(self) -> Finding:
        """Everyone who is waited for waits too. A call that is queued behind another may never have begun."""
        firsts: dict[tuple[str, int], dict[int, Entry]] = {}
        exchanges: list[Wait] = []
        for rank, state in self._ranks.items():
            if state.pending and not (entry := state.pending[0]).is_point_to_point:
                firsts.setdefault((entry.group, entry.number), {})[rank] = entry
            for entry in self._leading_exchanges(rank):
                if wait := self._exchange(rank, entry):
                    absent = [] if self._is_answered(entry, wait.absent[0]) else wait.absent
                    exchanges.append(Wait(wait.call, wait.waiting, absent, is_collective=False))
        waits = {
            call: Wait(self._name(holders), [*holders], self._short_of(*call, holders), verb="reached")
            for call, holders in firsts.items()
        }
        if complete := [wait for wait in (*waits.values(), *exchanges) if not wait.absent]:
            unknown = "a device or the network is at fault, and dumps hold no counts that say where"
            return Finding(Verdict.HARDWARE, (), (str(complete[0]), unknown))
        if not waits and not exchanges:
            return Finding(Verdict.UNDECIDED, (), ("ranks wait in sends or receives whose peers are not recorded",))
        circle = deadlock([*waits.values(), *exchanges])
        if any(state.pending[0].is_point_to_point for state in self._ranks.values() if state.pending):
            # A missing send looks the same as a receive too many.
            return Finding(Verdict.UNDECIDED, (), circle.evidence)
        if skippers := {rank for call, wait in waits.items() for rank in self._skippers(*call, wait)}:
            line = f"{they(skippers, 'has', 'have')} gone on to a call that the others queued later"
            return Finding(Verdict.NOT_ENTERED, tuple(sorted(skippers)), (*circle.evidence, line))
        return circle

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
        answer = _PEERS.sub(r"\2<-\1" if "->" in entry.operation else r"\2->\1", entry.operation.split()[-1])
        theirs = self._leading_exchanges(peer) if peer in self._ranks else []
        return any(each.group == entry.group and each.operation.endswith(f" {answer}") for each in theirs)

    @cached_property
    def _calls(self) -> dict[tuple[str, int], dict[int, Entry]]:
        """Each rank's oldest unfinished collective in each group, with the ranks for which it is that."""
        calls: dict[tuple[str, int], dict[int, Entry]] = {}
        for rank, state in self._ranks.items():
            for entry in state.oldest:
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
        """Ranks whose very oldest operation is a collective that a peer has completed: nothing is missing from it."""
        furthest: dict[str, tuple[int, int]] = {}
        for rank, state in self._ranks.items():
            for group, number in state.completed.items():
                furthest[group] = max(furthest.get(group, (0, 0)), (number, rank))
        for rank, state in self._ranks.items():
            for entry in (entry for entry in state.pending[:1] if not entry.is_point_to_point):
                number, peer = furthest.get(entry.group, (0, 0))
                # A peer can finish a rooted collective without this rank, but not the calls after it too.
                if number >= entry.number + (entry.operation in ("broadcast", "reduce", "gather", "scatter")):
                    yield (
                        rank,
                        f"rank {rank} is still in {self._name({rank: entry})}, and rank {peer} has finished {number}",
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

    def _exchange(self, rank: int, entry: Entry) -> Wait | None:
        """The wait in a send or a receive, if its peer is known."""
        peers, members = _PEERS.search(entry.operation), self.groups[entry.group]
        if not peers or entry.group not in self._ordered or int(peers[2]) >= len(members):
            return None
        peer = members[int(peers[2])]
        call = f"a {entry.operation.split()[0]} with {name_ranks([peer])} in group {entry.group}"
        return Wait(call, [rank], [peer], is_collective=False)

    def _has_entered(self, rank: int, group: str, number: int) -> bool:
        return rank in self._ranks and self._ranks[rank].entered.get(group, 0) >= number

    def _signatures(self, group: str, number: int) -> dict[int, str]:
        states = ((rank, self._ranks[rank]) for rank in self.groups[group] if rank in self._ranks)
        return {rank: _signature(entry) for rank, state in states if (entry := state.collectives.get((group, number)))}

    @staticmethod
    def _name(holders: Mapping[int, Entry]) -> str:
        entry = next(iter(holders.values()))
        description = "" if entry.process_group[1] in ("", "undefined") else f" ({entry.process_group[1]})"
        return f"{entry.operation} {entry.number} of group {entry.group}{description}"
