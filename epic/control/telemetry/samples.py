"""What the switches have counted lately. Stored as switches.json, beside the ranks' records."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from epic.control.telemetry.records import SUFFIX
from epic.support.encoding import encode_json
from epic.support.errors import InputError
from epic.support.files import replacing, require_writable

SAMPLES_FILE, SAMPLES_VERSION = "switches.json", 1
UNCOUNTED = -1


@dataclass(frozen=True)
class Hop:
    """One direction of a link."""

    source: str
    target: str
    rate: float
    delay: float
    loss: float
    counts_others: bool = False
    """Whether one end counts traffic that the other does not, as a MAC does beside a rank."""


@dataclass(frozen=True)
class TreeCounts:
    """One switch's part in one tree. The lists are by child."""

    switch: str
    children: list[str]
    accepted: list[int]
    """Contributions that were added to a slot."""
    repeated: list[int]
    """Contributions that their slot had already."""
    last: list[int]
    """Contributions that filled their slot."""

    def missing(self) -> list[str]:
        """Those absent from the oldest open slot.

        Each full slot has one contribution of every child, so these have contributed to no open slot. A child that
        has left a gap is not among them, but it resends, so no such gap lasts unless its link is dead.
        """
        fewest = min(self.accepted, default=0)
        absent = [child for child, count in zip(self.children, self.accepted, strict=True) if count == fewest]
        return absent if len(absent) < len(self.children) else []


@dataclass(frozen=True)
class Sample:
    seconds: float
    """On the counter poller's clock."""
    sent: list[int]
    received: list[int]
    """RoCE packets, by hop; UNCOUNTED where that end does not count."""
    trees: list[TreeCounts]
    inside: list[str]
    """The hosts that are in a call."""
    calls: dict[str, int]
    """By communicator, the latest call that any rank has entered. It places the sample without a common clock."""
    moved: list[int] = field(default_factory=list)
    """By hop, by how much the two counts grew while they were being read. `sent` is from before, `received` after."""
    queued: list[int] = field(default_factory=list)
    """By hop, the bytes that wait to be sent; UNCOUNTED unless a traffic manager says. They are not among `sent`."""


@dataclass(frozen=True)
class Prediction:
    """What the compiler expects of a communicator."""

    payload: int
    """Of the packets of its longest call."""
    seconds: dict[str, float]
    """Of its commonest calls, by `signature`."""


@dataclass(frozen=True, kw_only=True)
class CounterSamples:
    version: int = SAMPLES_VERSION
    hosts: dict[str, int]
    """Their IPv4 addresses."""
    hops: list[Hop]
    samples: list[Sample]
    """Evenly spaced and oldest first, leaving out the times when no rank was in a call."""
    ranks: dict[str, int] = field(default_factory=dict)
    """By NIC, the first rank of the job that has it, if no one group of the records spans the job."""
    members: dict[int, list[int]] = field(default_factory=dict)
    """By the number of its side channel, the job's ranks in each compiled stripe. Several may share a NIC."""
    predictions: dict[str, Prediction] = field(default_factory=dict)
    """By communicator."""


def save_samples(directory: Path, samples: CounterSamples) -> None:
    with replacing(directory / SAMPLES_FILE) as scratch:
        scratch.write_bytes(encode_json(samples))


def fresh_directory(path: Path) -> Path:
    """Makes a directory ready for a run's records: an earlier run's go, and nothing else. Returns it as absolute."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        require_writable(path / SAMPLES_FILE)
        for old in (*path.glob(f"*{SUFFIX}"), path / SAMPLES_FILE):
            old.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot keep records in {path}: {error.strerror}") from None
    return path.absolute()
