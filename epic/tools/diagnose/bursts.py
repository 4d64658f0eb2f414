"""Ranks that never send or receive a few packets as quickly as the others can, and the links that make them so.

A slow link holds back every rank, so their average rates are alike. But the others still have bursts, as when a call
begins. If all hosts are slow, or a busy CPU stalls one now and then, nobody stands out in this way.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from epic.control.telemetry.records import BURST_PACKETS
from epic.control.telemetry.samples import Hop
from epic.ir import wire
from epic.ir.types import Algorithm, Kind
from epic.ir.units import format_duration
from epic.tools.diagnose.findings import Finding, Verdict
from epic.tools.diagnose.links import Links
from epic.tools.diagnose.rounds import Floats, Rounds

_STANDS_OUT, _ALIKE, _FEWEST_CALLS, _SHARE_OF_A_CALL = 4, 2.5, 3, 0.25
_OVER_EXPECTED = 1.5
_VERBS = {"send": "sent", "receive": "received"}


class Suspect(NamedTuple):
    finding: Finding
    is_proven: bool
    """Whether it accounts for much of the calls' time, and is sure to be the cause."""


class _Bursts:
    """Of one set of equal calls, in one direction. Arrays have a row for each log."""

    def __init__(self, rounds: Rounds, columns: list[int], side: str, expected: Floats) -> None:
        self._ranks, self._verb = [log.rank for log in rounds.communicator.logs], _VERBS[side]
        records, took = rounds.records[:, columns], np.median(rounds.durations[:, columns].min(0))
        seconds = np.where(records[f"{side}_burst"], records[f"{side}_burst"] / 1e9, np.inf)
        self.best, self.typical = seconds.min(1), _lower_median(seconds.T)
        packets = np.maximum(1, np.median(records[self._verb], axis=1))
        self.pace = (
            max(_SHARE_OF_A_CALL * took, _OVER_EXPECTED * np.median(expected[columns])) / packets * BURST_PACKETS
        )
        """With bursts as slow as this, a rank's packets take much of a call's time, and more than it should take."""

    def outliers(self, seconds: Floats, peers: Iterable[list[int]]) -> dict[int, _Slow]:
        """By rank. `peers` are the sets of rows to compare."""
        found = {}
        for rows in peers:
            usual = _lower_median(seconds[rows])
            for row in (row for row in rows if _STANDS_OUT * usual <= seconds[row] < np.inf):
                rank, own, others = self._ranks[row], format_duration(seconds[row]), format_duration(usual)
                burst = f"{self._verb} {BURST_PACKETS} packets in {own}"
                line = f"at its quickest, rank {rank} {burst}, and the others in {others}"
                found[rank] = _Slow(line, seconds[row] >= self.pace[row], usual)
        return found


class _Slow(NamedTuple):
    line: str
    sets_pace: bool
    others: float


def slow_bursts(
    rounds: Rounds, stretch: slice, expected: Floats, links: Links, has_slow_trunk: bool
) -> Iterator[Suspect]:
    """`expected` is what each call should take, and `links` has the samples of the stretch."""
    ranks = [log.rank for log in rounds.communicator.logs]
    homes = {rank: hop.target for rank in ranks if (hop := links.uplink(rank))}
    everyone, racks = [list(range(len(ranks)))], dict[str, list[int]]()
    for row, rank in enumerate(ranks):
        racks.setdefault(homes.get(rank, ""), []).append(row)

    def suspect(rank: int, hop: Hop | None, line: str, is_proven: bool) -> Suspect:
        verdict = Verdict.COMMUNICATION
        return Suspect(links.blame(verdict, hop, line) if hop else Finding(verdict, (rank,), (line,)), is_proven)

    for columns in _comparable(rounds, stretch):
        sent, received = (_Bursts(rounds, columns, side, expected) for side in _VERBS)
        # A run of ACKs can pass for a quick burst, so the typical call counts, and not the best.
        for rank, slow in sent.outliers(sent.typical, everyone).items():
            yield suspect(rank, links.uplink(rank), slow.line, slow.sets_pace)
        is_tree = rounds.records["algorithm"][0, columns[0]] == Algorithm.TREE.code
        # A tree sends the same packets to a whole rack, so a slow link between switches holds back all of it.
        peers = list(racks.values()) if is_tree else everyone
        receivers = received.outliers(received.best, peers)
        for rank, slow in (receivers | received.outliers(received.typical, peers)).items():
            if links.queues_for(rank):
                yield suspect(rank, links.downlink(rank), slow.line, slow.sets_pace)
        senders = {} if is_tree else _ring_senders(rounds, columns)
        for rank, slow in receivers.items():
            if links.queues_for(rank) or not _is_line_rate(slow.others, rounds, links, rank):
                continue
            if is_tree:
                yield suspect(rank, links.downlink(rank), slow.line, False)
            elif (sender := senders.get(rank, rank)) not in receivers and links.shows_queues_for(rank):
                line = f"{slow.line}; they came from rank {sender}, and queued at no switch"
                if homes.get(sender) == homes[rank] or not has_slow_trunk:
                    yield suspect(sender, links.uplink(sender), line, slow.sets_pace)


