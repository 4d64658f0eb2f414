"""What a manager must not forget, and the file in which it outlives the process."""

from __future__ import annotations

import fcntl
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from epic.control.messages import Attempt, Verdict
from epic.ir.host import Rule
from epic.ir.plan import GroupPlan
from epic.support.encoding import encode_json
from epic.support.errors import InputError
from epic.support.files import replacing
from epic.support.stored import read_versioned

STATE_VERSION = 2
EPOCHS = (1 << 24) - 1


@dataclass
class Holding:
    """A group's place in the switches."""

    group: GroupPlan
    tree_ids: dict[str, int]

    @property
    def epoch(self) -> int:
        return self.group.trees[0].epoch


@dataclass
class TurnRecord:
    granted: bool
    waiting_for: set[int]
    """The ranks that have not finished it."""


@dataclass
class MigrationRecord:
    number: int
    moves: dict[int, str]
    verdict: Verdict = Verdict.PENDING
    reason: str = ""


@dataclass
class GroupRecord:
    plan: GroupPlan
    rules: tuple[Rule, ...]
    members: dict[int, str]
    """The process of each rank that has not left."""
    reason: str = ""
    takes_turns: bool = False
    queue_pairs: dict[str, dict[int, int]] = field(default_factory=dict)
    """Of the hosts whose NICs chose them. `plan` has the planned numbers, and a holding the real ones."""
    holding: Holding | None = None
    turns: dict[int, TurnRecord] = field(default_factory=dict)
    turns_granted: int = 0
    turns_refused: int = 0
    job: str = ""
    """If a migration formed it, the key of the job's first group."""
    migration: MigrationRecord | None = None
    """The latest."""
    attempt: Attempt = field(default_factory=Attempt)
    has_fallen_back: bool = False
    """It was refused switches that would have served it, or has given them up."""
    revision: int = 1
    tolerance: float | None = None


@dataclass
class State:
    fingerprint: int
    version: int = STATE_VERSION
    last_epoch: int = field(default_factory=lambda: secrets.randbelow(EPOCHS))
    """Random at first, so that a manager that lost its file does not hand out the epochs of stale slots."""
    last_number: int = 0
    groups: dict[str, GroupRecord] = field(default_factory=dict)
    last_edges: dict[str, int] = field(default_factory=dict)
    """By switch, the connection that was given out last."""


class StateFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._lock = path.with_name(f"{path.name}.lock").open("a")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another manager is using {path}") from None
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    def load(self, fingerprint: int) -> State:
        if not self._path.exists():
            return State(fingerprint)
        state = read_versioned(self._path, State, STATE_VERSION)
        if state.fingerprint != fingerprint and state.groups:
            raise InputError(f"{self._path} holds groups of another fabric: give that fabric, or another --state")
        state.fingerprint, state.version = fingerprint, STATE_VERSION
        return state

    def save(self, state: State) -> None:
        with replacing(self._path) as scratch:
            scratch.write_bytes(encode_json(state))
