"""Building and loading the C runtime."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from epic.emit.c_tables import generated_headers
from epic.support import native
from epic.support.errors import CollectiveError, EpicError, InputError, ToolError
from epic.support.headers import CData, Library


@cache
def generated_directory() -> Path:
    """Holds the headers that are made from the compiler's tables."""
    headers = generated_headers()

    def write(directory: Path) -> None:
        for name, text in headers.items():
            (directory / name).write_text(text)

    return native.cached("tables", headers.values(), write)


def runtime_includes(core: Path = native.CORE) -> list[Path]:
    """With the installed core, or with the sources in another directory."""
    return [generated_directory(), *(core if each == native.CORE else each for each in native.RUNTIME)]


@cache
def library_path(*, is_public: bool = False) -> Path:
    """The labs and the checker link against its internals. The public build, for users' programs, hides those."""
    flags = ["-fvisibility=hidden"] if is_public else []
    return native.shared_library("epic", native.c_sources(native.RUNTIME), runtime_includes(), flags)


@cache
def library() -> Library:
    return Library(library_path(), ["image.h", "network.h", "probe_file.h"], runtime_includes())


def own_sizes() -> CData:
    """The `epic_sizes` that epic.h would pass for a C program."""
    ffi = library().ffi
    return ffi.new("epic_sizes *", {name: ffi.sizeof(f"epic_{name}") for name, _ in ffi.typeof("epic_sizes").fields})


def failure(status: int, message: str) -> EpicError:
    """The exception for an `epic_status` other than EPIC_OK."""
    errors = {library().c.EPIC_ERROR_ARGUMENT: InputError, library().c.EPIC_ERROR_SYSTEM: ToolError}
    return errors.get(status, CollectiveError)(message)
