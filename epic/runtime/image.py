"""A group as one block of bytes, for drivers/connect.c."""

from __future__ import annotations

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
    """Replaces the pointers of the struct at `start` with offsets. What they point to holds no pointers."""
    for name in (field.name for field in fields(value)):
        member, at = getattr(value, name), start + getattr(type(native), name).offset
        if is_dataclass(member):
            _append_pointees(image, at, member, getattr(native, name))
        elif isinstance(member, tuple) or type(member) is str:
            data = (
                b"".join(bytes(to_c(each)) for each in member) if isinstance(member, tuple) else getattr(native, name)
            )
            image += bytes(-len(image) % 8)
            struct.pack_into("P", image, at, len(image) if data else 0)
            image += data + b"\0"
