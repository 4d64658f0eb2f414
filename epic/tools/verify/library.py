"""The checker's C, built against the host core."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from epic.ir.host import U32, U64
from epic.runtime.binding import POINTER, declare, library_path, struct_of
from epic.softswitch.switch import NATIVE as SWITCH_NATIVE
from epic.support import native

NATIVE = Path(__file__).parent / "native"
Judge = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint32, ctypes.c_uint32, POINTER)


@dataclass(frozen=True)
class SearchConfig:
    losses: U32
    duplicates: U32
    reorders: U32
    timeouts: U32
    faults: U32
    max_states: U32
    reduces: U32
    harm_only: U32


@dataclass(frozen=True)
class SearchTotals:
    states: U64
    moves: U64
    node_states: U64
    path_length: U64
    flaw: U32


@dataclass(frozen=True)
class Delivery:
    channel: U32
    frame: U32


@dataclass(frozen=True)
class StepReport:
    """`step_report`, with its inner structs laid flat."""

    kind: U32
    actor: U32
    which: U32
    taken: Delivery
    snapshot: U32
    calls_started: U32
    calls_returned: U32
    flaw: U32
    flaw_peer: U32
    flaw_psn: U32
    first_delivery: U32
    delivery_count: U32


def include_directories(core: Path = native.CORE) -> list[Path]:
    return [NATIVE, SWITCH_NATIVE, native.INCLUDE, core, native.PROCESSOR]


@cache
def library(core: Path | None = None) -> ctypes.CDLL:
    """With the installed core, or with the sources in another directory."""
    includes = include_directories(core or native.CORE)
    runtime = native.c_sources([core]) if core else [library_path()]

    def build(output: Path) -> None:
        sources = [*native.c_sources([NATIVE, native.PROCESSOR]), *runtime]
        native.link_library(output / "libverify.so", sources, includes, ["-O1"] if core else [])

    inputs = ["" if core else str(library_path()), *native.toolchain_inputs(includes)]
    loaded = ctypes.CDLL(str(native.cached("verify", inputs, build) / "libverify.so"))
    declare(loaded.search_create, POINTER, POINTER, Judge)
    declare(loaded.search_destroy, None, POINTER)
    declare(loaded.search_model, POINTER, POINTER)
    declare(loaded.search_begin, None, POINTER, POINTER)
    declare(loaded.search_continue, ctypes.c_bool, POINTER, POINTER)
    declare(loaded.search_walk, ctypes.c_bool, POINTER, ctypes.c_uint32, POINTER)
    declare(loaded.search_delivery, struct_of(Delivery), POINTER, POINTER, ctypes.c_uint32)
    declare(loaded.search_frame, POINTER, POINTER, ctypes.c_uint32)
    declare(loaded.search_rank_error, ctypes.c_char_p, POINTER, ctypes.c_uint32)
    return loaded
