"""A rank's side of the manager: joining groups, and keeping its lease."""

from __future__ import annotations

import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from epic.control.messages import (
    REVISION,
    SERVICE,
    SWITCHES_FAILED,
    Admission,
    Attempt,
    Join,
    MemberId,
    Turn,
    Welcome,
    job_of,
)
from epic.control.rpc import Client, Security, Unable, Unreachable
from epic.ir.host import Options
from epic.ir.program import RING, Tolerance
from epic.ir.types import CallTolerance
from epic.support.complaints import Complaint
from epic.support.errors import CollectiveError, EpicError, InputError
from epic.support.log import start_log
from epic.support.phrases import name_ranks

DEFAULT_ADDRESS = "127.0.0.1:4790"
DEFAULT_TIMEOUT = 600.0
FIRST_CONTACT_SECONDS = 30.0
LEAVE_SECONDS = _TURN_ATTEMPT_SECONDS = 2.0
_EXPLAIN_CONNECTING_SECONDS = 0.1
_log = logging.getLogger(__name__)


def manager_client(address: str) -> Client:
    trusted = os.environ.get("EPIC_MANAGER_CA")
    return Client(SERVICE, address, Security(os.environ.get("EPIC_TOKEN", ""), Path(trusted) if trusted else None))


def setting(name: str, given: Any = None) -> Any:
    value = os.environ.get(name) if given is None else given
    if value is None or (isinstance(value, str) and not value):
        raise InputError(f"{name} is not set: start this with `epicc launch`, or see docs/reference/manager.md")
    return value


def _attempt() -> Attempt:
    restarts = os.environ.get("SLURM_RESTART_COUNT", "")
    return Attempt(os.environ.get("SLURM_JOB_ID", ""), int(restarts) if restarts.isdecimal() else 0)


class _Lease:
    """One for each process and manager."""

    def __init__(self, address: str) -> None:
        self.client, self.process = manager_client(address), uuid.uuid4().hex
        self._renewer: threading.Thread | None = None
        self._members: dict[MemberId, bool] = {}
        """Whether each has been granted, or only asked for."""
        self._firsts: dict[str, MemberId] = {}
        """By job, the first group that it joined, even if it has left."""
        self._undelivered: list[tuple[str, MemberId]] = []
        self._lock, self._delivering = threading.Lock(), threading.Lock()

    def take(self, member: MemberId) -> MemberId | None:
        """Returns the first of its other memberships in that job, or else the one with which it began."""
        with self._lock:
            if member in self._members:
                raise InputError(f"this process is rank {member.rank} of '{member.group}' already: give another name")
            self._members[member] = False
            granted = (each for each, is_granted in self._members.items() if is_granted)
            job = job_of(member.group)
            return next((each for each in granted if job_of(each.group) == job), self._firsts.get(job))

    def is_member_of(self, job: str) -> bool:
        return any(job_of(member.group) == job for member in list(self._members))

    def give_up(self, member: MemberId) -> None:
        with self._lock:
            self._members.pop(member, None)

    def tell(self, method: str, member: MemberId) -> None:
        """Now if the manager can take it, and otherwise with a later renewal."""
        try:
            self._deliver(method, member, LEAVE_SECONDS)
        except (Unreachable, Unable) as error:
            _log.info("'%s' of group %a will be sent again: %s", method, member.group, error)
            self._undelivered.append((method, member))

    def catch_up(self, seconds: float, group: str | None = None) -> None:
        """Raises if something is left to tell, of that group or of any."""
        with self._delivering:
            failure = None
            for method, member in list(self._undelivered):
                try:
                    self._deliver(method, member, seconds)
                    self._undelivered.remove((method, member))
                except Unable as error:
                    if group in (None, member.group):
                        failure = error
            if failure:
                raise failure

    def _deliver(self, method: str, member: MemberId, seconds: float) -> None:
        """Raises only what a later try may overcome."""
        try:
            self.client.call(method, member, None, seconds)
        except (Unreachable, Unable):
            raise
        except EpicError as error:
            _log.warning("'%s' of group %a is given up: %s", method, member.group, error)

    def keep(self, member: MemberId, seconds: float) -> None:
        with self._lock:
            self._members[member] = True
            if self._firsts.setdefault(job_of(member.group), member).group == member.group:
                self._firsts[job_of(member.group)] = member  # It may have come back as another rank.
            if self._renewer is None:
                self._renewer = threading.Thread(target=self._renew_forever, args=(seconds / 4,), daemon=True)
                self._renewer.start()

    def _renew_forever(self, interval: float) -> None:
        complaint = Complaint(_log, "running groups go on, but the manager cannot be kept up to date")
        while True:
            # A process that is in no group has nothing to lose.
            with complaint.instead_of(EpicError) if self._members else suppress(EpicError):
                self.client.call("renew", self.process, None, interval)
                self.catch_up(interval)
            time.sleep(interval)


_leases: dict[tuple[str, int], _Lease] = {}


def require_own_job(key: str) -> None:
    """A forked child would take the names of its parent's next groups, or the place of its present ones."""
    for (_, pid), lease in list(_leases.items()):
        if pid != os.getpid() and lease.is_member_of(job_of(key)):
            raise InputError(f"process {pid} is in the job '{job_of(key)}', and a forked child cannot join it too")


@dataclass(frozen=True)
class Site:
    """Where a process is, and which manager it answers to."""

    manager: str
    host: str | int
    timeout: float
    tolerance: Tolerance = None

    @property
    def lease(self) -> _Lease:
        key = self.manager, os.getpid()
        # Threads that race get the same one, which functools.cache does not promise.
        return _leases.get(key) or _leases.setdefault(key, _Lease(self.manager))


