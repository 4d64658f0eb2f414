"""What is left of a job after migrations. A rank may by then be another process, on another host and clock."""

from __future__ import annotations

import math
from collections.abc import Sequence

from epic.cluster.diagnose.job import Seat, by_communicator
from epic.records import CLOSED, REFORMED, TRANSFER


def present_seats(seats: Sequence[Seat], notes: list[str]) -> list[Seat]:
    """Without the pairs that carried state, and the communicators that had ended by the latest migration."""
    by_key = by_communicator(seats)
    pairs = {seat.header.communicator for seat in seats if seat.header.flags & TRANSFER}
    if any(seat.is_inside for key in pairs for seat in by_key[key]):
        notes.append("a migration's transfer of state is unfinished, which at worst calls that migration off")
    ended: set[str] = set()
    if reformed := [seat.header for seat in seats if seat.header.flags & REFORMED]:
        latest = max(reformed, key=lambda header: header.opened_wall_ns).communicator
        since = {seat.header.address: seat.header.opened_wall_ns for seat in by_key[latest]}
        ended = {header.communicator for header in reformed} - {latest}
        ended |= {key for key, each in by_key.items() if _had_ended(each, since)}
        notes.append("the job has migrated: ranks have their present numbers, and what had ended by then is left out")
    return [seat for seat in seats if seat.header.communicator not in pairs and seat.header.communicator not in ended]


def _had_ended(seats: Sequence[Seat], since: dict[int, int]) -> bool:
    """`since` is by address, on that host's clock."""
    is_older = all(seat.header.opened_wall_ns < since.get(seat.header.address, math.inf) for seat in seats)
    return is_older and any(seat.header.flags & CLOSED for seat in seats) and not any(seat.is_inside for seat in seats)
