"""What a manager must not forget."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field

from epic.control.messages import Attempt, StripeOffer, Verdict
from epic.ir.host import Rule
from epic.ir.plan import GroupPlan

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
class Striping:
    stripes: tuple[StripeOffer, ...]
    meeting: str = field(default_factory=lambda: secrets.token_hex(8))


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
    striping: Striping | None = None
    """If it is set, `plan` has only the ranks' places, and each stripe is a group of its own."""
    key: str = ""
    owner: str = ""
    """The job that it counts for in quotas and metrics."""
    reducer: str = ""
    can_take_turns: bool = False
    reproducible: bool = False
    generation: int = 0
    """How often it has been given a new tree."""
    former_qpn: int = 0
    """The `side_qpn` of the generation before, which the ranks use until they have changed over."""
    rule_set: str = ""
    """The name under which the state's file holds `rules`."""


@dataclass
class State:
    fingerprint: int
    last_epoch: int = field(default_factory=lambda: secrets.randbelow(EPOCHS))
    """Random at first, so that a manager that lost its file does not hand out the epochs of stale slots."""
    last_number: int = 0
    groups: dict[str, GroupRecord] = field(default_factory=dict)
    last_edges: dict[str, int] = field(default_factory=dict)
    """By switch, the connection that was given out last."""
