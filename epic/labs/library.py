"""The labs' own C: the simulator, and the loops that forward frames in Mininet."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from epic.runtime.binding import library_path
from epic.softswitch.switch import NATIVE as SWITCH_NATIVE
from epic.support import native
from epic.support.headers import Library

NATIVE = Path(__file__).parent / "native"
INCLUDES = [NATIVE, SWITCH_NATIVE, *native.RUNTIME, native.PROCESSOR]


@cache
def library() -> Library:
    path = native.shared_library("lab", [*native.c_sources([NATIVE, native.PROCESSOR]), library_path()], INCLUDES)
    return Library(path, ["sim.h", "ports.h", "probe_file.h"], INCLUDES)
