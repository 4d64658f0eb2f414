"""The checker's C, built against the host core."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from epic.runtime.binding import library_path, runtime_includes
from epic.softswitch.switch import NATIVE as SWITCH_NATIVE
from epic.support import native
from epic.support.headers import Library

NATIVE = Path(__file__).parent / "native"


def include_directories(core: Path = native.CORE) -> list[Path]:
    return [NATIVE, SWITCH_NATIVE, *runtime_includes(core), native.PROCESSOR]


@cache
def library(core: Path | None = None) -> Library:
    """With the installed core, or with the sources in another directory."""
    includes = include_directories(core or native.CORE)
    runtime = native.c_sources([core]) if core else [library_path()]
    sources = [*native.c_sources([NATIVE, native.PROCESSOR]), *runtime]
    return Library(native.shared_library("verify", sources, includes, ["-O1"] if core else []), ["search.h"], includes)
