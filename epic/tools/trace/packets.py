"""The packets of a pcap or pcapng file, plain or gzipped, read as a stream."""

from __future__ import annotations

import gzip
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from epic.support.errors import InputError

_PCAP_ORDERS = {struct.pack(f"{order}I", magic): order for magic in (0xA1B2C3D4, 0xA1B23C4D) for order in "<>"}
_SECTION = bytes.fromhex("0a0d0d0a")
_SECTION_ORDERS = {bytes.fromhex("4d3c2b1a"): "<", bytes.fromhex("1a2b3c4d"): ">"}
_GZIP = b"\x1f\x8b"
_INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 1, 2, 3, 6
_LONGEST_RECORD = 16 << 20

Packet = tuple[int, bytes]
"""Its link type, and as much of it as was captured."""


class CutShort(Exception):
    """The file ends within a record, as it does if the capture was killed."""


def is_capture(start: bytes) -> bool:
    return start[:4] in (*_PCAP_ORDERS, _SECTION) or start.startswith(_GZIP)


def read_packets(path: Path) -> Iterator[Packet]:
    try:
        with path.open("rb") as raw:
            file: IO[bytes] = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw  # type: ignore[assignment]
            magic = file.read(4)
            if magic not in (*_PCAP_ORDERS, _SECTION):
                raise InputError(f"{path} is compressed, and holds no capture: unpack it first")
            yield from _pcapng(file) if magic == _SECTION else _pcap(file, _PCAP_ORDERS[magic])
    except EOFError:
        raise CutShort from None
    except (ValueError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _take(file: IO[bytes], count: int) -> bytes:
    if not 0 <= count <= _LONGEST_RECORD:
        raise ValueError("a record has an impossible length")
    data = file.read(count)
    if len(data) < count:
        raise EOFError
    return data


def _pcap(file: IO[bytes], order: str) -> Iterator[Packet]:
    link_type = struct.unpack(f"{order}16xI", _take(file, 20))[0] & 0xFFFF
    record = struct.Struct(f"{order}8xI4x")
    while header := file.read(record.size):
        if len(header) < record.size:
            raise EOFError
        yield link_type, _take(file, *record.unpack(header))


def _pcapng(file: IO[bytes]) -> Iterator[Packet]:
    """From after the first block's type."""
    start, order = _SECTION, "<"
    link_types: list[int] = []
    while start:
        header = start + _take(file, 12 - len(start))
        if start == _SECTION:
            if header[8:] not in _SECTION_ORDERS:
                raise ValueError("a section has no byte order")
            order, link_types = _SECTION_ORDERS[header[8:]], []
        kind, length = struct.unpack_from(f"{order}II", header)
        body = (header[8:] + _take(file, length - 12))[:-4]
        if kind == _INTERFACE:
            link_types += struct.unpack_from(f"{order}H", body)
        elif kind in (_PACKET, _OLD_PACKET, _SIMPLE_PACKET):
            layout = struct.Struct(order + {_PACKET: "I8xI4x", _OLD_PACKET: "H10xI4x", _SIMPLE_PACKET: "I"}[kind])
            interface, captured = (0, *layout.unpack_from(body))[-2:]
            if interface >= len(link_types):
                raise ValueError("a packet is from an interface that is not described")
            yield link_types[interface], body[layout.size : layout.size + captured]
        start = file.read(4)
