"""The log of what was chosen, which EPIC_LOG turns on. Only our own logger is set up, never the root."""

from __future__ import annotations

import logging
import os

from epic.support.errors import InputError

_LEVELS = ("debug", "info", "warning", "error", "critical")
_HANDLER = logging.StreamHandler()
_HANDLER.setFormatter(logging.Formatter("%(asctime)s [%(process)d] %(levelname)s %(name)s: %(message)s"))
PROGRESS = logging.getLogger("epicc.progress")
"""For a person who waits at a terminal. It says nothing unless a command gives it a handler."""
PROGRESS.propagate = False


def start_log() -> None:
    """Follows EPIC_LOG, if it is set. It may be called again."""
    level = os.environ.get("EPIC_LOG", "").strip().lower()
    if level in ("", "0"):
        return
    if level not in (*_LEVELS, "1"):
        raise InputError(f"EPIC_LOG is {level[:40]!r}: set it to {', '.join(_LEVELS)}, or 1 for info")
    logger = logging.getLogger("epic")
    logger.setLevel("INFO" if level == "1" else level.upper())
    logger.addHandler(_HANDLER)
    logger.propagate = False  # Or the program's own handlers would repeat each line.
