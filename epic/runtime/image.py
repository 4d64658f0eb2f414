"""A group as one block of bytes, as libepic/comm/image.h describes it."""

from __future__ import annotations

import os
import struct
from typing import Any

from epic.ir.host import GroupConfig
from epic.runtime.binding import library, own_sizes
from epic.support.headers import CData


class _Outgrown(Exception):
    """A field is set that lies beyond the size which its struct is to have."""


def group_image(config: GroupConfig, min_retransmit_ns: int) -> bytes:
    c = library().c
    try:
        version, body = c.IMAGE_OF_FIRST_SIZES, _lay_out(config, c.first_sizes)
    except _Outgrown:
        version, body = c.IMAGE_WITH_SIZES, library().ffi.buffer(own_sizes())[:] + _lay_out(config, own_sizes())
    return _with_header(body, version=version, min_retransmit_ns=min_retransmit_ns)


def order_image(order: str) -> bytes:
    return _with_header(order.encode(), version=library().c.IMAGE_OF_ORDER)


def refusal_image(status: int, message: str) -> bytes:
    return _with_header(message.encode(), version=library().c.IMAGE_OF_FIRST_SIZES, status=status)


def _with_header(body: bytes, **header: int) -> bytes:
    return bytes(library().ffi.buffer(library().new("image_header", {**header, "size": len(body)}))) + body


def _lay_out(config: GroupConfig, sizes: CData) -> bytes:
    ffi, image = library().ffi, bytearray(sizes.group)

    def pack(ctype: Any, value: Any) -> bytes:
        if ctype.kind == "pointer":
            return struct.pack("P", append(ctype.item, value) if value else 0)
        if ctype.kind != "struct":
            return bytes(ffi.buffer(ffi.new(f"{ctype.cname} *", value)))
        data = bytearray(ffi.buffer(library().new(ctype.cname, value)))
        for name, field in reversed(ctype.fields):  # From the end, since a struct inside may shrink.
            if field.type.kind in ("pointer", "struct"):
                data[field.offset : field.offset + ffi.sizeof(field.type)] = pack(field.type, getattr(value, name))
        size = getattr(sizes, ctype.cname.partition("epic_")[2])
        if any(data[size:]):
            raise _Outgrown
        return bytes(data[:size])

    def append(item: Any, values: str | tuple[Any, ...]) -> int:
        data = os.fsencode(values) + b"\0" if isinstance(values, str) else b"".join(pack(item, each) for each in values)
        image.extend(bytes(-len(image) % 8) + data)
        return len(image) - len(data)

    group = pack(ffi.typeof("epic_group"), config)
    return group + image[len(group) :]
