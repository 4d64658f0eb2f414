"""Users' numbers as Python's own, so that those which are equal mean the same on every rank and in every cache."""

from __future__ import annotations

import os
from typing import Any

from epic.ir.program import MAX_LENGTH, RING, Tolerance, parse_tolerance
from epic.ir.types import CallTolerance
from epic.support.errors import InputError

_LONGEST_TIMEOUT = 1e9


def whole_number(value: Any, what: str) -> int:
    try:
        if int(value) == value:
            return int(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):  # The last is PyTorch's, for a longer tensor.
        pass
    raise InputError(f"{what} must be a whole number, not {value!r}")


def counts_of(given: Any, ranks: int, name: str) -> tuple[int, ...]:
    try:
        counts = tuple(whole_number(count, f"each of {name}") for count in given)
    except TypeError:
        raise InputError(
            f"uneven parts need both send_counts and receive_counts as lists, but {name} is {given!r}"
        ) from None
    if len(counts) != ranks or not all(0 <= count <= MAX_LENGTH for count in counts):
        raise InputError(f"{name} needs a count from 0 to 2^40 for each of {ranks} ranks, but is {list(counts)}")
    return counts


def checked_timeout(seconds: Any) -> float:
    try:
        if seconds > 0:
            return min(float(seconds), _LONGEST_TIMEOUT)
    except OverflowError:
        return _LONGEST_TIMEOUT
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"a timeout must be a number of seconds, not {seconds!r}") from None
    raise InputError(f"a timeout must be positive, not {seconds}")


def group_tolerance(given: Any, inherited: Tolerance) -> Tolerance:
    try:
        return inherited if given is None else None if given == "default" else parse_tolerance(str(given))
    except ValueError as error:
        raise InputError(f"bad tolerance: {error}") from None


def job_tolerance(given: Any = None) -> Tolerance:
    """EPIC_TOLERANCE holds where none is given."""
    try:
        inherited = group_tolerance(os.environ.get("EPIC_TOLERANCE") or None, None)
    except InputError as error:
        raise InputError(f"EPIC_TOLERANCE has a {error}") from None
    return group_tolerance(given, inherited)


def call_tolerance(given: Any) -> CallTolerance:
    if given is None:
        return CallTolerance.TOLERANCE_INHERITED
    if not isinstance(given, str) or given not in (RING, "default"):
        raise InputError(f"a call's tolerance is 'ring' or 'default', not {given!r}: give a number to its group")
    return CallTolerance.TOLERANCE_RING if given == RING else CallTolerance.TOLERANCE_DEFAULT