def ordinary_ranks(rounds: Rounds, stretch: slice, side: str, must_be_quick: bool) -> set[int]:
    """Those whose bursts are like the others'. If those are also far quicker than the calls, no link slows them."""
    is_ordinary = []
    for columns in _comparable(rounds, stretch):
        bursts = _Bursts(rounds, columns, side, np.zeros(rounds.count))
        is_alike = bursts.typical <= _ALIKE * _lower_median(bursts.typical)
        is_ordinary.append(is_alike & (bursts.typical < (bursts.pace if must_be_quick else np.inf)))
    logs = rounds.communicator.logs
    return {logs[row].rank for row in np.flatnonzero(np.all(is_ordinary, axis=0))} if is_ordinary else set()


def _lower_median(values: Floats) -> Any:
    return np.sort(values, axis=0)[(len(values) - 1) // 2]


def _is_line_rate(seconds: float, rounds: Rounds, links: Links, rank: int) -> bool:
    """Other bursts may be a busy host's, which takes what has piled up in its socket, and say nothing of the links."""
    hop, prediction = links.downlink(rank), links.predictions.get(rounds.communicator.key)
    if not hop or not prediction:
        return False
    nominal = BURST_PACKETS * 8 * wire.packet_bytes(prediction.payload) / hop.rate
    return nominal / 2 <= seconds <= _ALIKE * nominal


def _ring_senders(rounds: Rounds, columns: list[int]) -> dict[int, int]:
    """By rank, the one before it in the ring, which waits for its ACKs.

    A rank that always comes late is left out. It finds its first packets there already, and so misses their bursts.
    """
    members, senders, computing = rounds.communicator.members, {}, rounds.computing[:, columns]
    is_ever_early = (computing <= np.median(computing, axis=0)).any(1)
    early = {rounds.communicator.logs[row].rank for row in np.flatnonzero(is_ever_early)}
    for log, peers in zip(rounds.communicator.logs, rounds.records["slowest_peer"][:, columns].tolist(), strict=True):
        if (peer := Counter(peers).most_common(1)[0][0]) < len(members) and members[peer] in early:
            senders[members[peer]] = log.rank
    return senders


def _comparable(rounds: Rounds, stretch: slice) -> Iterator[list[int]]:
    """Sets of equal calls in which every rank has packets of the same size, and enough of them for a burst.

    The first third is left out, since a stretch may begin a little before its fault.
    """
    columns: dict[str, list[int]] = {}
    for column in range(stretch.start, stretch.stop):
        columns.setdefault(rounds.signatures[column], []).append(column)
    for each in columns.values():
        kind, algorithm = rounds.records[0, each[0]][["kind", "algorithm"]]
        is_ring = algorithm == Algorithm.RING.code
        is_even = kind == Kind.ALLREDUCE.code and (is_ring or algorithm == Algorithm.TREE.code)
        is_even |= kind in (Kind.ALLGATHER.code, Kind.REDUCE_SCATTER.code) and is_ring
        # A ring passes its data on in pieces, and waits for the next in between.
        pieces = 2 * len(rounds.communicator.members) if is_ring else 2
        has_bursts = np.median(rounds.records["sent"][:, each]) >= pieces * BURST_PACKETS
        if is_even and has_bursts and len(later := each[len(each) // 3 :]) >= _FEWEST_CALLS:
            yield later
