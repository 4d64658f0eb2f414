"""Packet captures: reading pcap and pcapng, plain or gzipped, and writing pcap."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedReader
from pathlib import Path

from dpkt import pcap, pcapng

_SECTION = pcapng.PCAPNG_BT_SHB.to_bytes(4, "big")
_MAGICS = (_SECTION, *(magic.to_bytes(4, "big") for magic in pcap.MAGIC_TO_PKT_HDR))
_GZIP = b"\x1f\x8b"
_BYTE_ORDERS = {struct.pack(f"{order}I", pcapng.BYTE_ORDER_MAGIC): order for order in "<>"}
_PACKET_BLOCKS = {pcapng.PCAPNG_BT_EPB: "I8xI4x", pcapng.PCAPNG_BT_PB: "H10xI4x", pcapng.PCAPNG_BT_SPB: "I"}
"""The interface and the captured length of each kind. A simple block has only the length, and is of interface 0."""
_LONGEST_RECORD = 16 << 20


class _Records:
    """A file that is read in whole records only. dpkt trusts their lengths, and would not notice a short one."""

    def __init__(self, file: BufferedReader | gzip.GzipFile, limit: float) -> None:
        self._file, self._left, self.peek = file, limit, file.peek

    def read(self, size: int) -> bytes:
        if not 0 <= size <= min(_LONGEST_RECORD, self._left):
            raise ValueError("a record has an impossible length, or the file is too large")
        self._left -= size
        data = self._file.read(size)
        if len(data) < size:
            raise EOFError("it is cut short")
        return data


def write_packets(path: Path, packets: Iterable[tuple[float, bytes]] = ()) -> None:
    """Writes Ethernet frames, each at its time in seconds. The labs' C code may append more."""
    with path.open("wb") as file:
        pcap.Writer(file, snaplen=65535, nano=True).writepkts(packets)


def is_capture(file: BufferedReader) -> bool:
    return file.peek(4).startswith((*_MAGICS, _GZIP))


def read_packets(file: BufferedReader, limit: float = math.inf) -> Iterator[tuple[int, bytes]]:
    """Yields each link type and frame. Raises EOFError if the file ends in a record, or ValueError if it is damaged."""
    try:
        records = _Records(gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file, limit)
        if not records.peek(4).startswith(_MAGICS):
            raise ValueError("it holds no capture; if it is a compressed table, unpack it first")
        yield from _pcapng(records) if records.peek(4).startswith(_SECTION) else _pcap(records)
    except (struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(error) from None


def _pcap(file: _Records) -> Iterator[tuple[int, bytes]]:
    reader = pcap.Reader(file)
    link_type = reader.datalink() & 0xFFFF  # The upper bits describe the frame check.
    while file.peek(1):
        yield link_type, next(reader)[1]


def _pcapng(file: _Records) -> Iterator[tuple[int, bytes]]:
    """dpkt's reader would give every packet the first interface's link type, and skip the simple blocks."""
    order = "<"
    link_types: list[int] = []
    while file.peek(1):
        header = file.read(12)
        if header.startswith(_SECTION):
            if header[8:] not in _BYTE_ORDERS:
                raise ValueError("a section has no byte order")
            order, link_types = _BYTE_ORDERS[header[8:]], []
        kind, length = struct.unpack_from(f"{order}II", header)
        body = (header[8:] + file.read(length - 12))[:-4]
        if kind == pcapng.PCAPNG_BT_IDB:
            link_types += struct.unpack_from(f"{order}H", body)
        elif kind in _PACKET_BLOCKS:
            layout = struct.Struct(order + _PACKET_BLOCKS[kind])
            interface, captured = (0, *layout.unpack_from(body))[-2:]
            if interface >= len(link_types):
                raise ValueError("a packet is from an interface that is not described")
            yield link_types[interface], body[layout.size : layout.size + captured]
