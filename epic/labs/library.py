"""The labs' own C: the simulator, and the loops that forward frames in Mininet."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from epic.runtime.binding import library_path, runtime_includes
from epic.softswitch.switch import NATIVE as SWITCH_NATIVE
from epic.support import native
from epic.support.headers import Library

NATIVE = Path(__file__).parent / "native"


def lab_includes() -> list[Path]:
    return [NATIVE, SWITCH_NATIVE, *runtime_includes(), native.PROCESSOR, native.NODES]


@cache
def library() -> Library:
    path = native.shared_library(
        "lab", [*native.c_sources([NATIVE, native.PROCESSOR, native.NODES]), library_path()], lab_includes()
    )
    return Library(path, ["sim.h", "ports.h", "probe_file.h", "striping.h", "node.h"], lab_includes())
