"""In-network collectives on Ethernet."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from epic.support.errors import CollectiveError, EpicError, InputError, SourceError, ToolError
from epic.support.log import start_log

if TYPE_CHECKING:
    from epic.compiler import compile
    from epic.emit.bundle import Bundle
    from epic.runtime.communicator import Communicator, connect, take_over
    from epic.runtime.migration import Migration

__all__ = [
    "Bundle",
    "CollectiveError",
    "Communicator",
    "EpicError",
    "InputError",
    "Migration",
    "SourceError",
    "ToolError",
    "compile",
    "connect",
    "take_over",
]

# Imported on first use, so that a rank does not load the compiler.
_HOMES = {
    "Bundle": "epic.emit.bundle",
    "Communicator": "epic.runtime.communicator",
    "Migration": "epic.runtime.migration",
    "compile": "epic.compiler",
    "connect": "epic.runtime.communicator",
    "take_over": "epic.runtime.communicator",
}

with suppress(InputError):  # A bad EPIC_LOG is refused by the first command, compile or join instead.
    start_log()


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'epic' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
