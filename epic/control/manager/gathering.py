"""The ranks that wait for the rest of their group. Some may be what a crashed run of the same job has left."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from epic.control.messages import Attempt, Join, MemberId, PairsWanted, Welcome
from epic.support.errors import EpicError, InputError

POLL_SECONDS = 0.25
"""A waiting rank asks again this often."""
_SILENT_SECONDS = 4 * POLL_SECONDS


@dataclass
class _Waiter:
    join: Join
    host: str
    heard: float


def require_current(attempt: Attempt, other: Attempt) -> None:
    if attempt.precedes(other):
        raise InputError("Slurm has started this job again, and this process belongs to an earlier run")


class Gathering:
    def __init__(self) -> None:
        self.touched = time.monotonic()
        self._waiters: dict[int, _Waiter] = {}
        self._gave_up: set[int] = set()
        self._refused: dict[MemberId, EpicError] = {}
        self._latest_arrival = 0.0
        self.pairs_wanted: dict[int, PairsWanted] = {}
        """By rank, as of the last time that all were there."""

    @property
    def joins(self) -> dict[str, Join]:
        """By host, in rank order."""
        return {waiter.host: waiter.join for _, waiter in sorted(self._waiters.items())}

    def note(self, join: Join, host: str) -> None:
        """A rank has arrived, or asks again."""
        member, self.touched = join.member, time.monotonic()
        self.raise_if_refused(member)
        if (waiter := self._waiters.get(member.rank)) and waiter.join == join:
            waiter.heard = self.touched
            return
        if not waiter or waiter.join.member != member:
            self.pairs_wanted = {}
        for other in list(self._waiters.values()):
            self._make_room(join, host, other)
        if member.rank in self._gave_up:  # The job is trying again.
            self._gave_up.clear()
        self._waiters[member.rank] = _Waiter(join, host, self.touched)
        self._latest_arrival = self.touched

    def is_complete(self, ranks: int) -> bool:
        return len(self._waiters) == ranks and not self._silent()

    def lacks_pairs(self) -> set[int]:
        return {rank for rank, each in self._waiters.items() if rank in self.pairs_wanted and not each.join.queue_pairs}

    def unfinished(self, rank: int, ranks: int) -> Welcome:
        gone = (self._gave_up | self._silent()).intersection(range(ranks))
        missing = tuple(sorted((set(range(ranks)) - self._waiters.keys() | self.lacks_pairs()) - gone))
        return Welcome(missing, gone=tuple(sorted(gone)), pairs_wanted=self.pairs_wanted.get(rank))

    def drop(self, member: MemberId) -> None:
        self._refused.pop(member, None)
        if (waiter := self._waiters.get(member.rank)) and waiter.join.member == member:
            del self._waiters[member.rank]
            self._gave_up.add(member.rank)

    def sift(self, require: Callable[[Join], None]) -> None:
        """Refuses the waiters for which that raises."""
        for rank, waiter in list(self._waiters.items()):
            try:
                require(waiter.join)
            except InputError as error:
                self._refused[waiter.join.member] = error
                del self._waiters[rank]

    def fail(self, error: EpicError) -> None:
        """The group could not be formed, and every rank is to hear why."""
        self._refused |= {waiter.join.member: error for waiter in self._waiters.values()}
        self._waiters.clear()

    def raise_if_refused(self, member: MemberId) -> None:
        if error := self._refused.get(member):
            raise type(error)(str(error))

    def _silent(self) -> set[int]:
        """Those that may have died before the latest rank came. No group is formed with them."""
        return {rank for rank, each in self._waiters.items() if each.heard < self._latest_arrival - POLL_SECONDS}

    def _make_room(self, join: Join, host: str, other: _Waiter) -> None:
        """A later run takes the place of an earlier one. Ranks of one run that contradict each other are refused."""
        rank, theirs = other.join.member.rank, other.join
        require_current(join.attempt, theirs.attempt)
        if rank == join.member.rank or theirs.attempt.precedes(join.attempt):
            causes = "the job was started again, or two processes have the same rank"
            if theirs.member != join.member:
                self._refused[theirs.member] = InputError(
                    f"another process has taken the place of rank {rank}: {causes}"
                )
        elif not (contradiction := _contradiction(join, host, other)):
            return
        elif self.touched - other.heard < _SILENT_SECONDS:
            raise InputError(f"rank {rank} {contradiction}")
        del self._waiters[rank]


def _contradiction(join: Join, host: str, other: _Waiter) -> str:
    if other.join.ranks != join.ranks:
        return f"says that the group has {other.join.ranks} ranks, not {join.ranks}"
    if other.join.revision != join.revision:
        return "uses another release of the library, which cannot be in one group with this one"
    if other.join.tolerance != join.tolerance:
        return "asks for another tolerance: give every rank the same EPIC_TOLERANCE"
    if other.join.reproducible != join.reproducible:
        return "disagrees about being reproducible: give every rank the same EPIC_REPRODUCIBLE"
    return f"has already joined from {host}" if other.host == host else ""
