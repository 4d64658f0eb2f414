"""A process's side of the two-phase commit in migrations.py."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

from epic.control.client.lease import LEAVE_SECONDS, require_own_job
from epic.control.client.session import FIRST_CONTACT_SECONDS, Membership, Site
from epic.control.messages import Offer, Part, Progress, Proposal, Report, Stage, Standby, Verdict
from epic.support.errors import CollectiveError, EpicError

_GRACE_SECONDS = 2.0  # For the manager to call it off first, since it knows the reason.


class Participant:
    """Until it has voted, nothing can be committed, so it may give up on a silent manager. Afterwards it may not."""

    def __init__(self, site: Site, part: Part, seconds: float, is_aborted: Callable[[], bool] = lambda: False) -> None:
        self.site, self.part, self._seconds, self._is_aborted = site, part, seconds, is_aborted
        self._deadline, self._has_voted = time.monotonic() + seconds + _GRACE_SECONDS, False
        self.progress = Progress(Verdict.PENDING)

    @classmethod
    def stand_by(cls, site: Site, job: str, seconds: float) -> Participant:
        """Returns when the job moves a rank to this host."""
        require_own_job(job)
        request = Standby(job, site.host, site.lease.process, uuid.uuid4().hex)
        deadline, has_run = time.monotonic() + seconds, False
        while (left := deadline - time.monotonic()) > 0:
            # A manager that has answered before may be restarting. One that has not may be a wrong address.
            patience = (left if has_run else min(left, FIRST_CONTACT_SECONDS)) + _GRACE_SECONDS
            offer: Offer = site.lease.client.insist(
                "stand_by", request, Offer, patience, FIRST_CONTACT_SECONDS, lambda: False
            )
            if offer.part:
                return cls(site, offer.part, offer.seconds)
            if has_run and not offer.is_running:
                raise CollectiveError("the job ended without moving a rank to this host")
            has_run = offer.is_running
        cause = "moved no rank to this host" if has_run else "was not running"
        raise CollectiveError(f"the job '{job}' {cause} within {seconds:g} s")

    @property
    def is_pending(self) -> bool:
        return self.progress.verdict is Verdict.PENDING

    def propose(self, moves: dict[int, str | int]) -> None:
        self._ask("propose", Proposal(self.part, moves, self._seconds), None)

    def report(self, stage: Stage, reason: str = "", *, waits: bool = True) -> None:
        if self._is_aborted():
            raise CollectiveError("the communicator was aborted")
        if self.is_pending:
            self._has_voted |= stage is Stage.VOTED
            self.progress = self._ask("report", Report(self.part, stage, reason, waits), Progress) or self.progress

    def conclude(self, stage: Stage) -> Membership | None:
        """Votes when asked to, and waits for the verdict. Returns its place in the new group, if it has one."""
        while self.is_pending:
            self.report(Stage.VOTED if self.progress.may_vote else stage)
        if not self.progress.admission:
            return None
        successor = Membership.admitted(self.site, self.progress.admission)
        successor.migrations = count(self.part.number + 1)
        return successor

    def withdraw(self, reason: str) -> None:
        """Tries once to spare the others their wait. If that is too late, it gives up its place in the new group."""
        client = self.site.lease.client
        with suppress(EpicError):  # Then the deadline or the lease calls it off.
            progress = client.call("report", Report(self.part, Stage.FAILED, reason), Progress, LEAVE_SECONDS)
            if progress.admission:
                client.call("leave", progress.admission.member, None, LEAVE_SECONDS)

    def _ask(self, method: str, request: Any, shape: Any) -> Any:
        seconds = max(self._deadline - time.monotonic(), _GRACE_SECONDS) + self.site.timeout * self._has_voted
        try:
            return self.site.lease.client.insist(
                method, request, shape, seconds, FIRST_CONTACT_SECONDS, self._is_aborted
            )
        except EpicError as error:
            if self._has_voted:
                raise CollectiveError(f"the outcome of the migration is unknown: {error}") from None
            self.progress = Progress(Verdict.CALLED_OFF, str(error))
            return None
