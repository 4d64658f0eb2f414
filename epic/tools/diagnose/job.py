"""A job as its probes saw it: communicators, and in each the ranks' records."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from epic.control.telemetry.records import (
    REFORMED,
    UNFINISHED,
    UNKNOWN,
    Header,
    Records,
    read_addresses,
    read_header,
    read_records,
)
from epic.control.telemetry.samples import CounterSamples
from epic.ir import wire
from epic.ir.types import Algorithm, DType, Kind, Operator
from epic.ir.wire import GROUP_QPN_SHIFT
from epic.support.errors import InputError
from epic.support.phrases import name_ranks

_KINDS, _TYPES, _OPERATORS, _ALGORITHMS = tuple(Kind), tuple(DType), tuple(Operator), tuple(Algorithm)


@dataclass(eq=False)
class RankLog:
    """One rank of one communicator."""

    path: Path
    header: Header
    records: Records
    rank: int = -1
    """In the whole job."""

    @property
    def latest(self) -> int:
        """The number of the latest call that it entered."""
        return int(self.records["number"][-1]) if len(self.records) else 0

    @property
    def is_inside(self) -> bool:
        return bool(len(self.records) and self.records["finished"][-1] == UNFINISHED)

    @property
    def stalled_seconds(self) -> float:
        return max(0, self.header.now - self.header.last_progress) / 1e9 if self.is_inside else 0.0

    def signature(self, number: int) -> str | None:
        index = len(self.records) - 1 - (self.latest - number)
        is_held = 0 <= index < len(self.records) and self.records["number"][index] == number
        return describe(self.records[index]) if is_held else None


@dataclass(eq=False)
class Communicator:
    key: str
    name: str
    addresses: list[int]
    logs: list[RankLog]
    """Those that left records, in order."""
    members: list[int] = field(default_factory=list)
    """Every rank's number in the whole job."""

    @property
    def unrecorded(self) -> set[int]:
        return set(self.members) - {log.rank for log in self.logs}

    def call(self, number: int) -> str:
        return f"call {number} of {self.name}"


def describe(record: np.void) -> str:
    """As the language would write the call, and how it ran."""
    try:
        kind, algorithm = _KINDS[record["kind"]], _ALGORITHMS[record["algorithm"]]
        operator = f"({_OPERATORS[record['op']]})" if kind.reduces else ""
        data = f" of {_TYPES[record['type']]}[{record['count']}]" if kind.has_data else ""
    except IndexError:
        return "an unknown collective"
    root = f" {kind.root_word} {record['root']}" if kind.root_word else ""
    lanes = " in 16-bit lanes" if record["lane_bits"] == 16 else ""
    if record["lane_bits"] & wire.AS_RING:
        lanes = " with tolerance = ring"
    return f"{kind}{operator}{data}{root}{lanes} by {algorithm}"


def read_log(path: Path) -> RankLog:
    header = read_header(path)
    return RankLog(path, header, read_records(path, header))


def by_communicator(logs: Sequence[RankLog]) -> dict[str, list[RankLog]]:
    by_key: dict[str, list[RankLog]] = {}
    for log in logs:
        by_key.setdefault(log.header.communicator, []).append(log)
    return by_key


def assemble(logs: Sequence[RankLog], problems: list[str], samples: CounterSamples | None = None) -> list[Communicator]:
    """Sorts the logs into communicators, and gives every process one number in all of them."""
    found = (_communicator(key, each, problems) for key, each in by_communicator(logs).items())
    communicators = sorted(filter(None, found), key=lambda each: (-len(each.addresses), each.logs[0].header.side_qpn))
    numbers = _job_ranks(communicators)
    for each in communicators:
        each.members = (samples and _stripe_ranks(each, samples)) or [numbers[address] for address in each.addresses]
        for log in each.logs:
            log.rank = each.members[log.header.rank]
        if each.unrecorded:
            problems.append(f"{each.name} has no records of {name_ranks(each.unrecorded)}")
    return communicators


def _stripe_ranks(stripe: Communicator, samples: CounterSamples) -> list[int]:
    """In a job on servers an address does not tell the rank. In any other, this is empty."""
    if len(compiled := samples.members.get(stripe.logs[0].header.side_qpn, [])) == len(stripe.addresses):
        return compiled
    ranks = {address: samples.ranks[nic] for nic, address in samples.hosts.items() if nic in samples.ranks}
    if not ranks.keys() >= set(stripe.addresses):
        return []
    ranks |= {log.header.address: log.header.job_rank for log in stripe.logs if log.header.job_rank != UNKNOWN}
    return [ranks[address] for address in stripe.addresses]


def _communicator(key: str, logs: list[RankLog], problems: list[str]) -> Communicator | None:
    """A compiled group has the same key in every run, but not the same session."""
    logs.sort(key=lambda log: -log.header.opened_wall_ns)
    session = next((log.header.session for log in logs if log.header.session), 0)
    addresses: list[int] = []
    kept: dict[int, RankLog] = {}
    for log in logs:
        try:
            if log.header.session not in (0, session):
                raise InputError("is from an earlier run")
            if log.header.rank in kept:
                raise InputError(f"is of the same rank as {kept[log.header.rank].path.name}")
            addresses = addresses or _addresses(log)
            if len(addresses) != log.header.ranks or addresses[log.header.rank] != log.header.address:
                raise InputError("is damaged")
            kept[log.header.rank] = log
        except InputError as error:
            problems.append(f"{log.path.name} {error}")
    name = f"communicator {logs[0].header.side_qpn >> GROUP_QPN_SHIFT}"
    return Communicator(key, name, addresses, [kept[rank] for rank in sorted(kept)]) if kept else None


def _addresses(log: RankLog) -> list[int]:
    data = read_addresses(log.path, log.header)
    if zlib.crc32(data) != log.header.members_crc:
        raise InputError("is damaged")
    return list(map(int, np.frombuffer(data, "<u4")))


def _job_ranks(communicators: Sequence[Communicator]) -> dict[int, int]:
    """By address: what the launcher called the process, or else its place in the largest communicator.

    A replacement has the rank that it took over, whatever the launcher called it.
    """
    reformed = [each for each in communicators if each.logs[0].header.flags & REFORMED]
    addresses = dict.fromkeys(address for each in (*reformed, *communicators) for address in each.addresses)
    places = {address: place for place, address in enumerate(addresses)}
    if reformed:
        return places
    told = {log.header.address: log.header.job_rank for each in communicators for log in each.logs}
    numbers = places | told
    return numbers if UNKNOWN not in told.values() and len(set(numbers.values())) == len(numbers) else places
