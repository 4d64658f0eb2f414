"""When a group that runs on its hosts gets a new tree: once all its ranks ask, and a try may turn out otherwise."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, field

from epic.control.manager.ledger import Ledger
from epic.control.manager.state import GroupRecord
from epic.control.messages import Setback, Verdict
from epic.support.complaints import Complaint
from epic.support.errors import EpicError

_SHORT_LIVED_SECONDS = 20.0
"""A tree that fails sooner was no good, and the next one waits twice as long."""
_LONGEST_PAUSE_SECONDS = _RETRY_SECONDS = 60.0
_LEAST_RETRY_SECONDS = 1.0
_log = logging.getLogger(__name__)


@dataclass
class _History:
    pairs: dict[int, dict[int, int]] = field(default_factory=dict)
    """Of each rank that has asked."""
    restored: float = -_SHORT_LIVED_SECONDS
    pause: float = 0.0
    not_before: float = 0.0
    tried: float = -_RETRY_SECONDS
    circumstances: object = None
    """Of that try."""


class Returns:
    """Its methods are called under the manager's lock."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._histories = ledger, dict[str, _History]()
        self._complaint = Complaint(_log, "a group stays on its hosts, since the switches could not be set up")

    def note_failure(self, record: GroupRecord) -> None:
        history, planner, now = (
            self._histories.setdefault(record.key, _History()),
            self._ledger.planner,
            time.monotonic(),
        )
        is_again = now - history.restored < _SHORT_LIVED_SECONDS
        history.pause = min(2 * history.pause or 1.0, _LONGEST_PAUSE_SECONDS) if is_again else 0.0
        history.not_before = now + history.pause
        if planner.absent().isdisjoint(record.plan.modes):
            planner.suspects.blame(record.plan, is_again=is_again)

    def ask(self, record: GroupRecord, wish: Setback) -> bool:
        """Returns whether the group now has a new generation."""
        history, now = self._histories.setdefault(record.key, _History()), time.monotonic()
        history.pairs[wish.member.rank] = wish.queue_pairs
        is_whole = len(history.pairs) == len(record.members) == len(record.plan.hosts)
        is_moving = record.migration and record.migration.verdict is not Verdict.CALLED_OFF
        if not is_whole or is_moving or now < history.not_before:
            return False
        circumstances = self._ledger.releases, self._ledger.planner.absent()
        if circumstances == history.circumstances and now - history.tried < _RETRY_SECONDS:
            return False
        history.tried, history.not_before = now, now + _LEAST_RETRY_SECONDS
        with self._complaint.instead_of(EpicError):
            if self._ledger.restore(record, history.pairs):
                self._histories[record.key] = _History(restored=now, pause=history.pause)
                return True
            history.circumstances = circumstances
        return False

    def forget(self, key: str) -> None:
        self._histories.pop(key, None)
