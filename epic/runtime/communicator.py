"""The Python communicator, and the two ways to get one."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any
from weakref import WeakSet

from epic.control.client.environment import is_reproducible, setting
from epic.control.client.session import DEFAULT_TIMEOUT, Membership, Site
from epic.control.telemetry.records import REFORMED
from epic.runtime.arguments import checked_timeout, group_tolerance, job_tolerance, whole_number
from epic.runtime.collectives import Collectives, close_comm, open_comm
from epic.runtime.comm import OwnNics
from epic.runtime.migration import Migration, checked_moves, hand_over, own_host, standing_in
from epic.support.errors import InputError

_connections = count()


class Communicator(Collectives):
    """One rank of a group, from `epic.connect()`. Every rank makes the same calls in the same order.

    A buffer is a NumPy array, a CPU tensor, or anything with the buffer protocol, of any shape and strides.
    A call works in place unless it is given `out`, and returns the buffer that holds the result. `timeout` is how
    many seconds it may go without progress. A CollectiveError ends the communicator; an InputError does not.
    """

    def __init__(self, membership: Membership, root: Communicator | None = None, *, record_flags: int = 0) -> None:
        super().__init__(membership, record_flags=record_flags)
        self._root = root
        self._subgroups: dict[tuple[int, ...], int] = {}
        self._descendants: WeakSet[Communicator] = WeakSet()
        if root:
            root._descendants.add(self)

    def subgroup(
        self, ranks: Sequence[int], *, use_switches: bool = True, tolerance: float | str | None = None
    ) -> Communicator:
        """A communicator of these ranks, in this order. They all call it, and no other rank does."""
        self._require_owner()
        try:
            members = tuple(whole_number(rank, "each rank of a subgroup") for rank in ranks)
        except TypeError:
            raise InputError(f"a subgroup needs a list of ranks, not {ranks!r}") from None
        if self.rank not in members or len(set(members)) < len(members) or not set(members) <= set(range(self.size)):
            raise InputError(f"a subgroup needs distinct ranks below {self.size}, among them this one, {self.rank}")
        chosen = group_tolerance(tolerance, self._membership.site.tolerance)
        number = self._subgroups[members] = self._subgroups.get(members, 0) + 1
        name = f"{hashlib.sha256(repr(members).encode()).hexdigest()[:12]}.{number}"
        membership = self._membership.subgroup(name, members.index(self.rank), len(members), bool(use_switches), chosen)
        return Communicator(membership, self._root or self)

    def migrate(self, moves: Mapping[int, str | int], state: Any = None, *, timeout: float = 60.0) -> Migration:
        """Moves ranks to other hosts, all or none. Every rank calls it with the same `moves`, and gets one verdict.

        Each rank in `moves` sends its `state` to the process that waits in `epic.take_over()` on its new host. If the
        result is `committed`, their communicators are closed, and the others' now lead to the replacements. If not,
        nothing has changed. `timeout` is how many seconds all of it may take.
        """
        if self._is_closed or self._root:
            raise InputError("the communicator is closed" if self._is_closed else "a subgroup cannot migrate")
        moves, seconds = checked_moves(moves, self.size), checked_timeout(timeout)
        if self._membership.site.reproducible:
            raise InputError("a reproducible group cannot migrate, since other hosts may add in another order")
        self._await_submitted()
        has_subgroups = any(not each._is_closed for each in self._descendants)
        with self._lock:
            try:
                outcome, successor = hand_over(self._membership, moves, state, seconds, has_subgroups)
                if successor:
                    self._reform(successor)
            except BaseException:
                self.abort()  # This rank no longer knows which group the others are in.
                raise
        if outcome.has_left:
            self.close()
        return outcome

    def _reform(self, successor: Membership) -> None:
        old, membership = self._comm, self._membership
        self._comm, self._membership, self._subgroups = open_comm(successor, REFORMED), successor, {}
        close_comm(old, membership)
        if membership.is_aborted:
            self.abort()


def _number(name: str, given: Any) -> int:
    value = setting(name, given)
    try:
        return int(value) if isinstance(value, str) else whole_number(value, name)
    except ValueError as error:
        raise InputError(f"RANK and WORLD_SIZE must be numbers: {error}") from None


def connect(
    *,
    rank: int | None = None,
    size: int | None = None,
    group: str | None = None,
    manager: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    tolerance: float | str | None = None,
    reproducible: bool | None = None,
) -> Communicator:
    """Joins all the ranks of this job. Every rank calls it, and it returns when all have.

    `epicc launch` sets what is left out: RANK, WORLD_SIZE, EPIC_MANAGER, and EPIC_JOB, from which the group's name
    is made. `timeout` is how many seconds joining, and later any call, may go without progress. `tolerance` is that
    of its float sums: "ring", "default" or a number, in place of EPIC_TOLERANCE. With `reproducible`, in place of
    EPIC_REPRODUCIBLE, the same inputs give the same bits whatever becomes of the switches.
    """
    rank, size = _number("RANK", rank), _number("WORLD_SIZE", size)
    key = str(group) if group else f"{setting('EPIC_JOB')}/{next(_connections)}"
    seconds, chosen = checked_timeout(timeout), job_tolerance(tolerance)
    wishes: dict[str, Any] = {"tolerance": chosen, "reproducible": is_reproducible(reproducible), "nics": OwnNics()}
    return Communicator(Membership(key, rank, size, manager=manager, timeout=seconds, **wishes))


def take_over(
    *,
    load: Callable[[Any], object] | None = None,
    host: str | int | None = None,
    group: str | None = None,
    manager: str | None = None,
    wait: float = DEFAULT_TIMEOUT,
    timeout: float = DEFAULT_TIMEOUT,
    tolerance: float | str | None = None,
) -> tuple[Communicator, Any]:
    """Waits up to `wait` seconds for the job to move a rank to this host. Returns that rank's communicator and state.

    `load` is called with the state while the old worker can still go on; if it raises, the migration is called off.
    `host` is by default EPIC_HOST, or else the host that RANK would have. The rest is as for `connect`.
    A CollectiveError means that this process has no rank, and may stand by again.
    """
    site = Site(
        str(setting("EPIC_MANAGER", manager)), own_host(host), checked_timeout(timeout), job_tolerance(tolerance)
    )
    job = str(group) if group else f"{setting('EPIC_JOB')}/0"
    with standing_in(site, job, checked_timeout(wait), load) as (successor, state):
        return Communicator(successor, record_flags=REFORMED), state
