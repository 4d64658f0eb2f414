"""A process's standing with one manager: its groups, what it has yet to tell, and the thread that keeps them up."""

from __future__ import annotations

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from epic.control.client.courier import Courier
from epic.control.messages import SERVICE, MemberId, Setback, Usage, Welcome, job_of
from epic.control.rpc import Client, Security, Unable, Unreachable
from epic.ir.host import GroupConfig
from epic.support.complaints import Complaint
from epic.support.errors import EpicError, InputError

LEAVE_SECONDS = 2.0
_LOOK_SECONDS, _RETURN_SECONDS = 1.0, 30.0
_LAST_TRIES = 4
_log = logging.getLogger(__name__)


def manager_client(address: str) -> Client:
    trusted = os.environ.get("EPIC_MANAGER_CA")
    return Client(SERVICE, address, Security(os.environ.get("EPIC_TOKEN", ""), Path(trusted) if trusted else None))


class Watched(Protocol):
    """A group that is open."""

    def wish(self) -> Setback | None:
        """If it would like a new tree."""

    def accept(self, welcome: Welcome) -> None: ...
    def news(self) -> Usage | None:
        """If it has any since `has_told`."""

    def has_told(self, usage: Usage) -> None: ...


class Lease:
    def __init__(self, address: str) -> None:
        self.client, self.process = manager_client(address), uuid.uuid4().hex
        self.courier = Courier(self.client)
        self.watched: dict[MemberId, Watched] = {}
        self._threads: set[str] = set()
        self._members: dict[MemberId, bool] = {}
        """Whether each has been granted, or only asked for."""
        self._firsts: dict[str, MemberId] = {}
        """By job, the first group that it joined, even if it has left."""
        self._undelivered: list[tuple[str, MemberId, object]] = []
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

    def tell(self, method: str, member: MemberId, request: object) -> None:
        """Now if the manager can take it, and otherwise with a later renewal."""
        try:
            self._deliver(method, member, request, LEAVE_SECONDS)
        except (Unreachable, Unable) as error:
            _log.info("'%s' of group %a will be sent again: %s", method, member.group, error)
            self._undelivered.append((method, member, request))

    def catch_up(self, seconds: float, group: str | None = None) -> None:
        """Raises if something is left to tell, of that group or of any."""
        with self._delivering:
            failure = None
            for method, member, request in list(self._undelivered):
                try:
                    self._deliver(method, member, request, seconds)
                    self._undelivered.remove((method, member, request))
                except Unable as error:
                    if group in (None, member.group):
                        failure = error
            if failure:
                raise failure

    def _deliver(self, method: str, member: MemberId, request: object, seconds: float) -> None:
        """Raises only what a later try may overcome."""
        try:
            self.client.call(method, request, None, seconds)
        except (Unreachable, Unable):
            raise
        except EpicError as error:
            _log.warning("'%s' of group %a is given up: %s", method, member.group, error)

    def keep(self, member: MemberId, seconds: float) -> None:
        with self._lock:
            self._members[member] = True
            if self._firsts.setdefault(job_of(member.group), member).group == member.group:
                self._firsts[job_of(member.group)] = member  # It may have come back as another rank.
            # Two threads, since opening a new tree may take longer than a lease.
            self._start("renewals", partial(self._renew, seconds / 4))
            self._start("returns", self._go_back)

    def send_records(self, member: MemberId, config: GroupConfig) -> None:
        """From now on, until `courier.finish`."""
        self.courier.add(member, config)
        with self._lock:
            self._start("records", self._send_records)

    def _start(self, thread: str, work: Callable[[], None]) -> None:
        if thread not in self._threads:
            self._threads.add(thread)
            threading.Thread(target=work, name=f"epic {thread}", daemon=True).start()

    def _send_records(self) -> None:
        while self._goes_on("records", False):
            time.sleep(self.courier.deliver())

    def _goes_on(self, thread: str, has_work: bool) -> bool:
        with self._lock:
            if not self._members and not has_work:
                self._threads.discard(thread)
            return thread in self._threads

    def _renew(self, interval: float) -> None:
        complaint, tries_left = Complaint(_log, "running groups go on, but the manager cannot be kept up to date"), 0
        while self._goes_on("renewals", bool(self._undelivered) and tries_left > 0):
            # A process that is in no group has nothing to lose, and its lease will soon say the rest.
            tries_left = _LAST_TRIES if self._members else tries_left - 1
            with complaint.instead_of(EpicError) if self._members else suppress(EpicError):
                self.client.call("renew", self.process, None, interval, None if self._members else _LOOK_SECONDS / 4)
                self.catch_up(interval)
                self._account(interval)
            time.sleep(interval)

    def _account(self, seconds: float) -> None:
        news = {group: usage for group in list(self.watched.values()) if (usage := group.news())}
        if news:
            self.client.call("account", list(news.values()), None, seconds)
        for group, usage in news.items():
            group.has_told(usage)

    def _go_back(self) -> None:
        complaint = Complaint(_log, "a group cannot go back onto the switches yet")
        while self._goes_on("returns", False):
            time.sleep(_LOOK_SECONDS)
            with complaint.instead_of(EpicError), suppress(Unreachable):  # The renewals complain of that.
                self._ask_back(list(self.watched.values()))

    def _ask_back(self, groups: Sequence[Watched]) -> None:
        wishes = {group: wish for group in groups if (wish := group.wish())}
        if wishes:
            shape = list[Welcome | None]
            welcomes = self.client.call("go_back", list(wishes.values()), shape, _RETURN_SECONDS, _LOOK_SECONDS / 4)
            for group, welcome in zip(wishes, welcomes, strict=True):
                if welcome:
                    group.accept(welcome)


_leases: dict[tuple[str, int], Lease] = {}


def lease_with(manager: str) -> Lease:
    key = manager, os.getpid()
    # Threads that race get the same one, which functools.cache does not promise.
    return _leases.get(key) or _leases.setdefault(key, Lease(manager))


def require_own_job(key: str) -> None:
    """A forked child would take the names of its parent's next groups, or the place of its present ones."""
    for (_, pid), lease in list(_leases.items()):
        if pid != os.getpid() and lease.is_member_of(job_of(key)):
            raise InputError(f"process {pid} is in the job '{job_of(key)}', and a forked child cannot join it too")
