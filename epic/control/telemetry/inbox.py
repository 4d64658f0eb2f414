"""The manager's copies of its ranks' records, in a directory for each job.

Ranks report in rounds, all at about the same moment. Otherwise a rank whose copy is older would seem to be behind.
"""

from __future__ import annotations

import threading
import time
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from epic.control.messages import RECORDS_BLOCK_BYTES, RecordsPart
from epic.control.telemetry import records
from epic.control.telemetry.samples import fresh_directory
from epic.support.errors import InputError

_LONGEST_NAME = 200
_SOONEST_SECONDS, _LATEST_SECONDS = 0.02, 5.0


@dataclass(frozen=True)
class Sender:
    """What the manager knows of a rank, and holds its records to."""

    job: str
    address: int
    ranks: int
    side_qpns: Collection[int]
    is_in_stripe: bool


@dataclass(frozen=True)
class Copy:
    path: Path
    header: records.Header
    round: int
    is_of_stripe: bool

    @property
    def is_final(self) -> bool:
        return bool(self.header.flags & records.CLOSED or self.header.failure)


@dataclass(eq=False)
class JobRecords:
    name: str
    directory: Path
    began: float = field(default_factory=time.monotonic)
    heard: float = field(default_factory=time.monotonic)
    copies: dict[str, Copy] = field(default_factory=dict)
    """By file name. It is replaced and never changed, so others may read it at any time."""


def _directory_name(job: str) -> str:
    name = quote(job, safe="", errors="replace").replace(".", "%2E") or "%"
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}-{zlib.crc32(name.encode()):08x}"


class Inbox:
    def __init__(self, directory: Path) -> None:
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot keep records in {directory}: {error.strerror}") from None
        self._directory, self._changed = directory.absolute(), threading.Condition()
        self._jobs: dict[str, JobRecords] = {}
        self._round, self._due = 0, time.monotonic()
        self._awaited: set[Path] = set()
        self._past: dict[int, records.Header] = {}
        """By address, a header with the packets of all copies that are gone. The switches' counts still have them."""

    def jobs(self) -> list[JobRecords]:
        with self._changed:
            return list(self._jobs.values())

    def headers(self) -> list[records.Header]:
        with self._changed:
            copies = (each for job in self._jobs.values() for each in job.copies.values())
            return [*self._past.values(), *(each.header for each in copies)]

    def seconds_until_due(self) -> float:
        """The later a round is, the longer a rank waits before it asks again."""
        left = self._due - time.monotonic()
        return max(_SOONEST_SECONDS, left, min(-left, _LATEST_SECONDS))

    def take(self, sender: Sender, part: RecordsPart) -> bool:
        """False if it needs the whole file."""
        header = records.parse_header(part.blocks.get(0, b""))
        if header.side_qpn not in sender.side_qpns:  # Of a tree that the group had long ago.
            return True
        size = header.addresses_offset + 4 * header.ranks
        lengths = [min(RECORDS_BLOCK_BYTES, size - start) for start in range(0, size, RECORDS_BLOCK_BYTES)]
        is_own = (header.address, header.rank, header.ranks) == (sender.address, part.member.rank, sender.ranks)
        fits = all(0 <= index < len(lengths) and len(block) == lengths[index] for index, block in part.blocks.items())
        if not is_own or not fits:
            raise InputError(f"those are not the records of rank {part.member.rank} of '{part.member.group}'")
        with self._changed:
            if sender.job not in self._jobs:
                directory = fresh_directory(self._directory / _directory_name(sender.job))
                self._jobs[sender.job] = JobRecords(sender.job, directory)
            job, name = self._jobs[sender.job], records.file_name(header.address, header.side_qpn)
            earlier = job.copies.get(name)
            is_known = earlier and earlier.header.opened_wall_ns == header.opened_wall_ns and earlier.path.exists()
            if not is_known and len(part.blocks) < len(lengths):
                return False
            path = job.directory / name
            if earlier and earlier.path != path and is_known:
                earlier.path.replace(path)
            with path.open("r+b" if is_known else "wb") as file:
                # The header goes last, as a reader expects every call that it counts to be there.
                for index in sorted(part.blocks, reverse=True):
                    file.seek(index * RECORDS_BLOCK_BYTES)
                    file.write(part.blocks[index])
            if earlier and earlier.header.opened_wall_ns != header.opened_wall_ns:
                self._retire(earlier)
            job.copies = job.copies | {name: Copy(path, header, self._round, sender.is_in_stripe)}
            job.heard = time.monotonic()
            self._awaited.discard(path)
            if not self._awaited:
                self._changed.notify_all()
        return True

    def hold_round(self, next_due: float, seconds: float) -> None:
        """Returns when all who reported in the last round have done so again, or after so many seconds."""
        with self._changed:
            copies = (each for job in self._jobs.values() for each in job.copies.values())
            self._awaited = {each.path for each in copies if each.round == self._round and not each.is_final}
            self._round, self._due = self._round + 1, next_due
            self._changed.wait_for(lambda: not self._awaited, seconds)

    def hide_outdated(self, job: JobRecords) -> None:
        """While ranks wait, a silent rank's old copy would make it seem absent. The others' word must do instead."""
        with self._changed:
            latest = max((each.round for each in job.copies.values()), default=0)
            if not any(each.header.has_asked for each in job.copies.values() if each.round == latest):
                return
            for name, each in job.copies.items():
                if each.round < latest and not each.is_final and each.path.name == name:
                    job.copies = job.copies | {name: replace(each, path=each.path.replace(job.directory / f".{name}"))}

    def forget(self, name: str) -> None:
        """Its files stay until another job has its name."""
        with self._changed:
            if job := self._jobs.pop(name, None):
                for each in job.copies.values():
                    self._retire(each)

    def _retire(self, copy: Copy) -> None:
        header = copy.header._replace(flags=records.CLOSED)
        if past := self._past.get(header.address):
            sent, received = header.packets_sent + past.packets_sent, header.packets_received + past.packets_received
            header = header._replace(packets_sent=sent, packets_received=received)
        self._past[header.address] = header
        if copy.path.name.startswith("."):
            with suppress(OSError):  # Nothing reads it.
                copy.path.unlink()
