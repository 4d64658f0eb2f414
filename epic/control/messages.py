"""What ranks, the manager and the agents say to each other. On the wire it is JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

import msgspec

from epic.ir.entries import SwitchEntries
from epic.ir.host import GroupConfig
from epic.ir.processor import ProcessorConfig
from epic.ir.types import Word

SERVICE = "epic.v1.Manager"
REVISION = 2
"""Of what ranks say to each other, and of the configs that they understand."""
RECORDS_BLOCK_BYTES = 1024
SWITCHES_FAILED = "its switches stopped answering"


class _Message(msgspec.Struct, frozen=True, rename={"member": "seat"}):
    """Version 1 of the service calls a member a seat."""


@dataclass(frozen=True)
class MemberId:
    """One rank of one group."""

    group: str
    """A key that only the ranks of this group use."""
    rank: int
    process: str
    """A random name, under which the process renews its lease."""


@dataclass(frozen=True)
class Attempt:
    """Which run of a job a process belongs to, where Slurm says so."""

    job_id: str = ""
    restarts: int = 0

    def precedes(self, other: Attempt) -> bool:
        return self.job_id == other.job_id and self.restarts < other.restarts


def job_of(key: str) -> str:
    """What the keys of a job's groups begin with."""
    return key.partition("/")[0].partition("@")[0]


@dataclass(frozen=True)
class StripeTerms:
    """What makes a group a stripe of another."""

    link_share: float = 1.0
    reducer: str = ""


@dataclass(frozen=True)
class StripeOffer:
    """A stripe, which its drivers are to join as a group of its own."""

    nics: tuple[str, ...]
    drivers: tuple[int, ...]
    share: int
    terms: StripeTerms


class Join(_Message, frozen=True):
    member: MemberId
    ranks: int
    host: str | int
    """The name of its host in the fabric, or its place among the manager's hosts."""
    wants_switches: bool = True
    can_take_turns: bool = True
    """Whether it can ask before each collective, as the temporal policy needs."""
    queue_pairs: dict[int, int] = msgspec.field(default_factory=dict)
    """By index, the numbers that its NIC chose. The software transport takes the manager's."""
    attempt: Attempt = Attempt()
    earlier: MemberId | None = None
    """A place that it has or had in the job. If another process has taken it, this one is of an earlier run."""
    revision: int = 1
    tolerance: float | None = None
    """In place of the manager's."""
    local_rank: int = 0
    """Among the ranks of a host that it names."""
    stripe: StripeTerms | None = None
    """If it is set, `host` names a NIC."""
    addresses: tuple[str, ...] = ()
    """Those of its machine. On a real fabric they say more than a `host` that is a number."""
    roce_addresses: tuple[str, ...] = ()
    """Those at which it would use verbs. It is told which one to make its `queue_pairs` on."""
    owner: str = ""
    """The job that it counts for in quotas and metrics, if its group's key does not say."""
    reproducible: bool = False


@dataclass(frozen=True)
class PairsWanted:
    """A rank is to make queue pairs, and join again with their numbers."""

    address: str
    paths: int


@dataclass(frozen=True)
class Welcome:
    missing: tuple[int, ...] = ()
    """While some ranks have not joined, there is no config, and the rank asks again."""
    config: GroupConfig | None = None
    takes_turns: bool = False
    min_retransmit_ns: int = 0
    lease_seconds: float = 0.0
    hosts: tuple[str, ...] = ()
    """In rank order."""
    gone: tuple[int, ...] = ()
    """Ranks that did join, but have given up waiting or fallen silent."""
    fallback: str = ""
    """Why the group was refused switches that would have served it."""
    stripes: tuple[StripeOffer, ...] = ()
    """The config lacks their groups."""
    pairs_wanted: PairsWanted | None = None
    generation: int = 0
    """How often the group has been given a new tree."""
    may_take_turns: bool = False
    """Whether a later generation might."""
    wants_records: bool = False


class Turn(_Message, frozen=True):
    member: MemberId
    number: int
    generation: int = 0


class Setback(_Message, frozen=True):
    """A generation of a group runs on its hosts."""

    member: MemberId
    generation: int
    queue_pairs: dict[int, int] = msgspec.field(default_factory=dict)
    """For the next, if the rank uses verbs."""