class Membership:
    """Returns once every rank has joined."""

    def __init__(
        self,
        key: str,
        rank: int,
        ranks: int,
        *,
        place: int | None = None,
        manager: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        wants_switches: bool = True,
        can_take_turns: bool = True,
        host: str | int | None = None,
        welcome: Welcome | None = None,
        process: str | None = None,
        tolerance: Tolerance = None,
        revision: int = REVISION,
    ) -> None:
        """`place` is the process's rank in its whole job, which picks its host unless `host` or EPIC_HOST names it.

        With a `welcome`, the manager has already admitted it. `process` names another process for which this one joins.
        """
        start_log()
        require_own_job(key)
        if host is None:
            host = os.environ.get("EPIC_HOST") or (rank if place is None else place)
        self.site = Site(str(setting("EPIC_MANAGER", manager)), host, timeout, tolerance)
        self.is_aborted, self.migrations = False, count()
        lease = self.site.lease
        lease.process = process or lease.process
        self._lease, self._client, self._timeout, self._turns = lease, lease.client, timeout, count()
        self.member, self._has_fallen_back = MemberId(key, rank, lease.process), False
        earlier, number = lease.take(self.member), None if tolerance == RING else tolerance
        try:
            request = Join(
                self.member, ranks, host, wants_switches, can_take_turns, {}, _attempt(), earlier, revision, number
            )
            welcome = welcome or self._join(request)
        except Unreachable:
            lease.give_up(self.member)
            raise
        except BaseException:
            self.leave()
            raise
        assert welcome.config
        self.config, self.hosts, self.takes_turns = welcome.config, welcome.hosts, welcome.takes_turns
        # The manager gives every group a new epoch, so there is nothing stale to check for.
        self.options = Options(
            round(timeout * 1e9), welcome.min_retransmit_ns, fresh_switches=1, takes_turns=self.takes_turns
        )
        if tolerance == RING:
            self.options = replace(self.options, tolerance=CallTolerance.TOLERANCE_RING)
        lease.keep(self.member, welcome.lease_seconds)
        _log.info("rank %d of %d has joined group %a, on %s", rank, ranks, key, self.hosts[rank])
        if welcome.fallback:
            self._say_fallback(welcome.fallback)

    @classmethod
    def admitted(cls, site: Site, admission: Admission) -> Membership:
        member, welcome = admission.member, admission.welcome
        ranks = len(welcome.hosts)
        return cls(
            member.group,
            member.rank,
            ranks,
            manager=site.manager,
            timeout=site.timeout,
            host=site.host,
            welcome=welcome,
            tolerance=site.tolerance,
        )

    def _join(self, request: Join) -> Welcome:
        deadline, patience = time.monotonic() + self._timeout, min(self._timeout + 1, FIRST_CONTACT_SECONDS)
        self._lease.catch_up(patience, self.member.group)  # Or it might be welcomed back to a group that it has left.
        while True:
            welcome: Welcome = self._call("join", request, Welcome, patience)
            if welcome.config:
                return welcome
            if time.monotonic() > deadline:
                if welcome.missing:
                    raise CollectiveError(f"{name_ranks(welcome.missing)} did not join within {self._timeout:g} s")
                gone = f"{name_ranks(welcome.gone)} had joined, but gave up waiting or died before the last rank came"
                raise CollectiveError(f"the group did not form within {self._timeout:g} s: {gone}")

    def _call(self, method: str, request: Any, shape: Any, seconds: float) -> Any:
        """Every request can be repeated."""
        patience = _TURN_ATTEMPT_SECONDS if isinstance(request, Turn) else seconds
        return self._client.insist(method, request, shape, seconds, patience, lambda: self.is_aborted)

    @contextmanager
    def turn(self, seconds: float) -> Iterator[bool]:
        """Yields whether the group has the switches for one collective."""
        turn = Turn(self.member, next(self._turns))
        granted = self._call("begin_turn", turn, bool, seconds)
        try:
            yield granted
        finally:
            with suppress(EpicError):  # The next turn ends it too, and so does leaving.
                self._call("end_turn", turn, None, min(seconds, LEAVE_SECONDS))

    def subgroup(self, name: str, rank: int, ranks: int, wants_switches: bool, tolerance: Tolerance) -> Membership:
        key = f"{self.member.group}/{name}"
        return Membership(
            key,
            rank,
            ranks,
            host=self.site.host,
            manager=self.site.manager,
            timeout=self._timeout,
            wants_switches=wants_switches,
            tolerance=tolerance,
        )

    def loss(self) -> str:
        """Why the manager has taken this rank's place away, if it has. To the rank that looks like a dead switch."""
        try:
            return str(self._client.call("explain", self.member, str, LEAVE_SECONDS, _EXPLAIN_CONNECTING_SECONDS))
        except EpicError as error:
            _log.info("cannot ask whether group %a still has its place: %s", self.member.group, error)
            return ""

    def fall_back(self) -> None:
        """The ranks have given up their switches."""
        if not self._has_fallen_back:
            self._has_fallen_back = True
            self._say_fallback(self.loss() or SWITCHES_FAILED)
            self._lease.tell("fall_back", self.member)

    def _say_fallback(self, reason: str) -> None:
        """Rank 0 warns for the whole group."""
        level = logging.INFO if self.member.rank else logging.WARNING
        _log.log(level, "group %a falls back to the hosts: %s", self.member.group, reason)

    def leave(self) -> None:
        _log.info("rank %d leaves group %a", self.member.rank, self.member.group)
        self._lease.tell("leave", self.member)
        self._lease.give_up(self.member)
