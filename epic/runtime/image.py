"""A group as one block of bytes, for libepic/comm/connect.c."""

from __future__ import annotations

import struct
from dataclasses import is_dataclass
from typing import Any

from epic.ir.host import GroupConfig
from epic.runtime.binding import library

_API_VERSION = 1
_HEADER = struct.Struct("=IIQQ")


def group_image(config: GroupConfig, min_retransmit_ns: int) -> bytes:
    native = library().new("epic_group", config)
    image = bytearray(library().ffi.buffer(native))
    _append_pointees(image, 0, config, native[0])
    return _HEADER.pack(_API_VERSION, 0, len(image), min_retransmit_ns) + image


def refusal_image(status: int, message: str) -> bytes:
    return _HEADER.pack(_API_VERSION, status, len(message.encode()), 0) + message.encode()


def _append_pointees(image: bytearray, start: int, value: Any, native: Any) -> None:
    """Appends what the struct at `start` points to, and replaces its pointers with offsets."""
    for name, field in library().ffi.typeof(native).fields:
        member, at = getattr(value, name), start + field.offset
        if is_dataclass(member):
            _append_pointees(image, at, member, getattr(native, name))
        elif isinstance(member, tuple) or type(member) is str:
            image += bytes(-len(image) % 8)
            struct.pack_into("P", image, at, len(image) if member else 0)
            if isinstance(member, tuple):
                _append_array(image, member, getattr(native, name))
            else:
                image += library().ffi.string(getattr(native, name)) + b"\0"


def _append_array(image: bytearray, values: tuple[Any, ...], pointer: Any) -> None:
    start, size = len(image), library().ffi.sizeof(library().ffi.typeof(pointer).item)
    image += library().ffi.buffer(pointer, size * len(values))[:]
    for index, value in enumerate(values):
        if is_dataclass(value):
            _append_pointees(image, start + index * size, value, pointer[index])
