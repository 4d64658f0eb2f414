"""Follows one communicator as it leaves its switches, and brings it the trees on which it goes back."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable

from epic.control.client.carrier import Carrier, Nics, Standing
from epic.control.client.lease import Lease
from epic.control.client.summary import summary
from epic.control.messages import SWITCHES_FAILED, MemberId, PairsWanted, Setback, Usage, Welcome
from epic.support.errors import EpicError

_log = logging.getLogger(__name__)


class QueuePairs:
    """Those that a rank on verbs has made for a group, or for its next generation."""

    def __init__(self, nics: Nics, wanted: PairsWanted, ranks: int) -> None:
        self._nics, self._wanted, self._ranks = nics, wanted, ranks
        self._numbers: dict[int, int] = {}

    def numbers(self) -> dict[int, int]:
        try:
            self._numbers = self._numbers or self._nics.reserve(self._wanted.address, self._ranks, self._wanted.paths)
        except EpicError as error:
            raise type(error)(f"cannot use verbs: {error}; EPIC_TRANSPORT=software does without them") from None
        return self._numbers

    def forget(self) -> None:
        """They have been opened, and their numbers may be used again once they are closed."""
        self._numbers = {}

    def release(self) -> None:
        numbers, self._numbers = self._numbers, {}
        if numbers:
            self._nics.release(self._wanted.address, numbers)


class Follower:
    def __init__(
        self, member: MemberId, lease: Lease, welcome: Welcome, pairs: QueuePairs | None, loss: Callable[[], str]
    ) -> None:
        """`loss` says why the manager has taken the rank's place away, if it has."""
        self._member, self._lease, self._pairs, self._loss = member, lease, pairs, loss
        self._carrier: Carrier | None = None
        self._part: int | None = None
        self._has_calls = self._may_return = False
        self._welcome = welcome
        self._offered = self._announced = 0
        self._failed = int(bool(welcome.fallback))
        """As in `Standing`, of what has been said and told."""
        self._taking_turns = {0: welcome.takes_turns}
        self._told, self._lock = Usage(member, 0), threading.RLock()
        if welcome.fallback:
            self._say("group %a falls back to the hosts: %s", welcome.fallback)

    def follow(self, carrier: Carrier, part: int | None, *, has_calls: bool, may_return: bool) -> None:
        """A striped group is no part itself, and its stripes do not count its calls."""
        self._carrier, self._part, self._has_calls, self._may_return = carrier, part, has_calls, may_return
        if self._pairs:
            self._pairs.forget()
        self._lease.watched[self._member] = self
        self._send_records(self._welcome)

    def stop(self) -> None:
        """Before the carrier is closed."""
        self._lease.watched.pop(self._member, None)
        with self._lock:
            self.look()
            self._lease.courier.finish(self._member)
            if usage := self.news():
                self._lease.tell("account", self._member, [usage])
            if self._carrier and self._has_calls and (calls := self._carrier.calls()):
                level = logging.DEBUG if self._member.rank else logging.INFO
                _log.log(level, "group %a ran %s", self._member.group, summary(calls))
            self._carrier = None
            if self._pairs:
                self._pairs.release()

    def takes_turns(self, generation: int) -> bool:
        return self._taking_turns[generation]

    def look(self) -> None:
        """Says and tells what has become of the switches."""
        with self._lock:
            standing = self._standing()
            if standing.failed > self._failed:
                self._failed, self._announced = standing.failed, standing.failed - 1
                self._say("group %a falls back to the hosts: %s", self._loss() or SWITCHES_FAILED)
                self._lease.tell("give_up", self._member, Setback(self._member, standing.failed - 1))
            elif standing.generation > self._announced:
                self._announced = standing.generation
                self._say("group %a is back in the switches")

    def wish(self) -> Setback | None:
        with self._lock:
            self.look()
            if not self._carrier or not self._may_return or self._failed <= self._offered:
                return None
            return Setback(self._member, self._offered, self._pairs.numbers() if self._pairs else {})

    def accept(self, welcome: Welcome) -> None:
        with self._lock:
            if self._carrier and welcome.config and self._part is not None:
                self._taking_turns[welcome.generation] = welcome.takes_turns
                self._offered = welcome.generation  # Also if this fails, since the queue pairs are then gone.
                if self._pairs:
                    self._pairs.forget()
                try:
                    self._carrier.offer(self._part, welcome.config, welcome.takes_turns)
                    self._send_records(welcome)
                except EpicError as error:  # The other ranks now wait for this one in vain, and ask for no other tree.
                    _log.warning("group %a stays on its hosts for good: %s", self._member.group, error)
                    self._lease.tell("give_up", self._member, Setback(self._member, welcome.generation))

    def news(self) -> Usage | None:
        if not self._lock.acquire(blocking=False):  # A renewal must not wait for a new tree to open.
            return None
        try:
            calls = self._carrier.calls() if self._carrier and self._has_calls and not self._member.rank else ()
            usage = Usage(self._member, self._standing().retransmissions, calls)
            return usage if self._carrier and usage != self._told else None
        finally:
            self._lock.release()

    def has_told(self, usage: Usage) -> None:
        self._told = usage

    def _send_records(self, welcome: Welcome) -> None:
        if welcome.wants_records and welcome.config:
            self._lease.send_records(self._member, welcome.config)

    def _standing(self) -> Standing:
        return self._carrier.standing(self._part) if self._carrier and self._part is not None else Standing()

    def _say(self, message: str, *more: object) -> None:
        """Rank 0 warns for the whole group."""
        _log.log(logging.INFO if self._member.rank else logging.WARNING, message, self._member.group, *more)
