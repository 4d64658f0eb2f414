"""Building and loading the C runtime."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from epic.support import native
from epic.support.errors import CollectiveError, EpicError, InputError, ToolError
from epic.support.headers import Library


@cache
def library_path(*, is_public: bool = False) -> Path:
    """The labs and the checker link against its internals. The public build, for users' programs, hides those."""
    flags = ["-fvisibility=hidden"] if is_public else []
    return native.shared_library("epic", native.c_sources(native.RUNTIME), native.RUNTIME, flags)


@cache
def library() -> Library:
    return Library(library_path(), ["network.h", "probe_file.h"], native.RUNTIME)


def failure(status: int, message: str) -> EpicError:
    """The exception for an `epic_status` other than EPIC_OK."""
    errors = {library().c.EPIC_ERROR_ARGUMENT: InputError, library().c.EPIC_ERROR_SYSTEM: ToolError}
    return errors.get(status, CollectiveError)(message)
