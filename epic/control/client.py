"""A rank's side of the manager: joining groups, and keeping its lease."""

from __future__ import annotations

import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from epic.control.messages import SERVICE, Admission, Join, Seat, Turn, Welcome
from epic.control.rpc import Client, Security, Unreachable
from epic.errors import CollectiveError, EpicError, InputError
from epic.ir.host import Options
from epic.phrases import name_ranks

DEFAULT_ADDRESS = "127.0.0.1:4790"
DEFAULT_TIMEOUT = 600.0
FIRST_CONTACT_SECONDS = 30.0
LEAVE_SECONDS = _TURN_ATTEMPT_SECONDS = 2.0


def manager_client(address: str) -> Client:
    trusted = os.environ.get("EPIC_MANAGER_CA")
    return Client(SERVICE, address, Security(os.environ.get("EPIC_TOKEN", ""), Path(trusted) if trusted else None))


def setting(name: str, given: Any = None) -> Any:
    value = os.environ.get(name) if given is None else given
    if value in (None, ""):
        raise InputError(f"{name} is not set: start this with `epicc launch`, or see docs/manager.md")
    return value


class _Lease:
    """One for each process and manager."""

    def __init__(self, address: str) -> None:
        self.client, self.process = manager_client(address), uuid.uuid4().hex
        self._renewer: threading.Thread | None = None

    def keep(self, seconds: float) -> None:
        if self._renewer is None:
            self._renewer = threading.Thread(target=self._renew_forever, args=(seconds / 4,), daemon=True)
            self._renewer.start()

    def _renew_forever(self, interval: float) -> None:
        while True:
            with suppress(EpicError):  # The manager may be restarting.
                self.client.call("renew", self.process, None, interval)
            time.sleep(interval)


_leases: dict[tuple[str, int], _Lease] = {}


@dataclass(frozen=True)
class Site:
    """Where a process is, and which manager it answers to."""

    manager: str
    host: str | int
    timeout: float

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
    ) -> None:
        """`place` is the process's rank in its whole job, which picks its host unless `host` or EPIC_HOST names it.

        With a `welcome`, the manager has already seated it.
        """
        if host is None:
            host = os.environ.get("EPIC_HOST") or (rank if place is None else place)
        self.site = Site(setting("EPIC_MANAGER", manager), host, timeout)
        self.is_aborted, self.migrations = False, count()
        lease = self.site.lease
        self._client, self._timeout, self._turns = lease.client, timeout, count()
        self.seat = Seat(key, rank, lease.process)
        try:
            welcome = welcome or self._join(Join(self.seat, ranks, host, wants_switches, can_take_turns))
        except BaseException as error:
            if not isinstance(error, Unreachable):
                self.leave()
            raise
        assert welcome.config
        self.config, self.hosts, self.takes_turns = welcome.config, welcome.hosts, welcome.takes_turns
        # The manager gives every group a new epoch, so there is nothing stale to check for.
        self.options = Options(
            round(timeout * 1e9), welcome.min_retransmit_ns, fresh_switches=1, takes_turns=self.takes_turns
        )
        lease.keep(welcome.lease_seconds)

    @classmethod
    def admitted(cls, site: Site, admission: Admission) -> Membership:
        seat, welcome = admission.seat, admission.welcome
        ranks = len(welcome.hosts)
        return cls(
            seat.group, seat.rank, ranks, manager=site.manager, timeout=site.timeout, host=site.host, welcome=welcome
        )

    def _join(self, request: Join) -> Welcome:
        deadline, patience = time.monotonic() + self._timeout, min(self._timeout + 1, FIRST_CONTACT_SECONDS)
        while True:
            welcome: Welcome = self._call("join", request, Welcome, patience)
            if welcome.config:
                return welcome
            if time.monotonic() > deadline:
                raise CollectiveError(f"{name_ranks(welcome.missing)} did not join within {self._timeout:g} s")

    def _call(self, method: str, request: Any, shape: Any, seconds: float) -> Any:
        """Every request can be repeated."""
        patience = _TURN_ATTEMPT_SECONDS if isinstance(request, Turn) else seconds
        return self._client.insist(method, request, shape, seconds, patience, lambda: self.is_aborted)

    @contextmanager
    def turn(self, seconds: float) -> Iterator[bool]:
        """Yields whether the group has the switches for one collective."""
        turn = Turn(self.seat, next(self._turns))
        granted = self._call("begin_turn", turn, bool, seconds)
        try:
            yield granted
        finally:
            with suppress(EpicError):  # The next turn ends it too, and so does leaving.
                self._call("end_turn", turn, None, min(seconds, LEAVE_SECONDS))

    def subgroup(self, name: str, rank: int, ranks: int, wants_switches: bool) -> Membership:
        key = f"{self.seat.group}/{name}"
        return Membership(
            key,
            rank,
            ranks,
            host=self.site.host,
            manager=self.site.manager,
            timeout=self._timeout,
            wants_switches=wants_switches,
        )

    def leave(self) -> None:
        with suppress(EpicError):  # Then the lease does it.
            self._client.call("leave", self.seat, None, LEAVE_SECONDS)
