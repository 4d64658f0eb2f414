"""A group as one block of bytes, for drivers/connect.c."""

from __future__ import annotations

import ctypes
import struct
from dataclasses import fields, is_dataclass
from typing import Any

from epic.ir.host import GroupConfig
from epic.runtime.binding import to_c

_API_VERSION = 1
_HEADER = struct.Struct("=IIQQ")


def group_image(config: GroupConfig, min_retransmit_ns: int) -> bytes:
    native = to_c(config)
    image = bytearray(native)
    _append_pointees(image, 0, config, native)
    return _HEADER.pack(_API_VERSION, 0, len(image), min_retransmit_ns) + image


def refusal_image(status: int, message: str) -> bytes:
    return _HEADER.pack(_API_VERSION, status, len(message.encode()), 0) + message.encode()


def _append_pointees(image: bytearray, start: int, value: Any, native: Any) -> None:
    """Appends what the struct at `start` points to, and replaces its pointers with offsets."""
    for name in (field.name for field in fields(value)):
        member, at = getattr(value, name), start + getattr(type(native), name).offset
        if is_dataclass(member):
            _append_pointees(image, at, member, getattr(native, name))
        elif isinstance(member, tuple) or type(member) is str:
            image += bytes(-len(image) % 8)
            struct.pack_into("P", image, at, len(image) if member else 0)
            if isinstance(member, tuple):
                _append_array(image, member, getattr(native, name))
            else:
                image += getattr(native, name) + b"\0"


def _append_array(image: bytearray, values: tuple[Any, ...], pointer: Any) -> None:
    start, size = len(image), ctypes.sizeof(pointer._type_)
    image += ctypes.string_at(pointer, size * len(values))
    for index, value in enumerate(values):
        if is_dataclass(value):
            _append_pointees(image, start + index * size, value, pointer[index])
