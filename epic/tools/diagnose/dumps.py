"""Reading PyTorch Flight Recorder dumps: pickles of plain containers, or JSON."""

from __future__ import annotations

import io
import pickle
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from epic.support.errors import InputError
from epic.support.files import read_text

MAX_DUMP_BYTES = 1 << 30
DEFAULT_GROUP = "0"
PICKLE_START = b"\x80"
_RANK = re.compile(r"(\d{1,9})(?:\.[A-Za-z]+)*$")


@dataclass(frozen=True)
class Entry:
    process_group: tuple[str, str]
    """Its name and its description."""
    profiling_name: str
    collective_seq_id: int | None = None
    p2p_seq_id: int = 0
    seq_id: int = 0
    """What PyTorch before 2.4 has instead."""
    pg_id: int | None = None
    """Differs from rank to rank."""
    record_id: int = 0
    """Counts all of the rank's operations, from 0."""
    is_p2p: bool = False
    state: str = ""
    retired: bool = False
    input_sizes: list[list[int]] = field(default_factory=list)
    input_dtypes: list[str] = field(default_factory=list)
    output_sizes: list[list[int]] = field(default_factory=list)
    output_dtypes: list[str] = field(default_factory=list)
    time_created_ns: int = 0
    time_discovered_completed_ns: int | None = None
    # The rest is not in the file. history.py works it out.
    parts: list[Entry] = field(default_factory=list)
    """Of a batch of collectives."""
    is_batched: bool = False
    shifts_numbers: bool = False
    """Early releases count a batch of sends as a collective, so a group's ranks no longer number theirs alike."""

    @property
    def is_gloo(self) -> bool:
        return self.profiling_name.startswith("gloo:")

    @property
    def group(self) -> str:
        return self.process_group[0]

    @property
    def number(self) -> int:
        return self.seq_id if self.collective_seq_id is None else self.collective_seq_id

    @property
    def operation(self) -> str:
        return self.profiling_name.rpartition(":")[2].lstrip("_")

    @property
    def is_point_to_point(self) -> bool:
        return self.is_p2p or self.operation.startswith(("send", "recv"))


@dataclass(frozen=True)
class GroupConfig:
    ranks: str | list[int] = ""

    @property
    def members(self) -> list[int]:
        return list(map(int, re.findall(r"\d{1,9}", self.ranks))) if isinstance(self.ranks, str) else self.ranks


@dataclass(frozen=True)
class GroupStatus:
    last_enqueued_collective: int = -1
    last_completed_collective: int = -1


@dataclass(frozen=True)
class Dump:
    version: str
    entries: list[Entry] = field(default_factory=list)
    pg_config: dict[str, GroupConfig] = field(default_factory=dict)
    pg_status: dict[int, GroupStatus] = field(default_factory=dict)

    @property
    def is_gapless(self) -> bool:
        """A dump may be of only the entries that are active."""
        has_finished = any(entry.retired or entry.state == "completed" for entry in self.entries)
        return has_finished or not self.entries

    @property
    def is_whole(self) -> bool:
        """Whether it holds all that the rank ever recorded. The recorder is a ring."""
        return [entry.record_id for entry in self.entries] == list(range(len(self.entries))) and self.is_gapless

    def status(self, entry: Entry) -> GroupStatus:
        return self.pg_status.get(-1 if entry.pg_id is None else entry.pg_id) or GroupStatus()


class _DataOnly(pickle.Unpickler):
    """Every way for a pickle to call something starts by looking it up here."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError(f"is a pickle that asks for {module}.{name}, which no dump needs, so it was not loaded")


def read_dump(path: Path, is_pickle: bool) -> tuple[int, Dump]:
    """The rank, which only the file's name gives, and the contents. Errors do not name the file."""
    document = _unpickle(path) if is_pickle else _parse(path)
    if not isinstance(document, dict) or not document.keys() & {"entries", "pg_config", "pg_status"}:
        raise InputError("is not a Flight Recorder dump")
    try:
        dump = msgspec.convert(document, Dump, strict=False, str_keys=True)
    except msgspec.ValidationError as error:
        raise InputError(f"is not a Flight Recorder dump that this epicc reads: {error}") from None
    if not (name := split_name(path)):
        raise InputError("is a Flight Recorder dump, but its name does not end in its rank")
    return name[1], dump


def split_name(path: Path) -> tuple[str, int] | None:
    """What the dumps of one job have in common, and the rank."""
    rank = _RANK.search(path.name)
    return (path.name[: rank.start()], int(rank[1])) if rank else None


def _unpickle(path: Path) -> Any:
    if path.stat().st_size > MAX_DUMP_BYTES:
        raise InputError(f"is larger than the limit of {MAX_DUMP_BYTES >> 20} MiB")
    data = path.read_bytes()
    try:
        return _DataOnly(io.BytesIO(data)).load()
    except InputError:
        raise
    except Exception:  # Unpickling bad data may raise anything.
        raise InputError("is a truncated or damaged pickle") from None


def _parse(path: Path) -> Any:
    try:
        return msgspec.json.decode(read_text(path, MAX_DUMP_BYTES))
    except (msgspec.DecodeError, RecursionError):
        raise InputError("is truncated or damaged JSON") from None
