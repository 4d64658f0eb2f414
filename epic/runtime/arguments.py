"""Users' numbers as Python's own, so that those which are equal mean the same on every rank and in every cache."""

from __future__ import annotations

from typing import Any

from epic.support.errors import InputError

_LONGEST_TIMEOUT = 1e9


def whole_number(value: Any, what: str) -> int:
    try:
        if int(value) == value:
            return int(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):  # The last is PyTorch's, for a longer tensor.
        pass
    raise InputError(f"{what} must be a whole number, not {value!r}")


def checked_timeout(seconds: Any) -> float:
    try:
        if seconds > 0:
            return min(float(seconds), _LONGEST_TIMEOUT)
    except OverflowError:
        return _LONGEST_TIMEOUT
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"a timeout must be a number of seconds, not {seconds!r}") from None
    raise InputError(f"a timeout must be positive, not {seconds}")
