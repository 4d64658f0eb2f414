"""Slow ranks and slow links. Each rank's times are compared as durations, with its own past and with the others'."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from epic.control.telemetry.records import UNKNOWN
from epic.control.telemetry.samples import Hop
from epic.ir.units import format_duration
from epic.support.phrases import counted
from epic.tools.diagnose.findings import Finding, Verdict
from epic.tools.diagnose.job import Communicator
from epic.tools.diagnose.links import Links
from epic.tools.diagnose.rounds import Floats, Rounds, gaps_between_calls, slow_stretch

_SLOW_TRANSFER = 4
"""Times its baseline, as in CCL-D."""
_SLOW_WITH_COUNTERS = 2
_STANDS_OUT = 1.4


def find_slowness(communicators: Sequence[Communicator], links: Links, slowdown: float, is_hung: bool) -> list[Finding]:
    """`slowdown` is the factor by which a fault must stretch the job's steps to count."""
    gaps = gaps_between_calls(communicators)
    every = [rounds for each in communicators if len(each.logs) > 1 and (rounds := Rounds(each, gaps)).count]
    # In a hang, packets to a rank that has stopped would count as lost.
    lossy = [] if is_hung else _blame(links, links.lossy())
    transfers = [finding for rounds in every for finding in _slow_transfers(rounds, links, slowdown, lossy)]
    located = {
        (each.ranks, frozenset(map(frozenset, each.links))): each for each in transfers if each.ranks or each.links
    }
    return [*_late_ranks(every, slowdown), *(located.values() or lossy or transfers[:1])]


def _late_ranks(every: Sequence[Rounds], slowdown: float) -> Iterator[Finding]:
    """A rank is late by what it computes longer than the others, as far as they then wait for it.

    So one that is late because it was itself kept waiting, in a call, is not blamed.
    """
    calls: dict[int, list[Floats]] = {}
    for rounds in every:
        durations, longer = rounds.durations, np.nan_to_num(rounds.gaps - rounds.usual_gaps)
        late = np.minimum(longer, durations.max(0) - durations)
        usual = rounds.usual_gaps + np.minimum(durations.min(0), rounds.baselines.max(0))
        late[late <= (slowdown - 1) * usual] = 0
        table = np.stack(np.broadcast_arrays(rounds.records["entered"], late, usual, rounds.gaps, rounds.usual_gaps), 1)
        for log, rows in zip(rounds.communicator.logs, table, strict=True):
            calls.setdefault(log.rank, []).append(rows)
    for rank, parts in sorted(calls.items()):
        rows = np.concatenate(parts, axis=1)
        _, late, usual, gaps, usual_gaps = rows[:, np.argsort(rows[0])]
        if stretch := slow_stretch(late, usual, slowdown):
            chosen = stretch.start + np.flatnonzero(late[stretch])
            own, others, wait = (format_duration(float(np.median(each[chosen]))) for each in (gaps, usual_gaps, late))
            lines = (
                f"rank {rank} came late to {len(chosen)} of {counted(stretch.stop - stretch.start, 'call')} in a row",
                f"it computed for {own} before each where the others took {others}, and they waited {wait}",
            )
            yield Finding(Verdict.COMPUTATION, (rank,), lines)


def _slow_transfers(rounds: Rounds, links: Links, slowdown: float, lossy: list[Finding]) -> list[Finding]:
    baseline, excess = rounds.baselines.max(0), rounds.durations - rounds.baselines
    # The rank that came last waited for nobody, so what even it lost was lost in the network.
    by_all, by_some = excess.min(0), excess.max(0)
    usual = rounds.usual_gaps + baseline

    def stretch_of(lost: Floats, factor: float) -> slice | None:
        return slow_stretch(np.where(lost > (factor - 1) * baseline, lost, 0), usual, slowdown)

    stretch = stretch_of(by_some, _SLOW_WITH_COUNTERS)
    if not stretch:
        return []
    first, last = rounds.first + stretch.start, rounds.first + stretch.stop - 1
    took, before = rounds.durations.max(0)[stretch].sum(), baseline[stretch].sum()
    line = f"calls {first} to {last} of {rounds.communicator.name} took {took / before:.1f} times as long as before"
    seen = links.during(rounds.communicator.key, first, last)
    found = lossy or _blame(seen, seen.lossy()) or _blame(seen, seen.congested())
    if not found and (stretch := stretch_of(by_all, _SLOW_WITH_COUNTERS)):
        found = _blame(seen, seen.laggards()) or _slow_sender(rounds, stretch, seen)
    if not found and stretch_of(by_all, _SLOW_TRANSFER):
        return [Finding(Verdict.UNDECIDED, (), (line, "the time went in the network, but no link stands out"))]
    return [
        Finding(each.verdict, each.ranks, (line, *each.evidence)[bool(n) :], each.links) for n, each in enumerate(found)
    ]


def _blame(links: Links, hops: Iterable[tuple[Hop, str]]) -> list[Finding]:
    return [links.blame(Verdict.COMMUNICATION, *each) for each in hops]


def _slow_sender(rounds: Rounds, stretch: slice, links: Links) -> list[Finding]:
    """The rank whose packets go unacknowledged for longest, leaving out the time for which its peer pushed back."""
    records, communicator = rounds.records[:, stretch], rounds.communicator
    holding = np.zeros((len(communicator.members) + 1, records.shape[1]))
    holding[[log.header.rank for log in communicator.logs]] = records["holding"]
    peers = np.minimum(records["slowest_peer"], len(communicator.members))
    waits = np.maximum(0, records["unacknowledged"] - np.take_along_axis(holding, peers, 0)).sum(1) / 1e9
    second, slowest = np.argsort(waits)[-2:]
    if waits[slowest] <= _STANDS_OUT * waits[second] or waits[slowest] < rounds.durations[slowest, stretch].sum() / 2:
        return []
    rank, peer = (
        communicator.logs[slowest].rank,
        Counter(records["slowest_peer"][slowest].tolist()).most_common(1)[0][0],
    )
    longest, next_longest = (format_duration(waits[each]) for each in (slowest, second))
    line = f"rank {rank} waited {longest} for acknowledgements, and no other rank more than {next_longest}"
    line += f"; it resent {records['retransmissions'][slowest].sum()} of {records['sent'][slowest].sum()} packets"
    if links.counts_for(rank) and (hop := links.uplink(rank)):
        return [links.blame(Verdict.COMMUNICATION, hop, f"{line}, and they queue at no switch")]
    if peer == UNKNOWN or peer >= len(communicator.members):
        return [Finding(Verdict.COMMUNICATION, (rank,), (line,))]
    between = f"the fault lies on the way from rank {rank} to rank {communicator.members[peer]}"
    return [Finding(Verdict.COMMUNICATION, tuple(sorted((rank, communicator.members[peer]))), (line, between))]
