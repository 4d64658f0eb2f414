"""Hangs, from Flight Recorder dumps. A rank queues many operations ahead, so it may wait in several at once."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from epic.cluster.diagnose.dumps import Dump, Entry
from epic.cluster.diagnose.findings import Finding, Verdict, name_ranks, they
from epic.cluster.diagnose.waits import Wait, deadlock, disagreement, not_entered, roots

_DEFAULT_GROUP = "0"
_PEERS = re.compile(r"(\d{1,9})(?:->|<-)(\d{1,9})")
_SAME_SHAPE_EVERYWHERE = ("all_reduce", "allreduce", "broadcast", "reduce", "all_gather_base", "reduce_scatter_base")
_SHOWN = 3


class _Rank:
    def __init__(self, dump: Dump) -> None:
        self.entered: dict[str, int] = {}
        """By group, the latest collective."""
        self.completed: dict[str, int] = {}
        """By group, the latest that is known to have succeeded."""
        self.pending: list[Entry] = []
        self.collectives: dict[tuple[str, int], Entry] = {}
        for entry in dump.entries:
            status = dump.pg_status.get(-1 if entry.pg_id is None else entry.pg_id)
            is_point_to_point = _is_point_to_point(entry)
            # NCCL's watchdog retires an operation that has timed out, too.
            is_given_up = status and not is_point_to_point and 0 <= status.last_completed_collective < entry.number
            if entry.state != "completed" and (not entry.retired or is_given_up):
                self.pending.append(entry)
            if not is_point_to_point:
                self.collectives[entry.group, entry.number] = entry
                self.entered[entry.group] = max(self.entered.get(entry.group, 0), entry.number)
                if entry.state == "completed":
                    self.completed[entry.group] = max(self.completed.get(entry.group, 0), entry.number)
        # A group's collectives finish in order, and a dump may leave out those that have.
        oldest = {entry.group: entry for entry in reversed(self.pending) if not _is_point_to_point(entry)}
        self.oldest = list(reversed(oldest.values()))
        for entry in self.oldest:
            status = dump.pg_status.get(-1 if entry.pg_id is None else entry.pg_id)
            if status and status.last_completed_collective == entry.number - 1:
                self.completed[entry.group] = entry.number - 1


def _is_point_to_point(entry: Entry) -> bool:
    return entry.is_p2p or entry.operation.startswith(("send", "recv"))


def _signature(entry: Entry) -> str:
    """Other collectives may have another shape on each rank."""
    if entry.operation not in _SAME_SHAPE_EVERYWHERE:
        return entry.operation
    sizes = (math.prod(shape) for shape in entry.input_sizes)
    return f"{entry.operation} of {', '.join(dict.fromkeys(entry.input_dtypes))}[{sum(sizes)}]"


class Flight:
    def __init__(self, dumps: Mapping[int, Dump]) -> None:
        self.dumps, self._ranks = dumps, {rank: _Rank(dump) for rank, dump in sorted(dumps.items())}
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
        if complete := [wait for wait in waits if not wait.absent]:
            unknown = "a device or the network is at fault, and dumps hold no counts that say where"
            return [Finding(Verdict.HARDWARE, (), (str(complete[0]), unknown))]
        return [deadlock(waits)]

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
            fewest = min((state.entered[group] for state in states if group in state.entered), default=0)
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
            for entry in (entry for entry in state.pending[:1] if not _is_point_to_point(entry)):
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
            distinct = {(each.group, each.profiling_name): each for each in state.pending if _is_point_to_point(each)}
            for entry in distinct.values():
                peers, members = _PEERS.search(entry.profiling_name), self.groups[entry.group]
                if peers and rank not in stalled and entry.group in self._ordered and int(peers[2]) < len(members):
                    peer = members[int(peers[2])]
                    call = f"a {entry.operation.split()[0]} with {name_ranks([peer])} in group {entry.group}"
                    yield Wait(call, [rank], [peer], is_collective=False)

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
