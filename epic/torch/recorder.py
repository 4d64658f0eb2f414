"""The backend's entries in PyTorch's Flight Recorder.

Only PyTorch's own backends can write to its buffer. So ours are kept here, and added to what its dump functions return.
"""

from __future__ import annotations

import json
import logging
import os
import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from epic.torch.arguments import NAME, Tensor

_c10d = torch._C._distributed_c10d
_dump_own = _c10d._dump_fr_trace
_dump_own_json = _c10d._dump_fr_trace_json
_TYPE_NAMES = {"uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long", "float16": "Half"}
_TYPE_NAMES |= {"float32": "Float", "float64": "Double", "bfloat16": "BFloat16", "complex32": "ComplexHalf"}
_TYPE_NAMES |= {"complex64": "ComplexFloat", "complex128": "ComplexDouble"}
_TYPE_NAMES |= {"uint16": "UInt16", "uint32": "UInt32", "uint64": "UInt64"}
_log = logging.getLogger(__name__)


def _buffer_size() -> int:
    given = os.environ.get("TORCH_FR_BUFFER_SIZE") or os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE") or ""
    return int(given) if given.isdecimal() else 2000


class _Buffer:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.entries: deque[Entry] = deque()
        self.forgotten = 0
        self.groups: list[GroupRecord] = []


_buffer = _Buffer()


class GroupRecord:
    """Numbers a group's calls, as NCCL does: collectives apart from sends and receives."""

    def __init__(self, ranks: Sequence[int], global_rank: int) -> None:
        self.name = self.description = self.suffix = ""
        self.ranks, self.global_rank, self._size = list(ranks), global_rank, _buffer_size()
        self.collectives = self.messages = 0
        self.last_started = self.last_completed = -1
        with _buffer.lock:
            self.id = len(_buffer.groups)
            _buffer.groups.append(self)

    def enter(
        self, operation: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], timeout: float, is_message: bool
    ) -> Entry:
        entry = Entry(self, operation, inputs, outputs, timeout, is_message)
        entry.stack = _stack() if self._size else []
        with _buffer.lock:
            if is_message:
                self.messages += 1
            else:
                self.collectives += 1
            entry.collectives, entry.messages = self.collectives, self.messages
            if self._size:
                _buffer.entries.append(entry)
            if self._size and len(_buffer.entries) > self._size:
                _buffer.entries.popleft()
                _buffer.forgotten += 1
        return entry

    def status(self) -> dict[str, int]:
        return {
            "last_enqueued_collective": self.collectives or -1,
            "last_started_collective": self.last_started,
            "last_completed_collective": self.last_completed,
        }


class Entry:
    def __init__(
        self,
        group: GroupRecord,
        operation: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        timeout: float,
        is_message: bool,
    ) -> None:
        self.group, self._operation, self._timeout, self._is_message = group, operation, timeout, is_message
        self._sides = [[(each.shape, each.dtype) for each in side] for side in (inputs, outputs)]
        self._thread, self._created = threading.current_thread(), time.time_ns()
        self._started: int | None = None
        self._completed: int | None = None
        self.is_retired = False
        self.collectives = self.messages = 0
        self.stack: list[tuple[str, str, int]] = []

    def start(self) -> None:
        self._started = time.time_ns()
        if not self._is_message:
            self.group.last_started = self.collectives

    def retire(self, has_succeeded: bool) -> None:
        """As with NCCL, a call that failed is retired without having completed."""
        if has_succeeded:
            self._completed = time.time_ns()
        if has_succeeded and not self._is_message:
            self.group.last_completed = self.collectives
        self.is_retired = True

    def as_dict(self, has_stack: bool) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "pg_id": self.group.id,
            "process_group": (self.group.name + self.group.suffix, self.group.description),
            "thread_name": self._thread.name,
            "thread_id": str(self._thread.ident),
            "collective_seq_id": self.collectives,
            "p2p_seq_id": self.messages,
            "op_id": self.collectives + self.messages,
            "profiling_name": f"{NAME}:{self._operation}",
            "time_created_ns": self._created,
            "state": "completed" if self._completed else "started" if self._started else "scheduled",
            "time_discovered_started_ns": self._started,
            "time_discovered_completed_ns": self._completed,
            "retired": self.is_retired,
            "timeout_ms": round(self._timeout * 1000),
            "is_p2p": self._is_message,
        }
        for side, tensors in zip(("input", "output"), self._sides, strict=True):
            types = [str(dtype).removeprefix("torch.") for _, dtype in tensors]
            fields[f"{side}_sizes"] = [list(shape) for shape, _ in tensors]
            fields[f"{side}_dtypes"] = [_TYPE_NAMES.get(name, name.capitalize()) for name in types]
        if has_stack:
            frames = ({"name": name, "filename": file, "line": line} for name, file, line in self.stack)
            fields["frames"] = [each for each in frames if Path(str(each["filename"])).parent != Path(__file__).parent]
        return fields


