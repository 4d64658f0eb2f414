"""A group's calls in one line, for the log."""

from __future__ import annotations

from collections.abc import Sequence

from epic.control.messages import Calls
from epic.ir.types import Kind
from epic.ir.units import format_size
from epic.support.phrases import counted, printable


def summary(calls: Sequence[Calls]) -> str:
    """Those in the switches come first, and then those on the hosts, reason by reason."""
    parts = []
    for why in sorted({each.why for each in calls}):
        alike = sorted((each for each in calls if each.why == why), key=lambda each: -each.bytes)
        place = f"on the hosts, since {printable(why)}" if why else "in the switches"
        parts.append(f"{counted(sum(each.count for each in alike), 'call')} {place} ({', '.join(map(_named, alike))})")
    return "; ".join(parts)


def _named(calls: Calls) -> str:
    if calls.collective == Kind.BARRIER:
        return f"{calls.count} {calls.collective}"
    return f"{calls.count} {calls.collective} of {calls.type}: {format_size(calls.bytes)}"
