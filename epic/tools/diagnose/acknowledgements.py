"""Ranks whose packets go unacknowledged for far longer than the others'."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from epic.control.telemetry.records import UNKNOWN
from epic.ir.units import format_duration
from epic.tools.diagnose.findings import Finding, Verdict
from epic.tools.diagnose.links import Links
from epic.tools.diagnose.rounds import Floats, Rounds, lower_median

_STANDS_OUT, _STANDS_OUT_IN_A_RACK = 1.4, 2
_MOST_OF_A_CALL = 0.7
_RESENT_IF_LOSSY = 0.03


def _waits(rounds: Rounds, calls: slice | list[int]) -> Floats:
    """By log and call, in seconds, leaving out the time for which the peer pushed back."""
    records, communicator = rounds.records[:, calls], rounds.communicator
    holding = np.zeros((len(communicator.members) + 1, records.shape[1]))
    holding[[log.header.rank for log in communicator.logs]] = records["holding"]
    peers = np.minimum(records["slowest_peer"], len(communicator.members))
    waits: Floats = np.maximum(0, records["unacknowledged"] - np.take_along_axis(holding, peers, 0)) / 1e9
    return waits


def mostly_waiting(rounds: Rounds, columns: list[int]) -> set[int]:
    """The ranks that spend most of these equal calls waiting for ACKs, where the median rank does not."""
    waits, durations = _waits(rounds, columns), rounds.durations[:, columns]
    shares = np.median(waits / np.maximum(durations, 1e-9), axis=1)
    least = max(_MOST_OF_A_CALL, _STANDS_OUT * lower_median(shares))
    return {rounds.communicator.logs[row].rank for row in np.flatnonzero(shares >= least)}


def waiting_longer(rounds: Rounds, columns: list[int], racks: Iterable[list[int]]) -> Iterator[tuple[int, str]]:
    """Ranks, each with its evidence. In a tree, a rack's ACKs all come from its switch, so only their links differ.

    A busy CPU causes long waits now and then, so most calls must show it. Time for which a rank was early is left out.
    """
    waits, durations = _waits(rounds, columns), rounds.durations[:, columns]
    least, most = np.quantile(waits - (durations - durations.min(0)), 0.25, axis=1), waits.max(1)
    for rows in racks:
        usual = lower_median(most[rows])
        for row in (row for row in rows if 0 < _STANDS_OUT_IN_A_RACK * usual <= least[row]):
            rank, own, others = rounds.communicator.logs[row].rank, format_duration(least[row]), format_duration(usual)
            line = f"in most calls, rank {rank} waited {own} or more for ACKs"
            yield rank, f"{line}, and its rack's median rank never more than {others}"


def slow_sender(rounds: Rounds, stretch: slice, links: Links, quick: set[int]) -> list[Finding]:
    """The one rank that waits longest, unless it is among the `quick` ones, whose bursts clear it."""
    records, communicator, waits = rounds.records[:, stretch], rounds.communicator, _waits(rounds, stretch).sum(1)
    second, slowest = np.argsort(waits)[-2:]
    if waits[slowest] <= _STANDS_OUT * waits[second] or waits[slowest] < rounds.durations[slowest, stretch].sum() / 2:
        return []
    rank, peer = (
        communicator.logs[slowest].rank,
        Counter(records["slowest_peer"][slowest].tolist()).most_common(1)[0][0],
    )
    resent, sent = records["retransmissions"][slowest].sum(), records["sent"][slowest].sum()
    if rank in quick and (links.counts_for(rank) or resent < _RESENT_IF_LOSSY * sent):
        return []
    longest, next_longest = (format_duration(waits[each]) for each in (slowest, second))
    line = f"rank {rank} waited {longest} for acknowledgements, and no other rank more than {next_longest}"
    line += f"; it resent {resent} of {sent} packets"
    if links.counts_for(rank) and (hop := links.uplink(rank)):
        return [links.blame(Verdict.COMMUNICATION, hop, f"{line}, and they queue at no switch")]
    if peer == UNKNOWN or peer >= len(communicator.members):
        return [Finding(Verdict.COMMUNICATION, (rank,), (line,))]
    between = f"the fault lies on the way from rank {rank} to rank {communicator.members[peer]}"
    return [Finding(Verdict.COMMUNICATION, tuple(sorted((rank, communicator.members[peer]))), (line, between))]
