"""A rank's side of the manager: joining groups, and keeping its lease."""

from __future__ import annotations

import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from epic.control.messages import SERVICE, Join, Seat, Turn, Welcome
from epic.control.rpc import Client, Security, Unreachable
from epic.errors import CollectiveError, EpicError, InputError
from epic.ir.host import GroupConfig, Options

if TYPE_CHECKING:
    from epic.runtime.communicator import Communicator

DEFAULT_ADDRESS = "127.0.0.1:4790"
DEFAULT_TIMEOUT = 600.0
_FIRST_CONTACT_SECONDS = 30.0
_LEAVE_SECONDS = _TURN_ATTEMPT_SECONDS = 2.0
_RANKS_NAMED = 8
_connections = count()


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


@cache
def _lease(address: str, _pid: int) -> _Lease:
    return _Lease(address)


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
    ) -> None:
        """`place` is the process's rank in its whole job, which picks its host unless EPIC_HOST names it."""
        self.is_aborted = False
        self._address = setting("EPIC_MANAGER", manager)
        lease = _lease(self._address, os.getpid())
        self._client, self._timeout, self._turns = lease.client, timeout, count()
        self.seat, self._place = Seat(key, rank, lease.process), rank if place is None else place
        request = Join(self.seat, ranks, os.environ.get("EPIC_HOST") or self._place, wants_switches, can_take_turns)
        try:
            self.config, welcome = self._join(request)
        except BaseException as error:
            if not isinstance(error, Unreachable):
                self.leave()
            raise
        self.takes_turns = welcome.takes_turns
        # The manager gives every group a new epoch, so there is nothing stale to check for.
        self.options = Options(round(timeout * 1e9), welcome.min_retransmit_ns, fresh_switches=1)
        lease.keep(welcome.lease_seconds)

    def _join(self, request: Join) -> tuple[GroupConfig, Welcome]:
        deadline, patience = time.monotonic() + self._timeout, min(self._timeout + 1, _FIRST_CONTACT_SECONDS)
        while not (welcome := self._call("join", request, Welcome, patience)).config:
            if time.monotonic() > deadline:
                named = ", ".join(map(str, welcome.missing[:_RANKS_NAMED])) + ", ..." * (
                    len(welcome.missing) > _RANKS_NAMED
                )
                raise CollectiveError(
                    f"rank{'s' * (len(welcome.missing) > 1)} {named} did not join within {self._timeout:g} s"
                )
        return welcome.config, welcome

    def _call(self, method: str, request: Any, shape: Any, seconds: float) -> Any:
        """Every request can be repeated, which bridges a restart of the manager."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                patience = _TURN_ATTEMPT_SECONDS if isinstance(request, Turn) else seconds
                return self._client.call(method, request, shape, max(min(deadline - time.monotonic(), patience), 0.1))
            except Unreachable:
                if time.monotonic() >= deadline or self.is_aborted:
                    raise
                time.sleep(0.05)

    @contextmanager
    def turn(self, seconds: float) -> Iterator[bool]:
        """Yields whether the group has the switches for one collective."""
        turn = Turn(self.seat, next(self._turns))
        granted = self._call("begin_turn", turn, bool, seconds)
        try:
            yield granted
        finally:
            with suppress(EpicError):  # The next turn ends it too, and so does leaving.
                self._call("end_turn", turn, None, min(seconds, _LEAVE_SECONDS))

    def subgroup(self, name: str, rank: int, ranks: int, wants_switches: bool) -> Membership:
        key = f"{self.seat.group}/{name}"
        return Membership(
            key,
            rank,
            ranks,
            place=self._place,
            manager=self._address,
            timeout=self._timeout,
            wants_switches=wants_switches,
        )

    def leave(self) -> None:
        with suppress(EpicError):  # Then the lease does it.
            self._client.call("leave", self.seat, None, _LEAVE_SECONDS)


def connect(
    *,
    rank: int | None = None,
    size: int | None = None,
    group: str | None = None,
    manager: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Communicator:
    """Joins all the ranks of this job. Every rank calls it, and it returns when all have.

    `epicc launch` sets what is left out: RANK, WORLD_SIZE, EPIC_MANAGER, and EPIC_JOB, from which the group's name
    is made. `timeout` is how many seconds joining, and later any call, may go without progress.
    """
    from epic.runtime.communicator import Communicator, checked_timeout

    try:
        rank, size = int(setting("RANK", rank)), int(setting("WORLD_SIZE", size))
    except ValueError as error:
        raise InputError(f"RANK and WORLD_SIZE must be numbers: {error}") from None
    key = group or f"{setting('EPIC_JOB')}/{next(_connections)}"
    return Communicator(Membership(key, rank, size, manager=manager, timeout=checked_timeout(timeout)))
