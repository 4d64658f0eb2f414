"""A rank's side of the manager: joining a group, and leaving it."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from ipaddress import IPv4Address
from itertools import count
from typing import Any

import msgspec

from epic.control.client import environment, roce
from epic.control.client.carrier import Carrier, Nics
from epic.control.client.follower import Follower, QueuePairs
from epic.control.client.lease import LEAVE_SECONDS, Lease, lease_with, require_own_job
from epic.control.messages import REVISION, Admission, Attempt, Join, MemberId, StripeOffer, StripeTerms, Turn, Welcome
from epic.control.rpc import Unreachable
from epic.ir.host import GroupConfig, Options
from epic.ir.program import RING, Tolerance
from epic.ir.types import CallTolerance
from epic.support.errors import CollectiveError, EpicError, InputError
from epic.support.log import start_log
from epic.support.phrases import name_ranks

DEFAULT_ADDRESS = "127.0.0.1:4790"
DEFAULT_TIMEOUT = 600.0
FIRST_CONTACT_SECONDS = 30.0
_TURN_ATTEMPT_SECONDS = 2.0
_EXPLAIN_CONNECTING_SECONDS = 0.1
_log = logging.getLogger(__name__)


def _attempt() -> Attempt:
    restarts = os.environ.get("SLURM_RESTART_COUNT", "")
    return Attempt(os.environ.get("SLURM_JOB_ID", ""), int(restarts) if restarts.isdecimal() else 0)


def _usable_roce_addresses() -> tuple[str, ...]:
    transport = environment.transport()
    addresses = () if transport == "software" else roce.roce_addresses()
    if transport == "verbs" and not addresses:
        raise InputError("EPIC_TRANSPORT is verbs, but this machine has no RoCE v2 device with an IPv4 address")
    return addresses


@dataclass(frozen=True)
class Site:
    """Where a process is, and which manager it answers to."""

    manager: str
    host: str | int
    timeout: float
    tolerance: Tolerance = None
    reproducible: bool = False

    @property
    def lease(self) -> Lease:
        return lease_with(self.manager)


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
        stripe: StripeTerms | None = None,
        reproducible: bool = False,
        nics: Nics | None = None,
    ) -> None:
        """`place` is the process's rank in its whole job, which picks its host unless `host` or EPIC_HOST names it.

        With a `welcome`, the manager has already admitted it. `process` names another process for which this one joins.
        Without `nics` it uses the software transport.
        """
        start_log()
        require_own_job(key)
        if host is None:
            host = os.environ.get("EPIC_HOST") or (rank if place is None else place)
        self.site = Site(str(environment.setting("EPIC_MANAGER", manager)), host, timeout, tolerance, reproducible)
        self.is_aborted, self.migrations, self._stripes = False, count(), list[Membership]()
        lease = self.site.lease
        lease.process = process or lease.process
        self._lease, self._client, self._timeout, self._turns = lease, lease.client, timeout, count()
        self.member, self._nics = MemberId(key, rank, lease.process), nics
        self._pairs: QueuePairs | None = None
        request = Join(
            self.member,
            ranks,
            host,
            wants_switches,
            can_take_turns and not reproducible,  # A turn that is refused would change its arithmetic.
            attempt=_attempt(),
            revision=revision,
            tolerance=None if tolerance == RING else tolerance,
            local_rank=environment.local_rank(),
            stripe=stripe,
            addresses=environment.own_addresses(),
            roce_addresses=_usable_roce_addresses() if nics else (),
            owner=environment.own_job(),
            reproducible=reproducible,
        )
        earlier = lease.take(self.member)
        try:
            welcome = welcome or self._join(msgspec.structs.replace(request, earlier=earlier))
            assert welcome.config
            self._check_transport(welcome.config)
            self.config = self._with_stripes(welcome.config, welcome.stripes, wants_switches)
        except Unreachable:
            self._let_go()
            lease.give_up(self.member)
            raise
        except BaseException:
            self.leave()
            raise
        self.hosts, self.may_take_turns = welcome.hosts, welcome.takes_turns or welcome.may_take_turns
        # One that began on its hosts would change its arithmetic.
        self._may_return = revision > 1 and not (reproducible and welcome.fallback)
        # The manager gives every group a new epoch, so there is nothing stale to check for.
        self.options = Options(
            round(timeout * 1e9),
            welcome.min_retransmit_ns,
            fresh_switches=1,
            takes_turns=welcome.takes_turns,
            reproducible=reproducible,
        )
        if tolerance == RING:
            self.options = replace(self.options, tolerance=CallTolerance.TOLERANCE_RING)
        lease.keep(self.member, welcome.lease_seconds)
        _log.info("rank %d of %d has joined group %a, on %s", rank, ranks, key, self.hosts[rank])
        self.follower = Follower(self.member, lease, welcome, self._pairs, self.loss)

    def follow(self, carrier: Carrier) -> None:
        """Once the group is open. It then goes back onto the switches whenever it can, until `stop_following`."""
        part = None if self.config.servers else 0
        self.follower.follow(carrier, part, has_calls=True, may_return=self._may_return)
        for index, stripe in enumerate(self._stripes):
            stripe.follower.follow(carrier, index, has_calls=False, may_return=stripe._may_return)

    @property
    def uses_verbs(self) -> bool:
        return any(each._pairs for each in (self, *self._stripes))

    def stop_following(self) -> None:
        for each in (self, *self._stripes):
            each.follower.stop()

    def _check_transport(self, config: GroupConfig) -> None:
        if self._pairs or config.servers:
            return
        address = str(IPv4Address(config.members[self.member.rank].address))
        if self._nics and environment.transport() == "verbs":
            cause = "the fabric is emulated" if config.local_fabric else f"no RoCE v2 device has the address {address}"
            raise InputError(f"EPIC_TRANSPORT is verbs, but {cause}")
        if not config.local_fabric:
            roce.require_software_transport(address)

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
            reproducible=site.reproducible,
        )

    def _join(self, request: Join) -> Welcome:
        deadline, patience = time.monotonic() + self._timeout, min(self._timeout + 1, FIRST_CONTACT_SECONDS)
        self._lease.catch_up(patience, self.member.group)  # Or it might be welcomed back to a group that it has left.
        while True:
            welcome: Welcome = self._call("join", request, Welcome, patience)
            if welcome.config:
                return welcome
            if welcome.pairs_wanted and self._nics and not self._pairs:
                self._pairs = QueuePairs(self._nics, welcome.pairs_wanted, request.ranks)
                request = msgspec.structs.replace(request, queue_pairs=self._pairs.numbers())
            elif time.monotonic() > deadline:
                if welcome.missing:
                    raise CollectiveError(f"{name_ranks(welcome.missing)} did not join within {self._timeout:g} s")
                gone = f"{name_ranks(welcome.gone)} had joined, but gave up waiting or died before the last rank came"
                raise CollectiveError(f"the group did not form within {self._timeout:g} s: {gone}")

    def _with_stripes(self, config: GroupConfig, offers: Sequence[StripeOffer], wants_switches: bool) -> GroupConfig:
        """Joins those that this rank drives. All ranks do so in the same order, so none waits for ever."""
        stripes = list(config.stripes or ())
        for index, offer in enumerate(offers):
            if self.member.rank in offer.drivers:
                server = offer.drivers.index(self.member.rank)
                self._stripes.append(
                    Membership(
                        f"{self.member.group}/stripe{index}",
                        server,
                        len(offer.nics),
                        host=offer.nics[server],
                        manager=self.site.manager,
                        timeout=self._timeout,
                        wants_switches=wants_switches,
                        can_take_turns=False,
                        tolerance=self.site.tolerance,
                        stripe=offer.terms,
                        reproducible=self.site.reproducible,
                        nics=self._nics,
                    )
                )
                stripes[index] = replace(stripes[index], group=(self._stripes[-1].config,))
        return replace(config, stripes=tuple(stripes) or None)

    def _let_go(self) -> None:
        while self._stripes:
            self._stripes.pop().leave()
        if self._pairs:
            self._pairs.release()

    def _call(self, method: str, request: Any, shape: Any, seconds: float) -> Any:
        """Every request can be repeated."""
        patience = _TURN_ATTEMPT_SECONDS if isinstance(request, Turn) else seconds
        return self._client.insist(method, request, shape, seconds, patience, lambda: self.is_aborted)

    @contextmanager
    def turn(self, generation: int, seconds: float) -> Iterator[bool]:
        """Yields whether the group has the switches for one collective."""
        turn = Turn(self.member, next(self._turns), generation)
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
            reproducible=self.site.reproducible,
            nics=self._nics,
        )

    def loss(self) -> str:
        """Why the manager has taken this rank's place away, if it has. To the rank that looks like a dead switch."""
        try:
            return str(self._client.call("explain", self.member, str, LEAVE_SECONDS, _EXPLAIN_CONNECTING_SECONDS))
        except EpicError as error:
            _log.info("cannot ask whether group %a still has its place: %s", self.member.group, error)
            return ""

    def leave(self) -> None:
        _log.info("rank %d leaves group %a", self.member.rank, self.member.group)
        self._let_go()
        self._lease.tell("leave", self.member, self.member)
        self._lease.give_up(self.member)
