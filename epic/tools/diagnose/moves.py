"""What is left of a job after migrations. A rank may by then be another process, on another host and clock."""

from __future__ import annotations

import math
from collections.abc import Sequence

from epic.control.telemetry.records import CLOSED, REFORMED, TRANSFER
from epic.tools.diagnose.job import RankLog, by_communicator


def present_logs(logs: Sequence[RankLog], notes: list[str]) -> list[RankLog]:
    """Without the pairs that carried state, and the communicators that had ended by the latest migration."""
    by_key = by_communicator(logs)
    pairs = {log.header.communicator for log in logs if log.header.flags & TRANSFER}
    if any(log.is_inside for key in pairs for log in by_key[key]):
        notes.append("a migration's transfer of state is unfinished, which at worst calls that migration off")
    ended: set[str] = set()
    if reformed := [log.header for log in logs if log.header.flags & REFORMED]:
        latest = max(reformed, key=lambda header: header.opened_wall_ns).communicator
        since = {log.header.address: log.header.opened_wall_ns for log in by_key[latest]}
        ended = {header.communicator for header in reformed} - {latest}
        ended |= {key for key, each in by_key.items() if _had_ended(each, since)}
        notes.append("the job has migrated: ranks have their present numbers, and what had ended by then is left out")
    return [log for log in logs if log.header.communicator not in pairs and log.header.communicator not in ended]


def _had_ended(logs: Sequence[RankLog], since: dict[int, int]) -> bool:
    """`since` is by address, on that host's clock."""
    is_older = all(log.header.opened_wall_ns < since.get(log.header.address, math.inf) for log in logs)
    return is_older and any(log.header.flags & CLOSED for log in logs) and not any(log.is_inside for log in logs)
