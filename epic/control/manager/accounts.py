"""What the ranks say that they have done, added up by job."""

from __future__ import annotations

from collections import Counter, OrderedDict
from dataclasses import dataclass, field

from epic.control.messages import Calls, Usage

_JOBS_KEPT = 1000
Sort = tuple[str, str, str, str]
"""A collective, a type, a path, and why it was that one."""


@dataclass
class Account:
    calls: Counter[Sort] = field(default_factory=Counter)
    bytes: Counter[Sort] = field(default_factory=Counter)
    retransmissions: int = 0

    def add(self, usage: Usage, sign: int) -> None:
        self.retransmissions += sign * usage.retransmissions
        for each in usage.calls:
            sort = each.collective, each.type, each.path, each.why
            self.calls[sort] += sign * each.count
            self.bytes[sort] += sign * each.bytes


class Accounts:
    def __init__(self) -> None:
        self.jobs: OrderedDict[str, Account] = OrderedDict()
        """The latest, also if they have ended."""
        self._total = Account()
        self._latest: dict[str, dict[int, Usage]] = {}

    def note(self, job: str, usage: Usage) -> None:
        """A rank gives its totals, so that it can repeat itself."""
        ranks = self._latest.setdefault(usage.member.group, {})
        for account in (self.jobs.setdefault(job, Account()), self._total):
            account.add(usage, 1)
            if earlier := ranks.get(usage.member.rank):
                account.add(earlier, -1)
        ranks[usage.member.rank] = usage
        self.jobs.move_to_end(job)
        if len(self.jobs) > _JOBS_KEPT:
            self.jobs.popitem(last=False)

    def forget(self, key: str) -> None:
        self._latest.pop(key, None)

    def calls(self) -> list[Calls]:
        counts, sizes = self._total.calls, self._total.bytes
        return [Calls(*sort[:3], counts[sort], sizes[sort], sort[3]) for sort in sorted(counts)]
