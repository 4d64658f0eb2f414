"""The files that probes write. The layout is that of libepic/core/probe.h."""

from __future__ import annotations

import fcntl
import os
import re
import struct
from enum import IntEnum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epic.ir.wire import MAX_RANKS
from epic.support.errors import InputError

MAGIC, VERSION, SUFFIX = b"EPICPRB\n", 2, ".probe"
UNKNOWN, UNFINISHED = (1 << 32) - 1, (1 << 64) - 1
CLOSED, LEFT_SWITCHES = 1, 2
TRANSFER, REFORMED = 1 << 16, 1 << 17
"""Flags for a part in a migration: the pair that carries a rank's state, and the job's group after it."""
RANKS_NAMED, BURST_PACKETS = 8, 4
HEADER = struct.Struct("<8s12I7Q36s36sI4x384s")
_FIRST_RECORD = np.dtype(
    [(name, "<u8") for name in ("number", "finished", "entered", "count", "usual", "unacknowledged", "holding")]
    + [(name, "u1") for name in ("kind", "type", "op", "algorithm")]
    + [(name, "<u4") for name in ("root", "lane_bits", "slowest_peer", "sent", "received", "retransmissions", "again")]
)
RECORD = np.dtype([*_FIRST_RECORD.descr, ("send_burst", "<u4"), ("receive_burst", "<u4")])
_RECORDS = {1: _FIRST_RECORD, VERSION: RECORD}
Records = np.ndarray[Any, np.dtype[np.void]]
_SIGNATURE = ["kind", "type", "op", "algorithm", "root", "lane_bits", "count"]
_ROLL = struct.Struct(f"<{1 + RANKS_NAMED}I")
_MAX_CAPACITY, _LONGEST_JOB_NAME = 1 << 20, 62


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
    def addresses_offset(self) -> int:
        return HEADER.size + self.capacity * _RECORDS[self.version].itemsize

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


def signatures(records: Records) -> list[str]:
    """Equal for calls that should take equally long."""
    return [" ".join(map(str, each)) for each in records[_SIGNATURE].tolist()]


def default_home() -> Path:
    """Holds a directory for each job that was not told where to keep its records."""
    return Path(os.environ.get("TMPDIR") or "/tmp") / f"epicc-records-{os.geteuid()}"


def file_name(address: int, side_qpn: int) -> str:
    return f"{IPv4Address(address)}-{side_qpn:x}{SUFFIX}"


def own_path(address: int, side_qpn: int) -> Path | None:
    """Where libepic/comm/probe_file.c puts this process's records of a group, unless it keeps none."""
    chosen = os.environ.get("EPIC_RECORDS")
    if chosen == "off":
        return None
    job = re.sub(rb"[^\w-]", b"_", os.environb.get(b"EPIC_JOB", b"")[:_LONGEST_JOB_NAME]).decode() or "job"
    return (Path(chosen).absolute() if chosen else default_home() / job) / file_name(address, side_qpn)


def as_closed(data: bytes) -> bytes:
    """Of a whole file."""
    header = parse_header(data)
    return HEADER.pack(*header._replace(flags=header.flags | CLOSED)) + data[HEADER.size :]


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
    return parse_header(_read(path, 0, HEADER.size))


def parse_header(data: bytes) -> Header:
    if len(data) < HEADER.size:
        raise InputError("is truncated")
    header = Header._make(HEADER.unpack_from(data))
    if header.magic != MAGIC:
        raise InputError("is not a probe's file")
    if header.version not in _RECORDS:
        raise InputError(f"has format version {header.version}, but this epicc reads {VERSION}: upgrade epicc")
    if not header.rank < header.ranks <= MAX_RANKS or not 0 < header.capacity <= _MAX_CAPACITY:
        raise InputError("is damaged")
    return header


def read_records(path: Path, header: Header) -> Records:
    """Oldest first, without any that the rank was overwriting as they were read."""
    ring = np.frombuffer(_read(path, HEADER.size, header.addresses_offset - HEADER.size), _RECORDS[header.version])
    if ring.dtype != RECORD:
        stored, ring = ring, np.zeros(len(ring), RECORD)
        ring[list(stored.dtype.names or ())] = stored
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
    return _read(path, header.addresses_offset, 4 * header.ranks)