@dataclass(frozen=True)
class Calls:
    collective: str
    type: str
    path: str
    """`switches` or `hosts`."""
    count: int
    bytes: int
    """Of one rank's inputs."""
    why: str = ""
    """Why they stayed on the hosts."""


class Usage(_Message, frozen=True):
    """Of one rank, since it joined."""

    member: MemberId
    retransmissions: int
    calls: tuple[Calls, ...] = ()
    """Only rank 0 gives them."""


class RecordsPart(_Message, frozen=True):
    """Of one file of a rank's records."""

    member: MemberId
    blocks: dict[int, bytes]
    """By index, those that have changed since the last part, and always the first."""


@dataclass(frozen=True)
class Receipt:
    seconds: float
    """Until the next parts are due."""
    lacking: tuple[int, ...] = ()
    """The parts whose whole files are needed."""


class Part(_Message, frozen=True):
    """A process's part in one migration."""

    member: MemberId
    """In the old group. A replacement gives the rank that it is to take."""
    number: int
    """Counts the job's migrations, failed ones too."""
    is_replacement: bool = False
    job: str = ""
    """For a replacement, which may outlast the old group: the key of the job's first one."""


@dataclass(frozen=True)
class Proposal:
    part: Part
    moves: dict[int, str | int]
    """The new host of each rank that moves, given as in `Join`."""
    seconds: float


@dataclass(frozen=True)
class Standby:
    job: str
    """The key of the job's first group."""
    host: str | int
    process: str
    ticket: str
    """Random, so that asking again gets the same answer, and no other standby does."""


@dataclass(frozen=True)
class Offer:
    is_running: bool
    """Whether the job has a group."""
    part: Part | None = None
    seconds: float = 0.0
    """Until the migration is called off."""


class Stage(Word):
    UNPAIRED = "unpaired"
    """It has nothing to carry, or nobody to carry it to yet."""
    CARRYING = "carrying"
    LOADED = "loaded"
    """A replacement has its state."""
    VOTED = "voted"
    """The process now abides by the manager's verdict, and so may no longer give up on its own."""
    FAILED = "failed"


class Verdict(Word):
    PENDING = "pending"
    COMMITTED = "committed"
    CALLED_OFF = "called off"


@dataclass(frozen=True)
class Report:
    part: Part
    stage: Stage
    reason: str = ""
    waits: bool = True
    """Whether the manager may hold its answer for a moment, until there is news."""


class Admission(_Message, frozen=True):
    """To a group that the manager has formed without being asked to."""

    member: MemberId
    welcome: Welcome


@dataclass(frozen=True)
class Progress:
    verdict: Verdict
    reason: str = ""
    may_vote: bool = False
    admission: Admission | None = None
    """While pending, to the pair of a worker and its replacement. Once committed, to the new group."""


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
    job: str = ""


@dataclass(frozen=True)
class SwitchStatus:
    memory: int
    used: int
    trees: int
    packets: int
    """Of all groups, past ones too."""


@dataclass(frozen=True)
class Fallback:
    group: str
    reason: str


@dataclass(frozen=True)
class JobDiagnosis:
    job: str
    verdict: str
    ranks: list[int]
    links: list[tuple[str, str]]
    lines: list[str]
    """As `epicc diagnose` prints them."""
    directory: str
    """Of its records, on the manager's machine."""


@dataclass(frozen=True)
class Status:
    policy: str
    groups: list[GroupStatus]
    switches: dict[str, SwitchStatus]
    fallbacks: list[Fallback] = field(default_factory=list)
    """The latest groups that were refused the switches or gave them up, ended ones too."""
    evictions: list[Fallback] = field(default_factory=list)
    """The latest groups that were ended because another run took their job's name."""
    calls: list[Calls] = field(default_factory=list)
    """Of all groups, as far as their ranks have reported them."""
    diagnoses: list[JobDiagnosis] = field(default_factory=list)
    """Of the jobs that were heard of lately, if the manager collects records."""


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


@dataclass(frozen=True)
class Health:
    """Of an agent."""

    is_settled: bool
    """Whether a manager has told it all that it is to hold, since it started."""
    fault: str = ""
    """What is wrong with its switch."""
