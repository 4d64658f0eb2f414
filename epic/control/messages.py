"""What ranks, the manager and the agents say to each other. On the wire it is JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

from epic.ir.entries import SwitchEntries
from epic.ir.host import GroupConfig
from epic.ir.processor import ProcessorConfig

SERVICE = "epic.v1.Manager"


@dataclass(frozen=True)
class Seat:
    """One rank of one group."""

    group: str
    """A key that only the ranks of this group use."""
    rank: int
    process: str
    """A random name, under which the process renews its lease."""


@dataclass(frozen=True)
class Join:
    seat: Seat
    ranks: int
    host: str | int
    """The name of its host in the fabric, or its place among the manager's hosts."""
    wants_switches: bool = True
    can_take_turns: bool = True
    """Whether it can ask before each collective, as the temporal policy needs."""
    queue_pairs: dict[int, int] = field(default_factory=dict)
    """By index, the numbers that its NIC chose. The software transport takes the manager's."""


@dataclass(frozen=True)
class Welcome:
    missing: tuple[int, ...] = ()
    """While some ranks have not joined, there is no config, and the rank asks again."""
    config: GroupConfig | None = None
    takes_turns: bool = False
    min_retransmit_ns: int = 0
    lease_seconds: float = 0.0


@dataclass(frozen=True)
class Turn:
    seat: Seat
    number: int


@dataclass(frozen=True)
class GroupStatus:
    key: str
    hosts: tuple[str, ...]
    switches: dict[str, str]
    """The mode on each that it holds memory on now."""
    memory: int
    packets: int
    """That switches have taken from it, counted at every level."""
    turns_granted: int
    turns_refused: int
    reason: str


@dataclass(frozen=True)
class SwitchStatus:
    memory: int
    used: int
    trees: int
    packets: int
    """Of all groups, past ones too."""


@dataclass(frozen=True)
class Status:
    policy: str
    groups: list[GroupStatus]
    switches: dict[str, SwitchStatus]


@dataclass(frozen=True)
class Share:
    """A group's part on one switch, for one epoch."""

    switch: str
    epoch: int
    entries: SwitchEntries = field(default_factory=SwitchEntries)
    processor: ProcessorConfig | None = None


@dataclass(frozen=True)
class Inventory:
    """Of the agents."""

    packets: dict[str, dict[int, int]]
    """By switch, and by the epoch of each share that is installed."""
    past_packets: dict[str, int]
    local_fabric: str | None
    min_retransmit_ns: int
    fingerprint: int
    """Of the fabric, so that a manager does not program another one."""
