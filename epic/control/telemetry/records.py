"""The files that probes write. The layout is that of libepic/core/probe.h."""

from __future__ import annotations

import fcntl
import os
import struct
import tempfile
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epic.ir.wire import MAX_RANKS
from epic.support.errors import InputError

MAGIC, VERSION, SUFFIX = b"EPICPRB\n", 1, ".probe"
UNKNOWN, UNFINISHED = (1 << 32) - 1, (1 << 64) - 1
CLOSED, LEFT_SWITCHES = 1, 2
TRANSFER, REFORMED = 1 << 16, 1 << 17
"""Flags for a part in a migration: the pair that carries a rank's state, and the job's group after it."""
RANKS_NAMED = 8
HEADER = struct.Struct("<8s12I7Q36s36sI4x384s")
RECORD = np.dtype(
    [(name, "<u8") for name in ("number", "finished", "entered", "count", "usual", "unacknowledged", "holding")]
    + [(name, "u1") for name in ("kind", "type", "op", "algorithm")]
    + [(name, "<u4") for name in ("root", "lane_bits", "slowest_peer", "sent", "received", "retransmissions", "again")]
)
Records = np.ndarray[Any, np.dtype[np.void]]
_ROLL = struct.Struct(f"<{1 + RANKS_NAMED}I")
_MAX_CAPACITY = 1 << 20


class Failure(IntEnum):
    """Those of `epic_status` that mean that a rank gave up on the others."""

    TIMEOUT = 3
    MISMATCH = 4
    TRANSPORT = 5


class Roll(NamedTuple):
    total: int
    first: tuple[int, ...]


class Header(NamedTuple):
    magic: bytes
    version: int
    capacity: int
    rank: int
    ranks: int
    address: int
    side_qpn: int
    first_psn: int
    members_crc: int
    session: int
    job_rank: int
    flags: int
    failure: int
    opened_wall_ns: int
    now: int
    last_progress: int
    calls_started: int
    calls_finished: int
    packets_sent: int
    packets_received: int
    silent_bytes: bytes
    behind_bytes: bytes
    has_asked: int
    error_bytes: bytes

    @property
    def communicator(self) -> str:
        return f"{self.side_qpn:x}-{self.first_psn:x}-{self.members_crc:x}"

    @property
    def silent(self) -> Roll:
        return self._roll(self.silent_bytes)

    @property
    def behind(self) -> Roll:
        return self._roll(self.behind_bytes)

    @property
    def error(self) -> str:
        return self.error_bytes.partition(b"\0")[0].decode(errors="replace")

    def _roll(self, data: bytes) -> Roll:
        total, *first = _ROLL.unpack(data) if self.has_asked else (0,)
        return Roll(total, tuple(rank for rank in first[:total] if rank < self.ranks))


def default_home() -> Path:
    """Holds a directory for each job that was not told where to keep its records."""
    return Path(os.environ.get("TMPDIR") or tempfile.gettempdir()) / f"epicc-records-{os.geteuid()}"


def is_held(path: Path) -> bool:
    """Whether its process still lives. A process locks its open communicators' files, and the last that it closed."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        finally:
            os.close(descriptor)
    except OSError as error:  # A file that has gone is held by nobody.
        return isinstance(error, BlockingIOError)
    return False


def _read(path: Path | str, offset: int, size: int) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            data = os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    if len(data) < size:
        raise InputError("is truncated")
    return data


def read_header(path: Path | str) -> Header:
    """Errors do not name the file."""
    header = Header._make(HEADER.unpack(_read(path, 0, HEADER.size)))
    if header.magic != MAGIC:
        raise InputError("is not a probe's file")
    if header.version != VERSION:
        raise InputError(f"has format version {header.version}, but this epicc reads {VERSION}: upgrade epicc")
    if not header.rank < header.ranks <= MAX_RANKS or not 0 < header.capacity <= _MAX_CAPACITY:
        raise InputError("is damaged")
    return header


def read_records(path: Path, header: Header) -> Records:
    """Oldest first, without any that the rank was overwriting as they were read."""
    ring = np.frombuffer(_read(path, HEADER.size, header.capacity * RECORD.itemsize), RECORD)
    numbers = ring["number"]
    (places,) = np.nonzero((numbers != 0) & (numbers.astype(np.uint32) == ring["again"]))
    records: Records = ring[places[np.argsort(numbers[places])]]
    if (numbers[places] % header.capacity != places).any() or (records["finished"] < records["entered"]).any():
        raise InputError("is damaged")
    if header.calls_started > (records["number"][-1] if len(records) else 0):
        raise InputError("is damaged")
    return records


def read_addresses(path: Path, header: Header) -> bytes:
    """Every rank's IPv4 address, as little-endian words. `members_crc` is their CRC-32."""
    return _read(path, HEADER.size + header.capacity * RECORD.itemsize, 4 * header.ranks)
