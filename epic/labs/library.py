"""The labs' own C: the simulator, and the loops that forward frames in Mininet."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from epic.runtime.binding import library_path, runtime_includes, runtime_sources
from epic.softswitch.switch import NATIVE as SWITCH_NATIVE
from epic.support import native
from epic.support.headers import Library

NATIVE = Path(__file__).parent / "native"
_DIRECTORIES = [NATIVE, native.PROCESSOR, native.NODES]


def lab_includes() -> list[Path]:
    return [NATIVE, SWITCH_NATIVE, *runtime_includes(), native.PROCESSOR, native.NODES]


def object_files() -> list[Path]:
    """All that a first run would compile, whatever its spec."""
    own = native.object_files(native.c_sources(_DIRECTORIES), lab_includes())
    return [*native.object_files(*runtime_sources()), *own]


@cache
def library() -> Library:
    path = native.shared_library("lab", [*native.c_sources(_DIRECTORIES), library_path()], lab_includes())
    return Library(path, ["sim.h", "ports.h", "probe_file.h", "striping.h", "node.h"], lab_includes())
