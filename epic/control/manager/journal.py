"""The file in which a manager's state outlives the process: lines of JSON, each of which changes what came before."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from epic.control.manager.state import GroupRecord, State
from epic.control.messages import job_of
from epic.ir.host import Rule
from epic.support.encoding import encode_json
from epic.support.errors import InputError
from epic.support.files import read_text, replacing
from epic.support.stored import MAX_FILE_BYTES, parse_versioned

STATE_VERSION = 3
_SLACK_BYTES = 256 << 10


@dataclass
class _Change:
    """The earlier versions are one of these, whose groups hold their own rules."""

    fingerprint: int
    version: int
    last_epoch: int
    last_number: int = 0
    groups: dict[str, GroupRecord | None] = field(default_factory=dict)
    """None for one that has ended."""
    last_edges: dict[str, int] = field(default_factory=dict)
    rule_sets: dict[str, tuple[Rule, ...]] = field(default_factory=dict)
    """Rules are most of a group's size, and many groups have the same."""


def _line(change: _Change) -> bytes:
    """In ASCII, since half a character at the end would have the whole file read in another encoding."""
    line = encode_json(change)
    return (line if line.isascii() else json.dumps(json.loads(line), separators=(",", ":")).encode()) + b"\n"


def _documents(text: str) -> list[str]:
    first, *others = text.lstrip().split("\n")
    if not first.rstrip().endswith("}"):  # One document, which somebody has laid out.
        return [text]
    try:
        if others:
            msgspec.json.decode(others[-1])
    except msgspec.DecodeError:  # The manager died while it wrote this, and so had told nobody of it.
        others.pop()
    return [first, *filter(str.strip, others)]


class StateFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = self._limit = 0
        """Past the limit the file is written anew, so that it stays in proportion to the state."""
        self._rule_sets: set[str] = set()
        self._last_edges: dict[str, int] = {}
        try:
            self._lock = path.with_name(f"{path.name}.lock").open("a")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another manager is using {path}") from None
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    def load(self, fingerprint: int) -> State:
        state, rule_sets = State(fingerprint), dict[str, tuple[Rule, ...]]()
        for document in _documents(read_text(self._path, MAX_FILE_BYTES)) if self._path.exists() else ():
            change = parse_versioned(document, _Change, STATE_VERSION, str(self._path))
            state.fingerprint, state.last_epoch = change.fingerprint, change.last_epoch
            state.last_number = change.last_number
            state.last_edges |= change.last_edges
            rule_sets |= change.rule_sets
            for key, record in change.groups.items():
                if record is None:
                    state.groups.pop(key, None)
                elif record.rule_set and record.rule_set not in rule_sets:
                    raise InputError(f"{self._path} is damaged: it lacks the rules of group {key!a}")
                else:
                    record.key, record.owner = key, record.owner or job_of(key)
                    record.rules = rule_sets.get(record.rule_set, record.rules)
                    state.groups[key] = record
        if state.fingerprint != fingerprint and state.groups:
            raise InputError(f"{self._path} holds groups of another fabric: give that fabric, or another --state")
        state.fingerprint = fingerprint
        return state

    def save(self, state: State, keys: Collection[str]) -> None:
        """These groups have changed or ended. It saves all of that, or nothing."""
        is_whole = self._size >= self._limit or not self._path.exists()
        if is_whole:
            self._rule_sets, self._last_edges = set(), {}
        change = self._change(state, state.groups if is_whole else keys)
        line, limit, self._limit = _line(change), self._limit, 0  # After a failure it starts anew.
        if is_whole:
            with replacing(self._path) as scratch:
                scratch.write_bytes(line)
            self._size, limit = 0, 2 * len(line) + _SLACK_BYTES
        else:
            self._append(line)
        self._size, self._limit = self._size + len(line), limit
        self._rule_sets.update(change.rule_sets)
        self._last_edges |= change.last_edges

    def _append(self, line: bytes) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(line)
        except OSError:
            os.truncate(self._path, self._size)
            raise

    def _change(self, state: State, keys: Collection[str]) -> _Change:
        edges = dict(state.last_edges.items() - self._last_edges.items())
        change = _Change(state.fingerprint, STATE_VERSION, state.last_epoch, state.last_number, last_edges=edges)
        for key in keys:
            if record := state.groups.get(key):
                record.rule_set = record.rule_set or hashlib.sha256(encode_json(record.rules)).hexdigest()[:32]
                if record.rule_set not in self._rule_sets:
                    change.rule_sets[record.rule_set] = record.rules
            change.groups[key] = record and replace(record, rules=())
        return change
