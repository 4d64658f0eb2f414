"""Loading the C runtime, and passing it the structs that ir/host.py describes."""

from __future__ import annotations

import ctypes
import os
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from epic.ir.types import Word
from epic.support import native
from epic.support.errors import CollectiveError, EpicError, InputError, ToolError

POINTER = ctypes.c_void_p
_ERRORS: dict[int, type[EpicError]] = {1: InputError, 2: ToolError}
_structs: dict[type, Any] = {}


@cache
def library_path(*, is_public: bool = False) -> Path:
    """The labs and the checker link against its internals. The public build, for users' programs, hides those."""
    directories, flags = native.RUNTIME, ["-fvisibility=hidden"] * is_public

    def build(output: Path) -> None:
        native.link_library(output / "libepic.so", native.c_sources(directories), directories, flags)

    return native.cached("runtime", [*flags, *native.toolchain_inputs(directories)], build) / "libepic.so"


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(library_path()))
    declare(loaded.epic_open, ctypes.c_int, POINTER, ctypes.c_uint32, POINTER, POINTER)
    declare(loaded.comm_run, ctypes.c_int, POINTER, POINTER, POINTER, POINTER, ctypes.c_uint64)
    declare(loaded.epic_wait, ctypes.c_int, POINTER, ctypes.c_uint64)
    declare(loaded.epic_abort, None, POINTER)
    declare(loaded.epic_set_timeout, None, POINTER, ctypes.c_uint64)
    declare(loaded.epic_algorithm_for, ctypes.c_int, POINTER, POINTER)
    declare(loaded.comm_planned_algorithm, ctypes.c_int, POINTER, POINTER)
    declare(loaded.comm_fallback_flag, ctypes.POINTER(ctypes.c_bool), POINTER)
    declare(loaded.epic_error, ctypes.c_char_p, POINTER)
    declare(loaded.epic_read_counters, None, POINTER, POINTER)
    declare(loaded.epic_close, None, POINTER)
    return loaded


def declare(function: Any, result: Any, *parameters: Any) -> None:
    function.restype, function.argtypes = result, parameters


def failure(status: int, message: str) -> EpicError:
    """The exception for an `epic_status` other than EPIC_OK."""
    return _ERRORS.get(status, CollectiveError)(message)


def struct_of(shape: type) -> Any:
    """The ctypes twin of a dataclass whose fields are sized integers, floats, enums, tuples or such dataclasses."""
    if shape in _structs:
        return _structs[shape]
    hints = get_type_hints(shape, include_extras=True)
    members = [(field.name, _c_type(hints[field.name])) for field in fields(shape)]
    # ctypes compares classes by identity, so threads that race must get one, which functools.cache does not promise.
    return _structs.setdefault(shape, type(shape.__name__, (ctypes.Structure,), {"_fields_": members}))


def _c_type(hint: Any) -> Any:
    if get_origin(hint) is tuple:
        return ctypes.POINTER(_c_type(get_args(hint)[0]))
    if hint == str | None:
        return ctypes.c_char_p
    if get_args(hint):
        return getattr(ctypes, f"c_uint{get_args(hint)[1]}")
    if hint is float:
        return ctypes.c_double
    return ctypes.c_int if issubclass(hint, Word) else struct_of(hint)


def to_c(value: Any) -> Any:
    """A dataclass as a C struct. The struct keeps alive the arrays that it points to."""
    if isinstance(value, Word):
        return value.code
    if isinstance(value, str):
        return os.fsencode(value)
    if not is_dataclass(value):
        return value
    shape: type = type(value)
    struct = struct_of(shape)()
    for name, c_type in struct._fields_:
        member = getattr(value, name)
        if isinstance(member, tuple):
            setattr(struct, name, (c_type._type_ * len(member))(*map(to_c, member)))
        else:
            setattr(struct, name, to_c(member))
    return struct


def as_dict(struct: Any) -> dict[str, Any]:
    return {name: getattr(struct, name) for name, _ in struct._fields_}
