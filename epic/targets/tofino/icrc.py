"""One ICRC for every edge of a tree.

A Tofino's egress cannot reach the ICRC, so ingress computes it once, over stand-ins for the fields that differ from
edge to edge. The IP identification and the UDP source port are 32 bits that RoCE leaves free, and CRC is linear: for
each edge, exactly one choice of them gives the real headers the CRC of the stand-ins.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from epic.ir import wire

_SEEDS_TRIED = 512


class Connection(NamedTuple):
    source: int
    peer: int
    peer_qp: int
    keeps_path: Callable[[int], bool]
    """Whether a source port takes ECMP along the planned path."""


class FreeFields(NamedTuple):
    identification: int
    source_port: int
    migration: int


def _crc(identification: int, source: int, destination: int, source_port: int, migration: int, qp: int) -> int:
    """The linear part of the CRC of the headers, from the identification to the queue pair."""
    headers = struct.pack("!H6xIIH7xB2xI", identification, source, destination, source_port, migration << 6, qp)
    return zlib.crc32(headers) ^ zlib.crc32(bytes(len(headers)))


@cache
def _inverse() -> list[int]:
    """For each bit of the CRC, the identification and port that flip it alone. By Gauss-Jordan elimination."""
    rows = [(_crc(1 << bit >> 16, 0, 0, 1 << bit & 0xFFFF, 0, 0), 1 << bit) for bit in range(32)]
    for bit in range(32):
        pivot = next(index for index in range(bit, 32) if rows[index][0] >> bit & 1)
        rows[bit], rows[pivot] = rows[pivot], rows[bit]
        crc, free = pivot_row = rows[bit]
        rows = [(row[0] ^ crc, row[1] ^ free) if row is not pivot_row and row[0] >> bit & 1 else row for row in rows]
    return [free for _, free in rows]


def _cancelling(connection: Connection, migration: int) -> FreeFields:
    """For a stand-in source port of 0. The stand-in destination is the switch's own address."""
    source, peer, peer_qp, _ = connection
    difference, free = _crc(0, source, source ^ peer, 0, migration, wire.SWITCH_QPN_BIT ^ peer_qp), 0
    for bit, row in enumerate(_inverse()):
        free ^= row * (difference >> bit & 1)
    return FreeFields(free >> 16, free & 0xFFFF, migration)


def solve(connections: Sequence[Connection]) -> tuple[int, list[FreeFields]]:
    """The stand-in source port, and each connection's fields.

    Decoders go by the lower port, so a source port must be above RoCE's. The BTH's migration bit flips high bits of
    the port, so one of its two values always does. The stand-in moves all ports at once, and is chosen to keep the most
    connections on their paths.
    """
    options = [[_cancelling(each, migration) for migration in (0, 1)] for each in connections]
    best: tuple[int, int, list[FreeFields]] | None = None
    for attempt in range(_SEEDS_TRIED):
        seed, chosen, strays = attempt * 0x9E37 & 0xFFFF, [], 0
        for connection, pair in zip(connections, options, strict=True):
            moved = [each._replace(source_port=each.source_port ^ seed) for each in pair]
            usable = [each for each in moved if each.source_port > wire.ROCE_PORT]
            on_path = next((each for each in usable if connection.keeps_path(each.source_port)), None)
            chosen.append(on_path or usable[0])
            strays += on_path is None
        if best is None or strays < best[0]:
            best = strays, seed, chosen
        if not strays:
            break
    assert best
    return best[1:]