def _stack() -> list[tuple[str, str, int]]:
    """Without the code objects: those of torch.compile must be freed before Python ends."""
    stack = []
    frame: FrameType | None = sys._getframe()
    while frame:
        stack.append((frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return stack


def _merged(dump: dict[str, Any], has_entries: bool, has_stacks: bool, only_active: bool) -> dict[str, Any]:
    """Both recorders count their entries and groups from 0, and readers take group 0 for the first default group."""
    with _buffer.lock:
        groups, entries, forgotten = list(_buffer.groups), list(_buffer.entries), _buffer.forgotten
    theirs, statuses = dump.get("entries", []), dump["pg_status"]
    is_ours_first = groups[0].name == "0" and not groups[0].suffix
    their_shift, our_shift = (len(groups), 0) if is_ours_first else (0, 1 + max(map(int, statuses), default=-1))
    dump["pg_status"] = {str(int(key) + their_shift): status for key, status in statuses.items()}
    for group in groups:
        name = group.name + group.suffix
        dump["pg_config"][name] = {"name": name, "desc": group.description, "ranks": str(group.ranks)}
        dump["pg_status"][str(group.id + our_shift)] = group.status()
    if has_entries:
        ours = [entry.as_dict(has_stacks) | {"pg_id": entry.group.id + our_shift} for entry in entries]
        forgotten += theirs[0]["record_id"] if theirs else 0
        both = ours + [entry | {"pg_id": entry["pg_id"] + their_shift} for entry in theirs]
        both.sort(key=lambda entry: entry["time_created_ns"])
        numbered = (entry | {"record_id": number} for number, entry in enumerate(both, forgotten))
        dump["entries"] = [entry for entry in numbered if not (only_active and entry["retired"])]
    return dump


def dump(
    includeCollectives: bool | None = None, includeStackTraces: bool | None = None, onlyActive: bool | None = None
) -> bytes:
    if not _buffer.groups:
        return bytes(_dump_own(includeCollectives, includeStackTraces, onlyActive))
    theirs = pickle.loads(_dump_own(includeCollectives, includeStackTraces, False))
    merged = _merged(theirs, includeCollectives is not False, includeStackTraces is not False, bool(onlyActive))
    return pickle.dumps(merged, protocol=2)


def dump_json(includeCollectives: bool | None = None, onlyActive: bool | None = None) -> bytes:
    if not _buffer.groups:
        return bytes(_dump_own_json(includeCollectives, onlyActive))
    theirs = json.loads(_dump_own_json(includeCollectives, False))
    merged = _merged(theirs, includeCollectives is not False, False, bool(onlyActive))
    # PyTorch's JSON has its counts as text, and 0 for a time that has not come.
    for status in merged["pg_status"].values():
        status |= {key: str(number) for key, number in status.items()}
    for entry in merged.get("entries", []):
        entry |= {key: 0 for key, value in entry.items() if value is None}
    return json.dumps(merged).encode()


def dump_after_failure(global_rank: int) -> None:
    """Where NCCL would, but only if the place is named."""
    if prefix := os.environ.get("TORCH_FR_DUMP_TEMP_FILE") or os.environ.get("TORCH_NCCL_DEBUG_INFO_TEMP_FILE"):
        try:
            Path(f"{prefix}{global_rank}").write_bytes(dump())
        except OSError as error:
            _log.warning("cannot write the Flight Recorder's dump to %s%d: %s", prefix, global_rank, error.strerror)


def join_pytorchs_dumps() -> None:
    _c10d._dump_fr_trace, _c10d._dump_fr_trace_json = dump, dump_json
