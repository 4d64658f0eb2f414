"""Which links the ranks' bursts, their waits for ACKs and the switches' queues point to, in calls that were slow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from epic.control.telemetry.records import BURST_PACKETS
from epic.control.telemetry.samples import Hop
from epic.ir import wire
from epic.tools.diagnose.acknowledgements import mostly_waiting, waiting_longer
from epic.tools.diagnose.bursts import ALIKE, STANDS_OUT, Bursts, Outlier, comparable_calls, has_bursts, is_ring
from epic.tools.diagnose.findings import Finding, Verdict
from epic.tools.diagnose.links import Links
from epic.tools.diagnose.rounds import Floats, Rounds

_LASTING_QUEUE = 4
"""Samples. Flows that meet on a link between switches make shorter ones."""


class Suspect(NamedTuple):
    finding: Finding
    is_proven: bool
    """Whether it accounts for much of the calls' time, and is sure to be the cause."""


class _Suspects:
    """Those of one set of equal calls."""

    def __init__(self, rounds: Rounds, columns: list[int], expected: Floats, links: Links) -> None:
        self._rounds, self._columns, self._links = rounds, columns, links
        self._sent, self._received = (Bursts(rounds, columns, side, expected) for side in ("send", "receive"))
        self._rows = {log.rank: row for row, log in enumerate(rounds.communicator.logs)}
        self._homes = {rank: hop.target for rank in self._rows if (hop := links.uplink(rank))}
        self._everyone, self._has_bursts = [list(self._rows.values())], has_bursts(rounds, columns)

    def in_tree(self) -> Iterator[Suspect]:
        if not self._has_bursts:
            return
        # A tree sends the same packets to a whole rack, so a slow link between switches holds back all of it.
        links, racks = self._links, dict[str, list[int]]()
        for rank, row in self._rows.items():
            racks.setdefault(self._homes.get(rank, ""), []).append(row)
        for rank, slow in self._slow_senders().items():
            yield self._suspect(rank, links.uplink(rank), slow.line, slow.sets_pace)
        yield from self._queued_receivers(list(racks.values()))
        for rank, slow in self._received.outliers(self._received.best, racks.values()).items():
            if self._is_line_rate(slow.others, rank):
                yield self._suspect(rank, links.downlink(rank), slow.line, False)
        yield from self._slow_racks()
        yield from self._backed_up()
        for rank, line in waiting_longer(self._rounds, self._columns, racks.values() if self._homes else ()):
            yield self._suspect(rank, None, line, False)

    def _slow_racks(self) -> Iterator[Suspect]:
        for rank, slow in self._received.outliers(self._received.best, self._everyone).items():
            trunks = self._links.queued_trunks(None, self._homes.get(rank), _LASTING_QUEUE)
            if len(trunks) == 1 and self._is_line_rate(slow.others, rank) and not self._links.queues_for(rank):
                yield self._suspect(rank, trunks[0], slow.line, slow.sets_pace)

    def in_ring(self, has_slow_trunk: bool) -> Iterator[Suspect]:
        yield from self._ring_senders()
        if self._has_bursts:
            yield from self._queued_receivers(self._everyone)
            yield from self._ring_receivers(has_slow_trunk)
        yield from self._backed_up()

    def _ring_senders(self) -> Iterator[Suspect]:
        waiting = mostly_waiting(self._rounds, self._columns)
        links, peers = self._links, _ring_peers(self._rounds, self._columns)
        for rank, slow in self._slow_senders().items():
            # A rank cannot pass on more quickly than it receives. If that is its trouble, its ACKs come at once.
            is_starved = ALIKE * self._received.typical[self._rows[rank]] >= self._sent.typical[self._rows[rank]]
            is_stuck = rank in waiting and self._has_clear_way(rank, peers.get(rank), _LASTING_QUEUE)
            if is_stuck or (self._has_bursts and not is_starved):
                yield self._suspect(rank, links.uplink(rank), slow.line, slow.sets_pace or is_stuck)
        # Where pieces are short, a run of ACKs hides the slow sender in every call. The next rank still shows it.
        receivers = self._received.outliers(self._received.typical, self._everyone)
        for rank in sorted(waiting - receivers.keys()):
            if (peer := peers.get(rank)) in receivers and self._has_clear_way(rank, peer, 1):
                yield self._suspect(rank, links.uplink(rank), receivers[peer].line + _came_from(rank), True)

    def _ring_receivers(self, has_slow_trunk: bool) -> Iterator[Suspect]:
        """Those that never have a quick burst, and the link on the way to each that explains it."""
        links, senders = self._links, _ring_predecessors(self._rounds, self._columns)
        receivers = self._received.outliers(self._received.best, self._everyone)
        for rank, slow in receivers.items():
            sender = senders.get(rank, rank)
            if sender in receivers or links.queues_for(rank) or not self._is_line_rate(slow.others, rank):
                continue
            start, end = self._homes.get(sender), self._homes[rank]
            if has_slow_trunk and start != end:
                continue
            if len(trunks := links.queued_trunks(start, end, _LASTING_QUEUE)) == 1:
                yield self._suspect(rank, trunks[0], slow.line, False)
            elif self._has_clear_way(sender, rank, 1):
                yield self._suspect(sender, links.uplink(sender), slow.line + _came_from(sender), slow.sets_pace)

    def _has_clear_way(self, sender: int, receiver: int | None, samples: int) -> bool:
        """A queue further on would hold back the sender too, once its window is full."""
        links = self._links
        if receiver is None or not links.shows_queues_for(receiver) or links.queues_for(receiver, min(samples, 2)):
            return False
        return not links.queued_trunks(self._homes.get(sender), self._homes.get(receiver), samples)

    def _slow_senders(self) -> dict[int, Outlier]:
        # A run of ACKs can pass for a quick burst, so the typical call counts, and not the best.
        return self._sent.outliers(self._sent.typical, self._everyone)

    def _queued_receivers(self, peers: list[list[int]]) -> Iterator[Suspect]:
        received = self._received
        receivers = received.outliers(received.best, peers) | received.outliers(received.typical, peers)
        for rank, slow in receivers.items():
            if self._links.queues_for(rank):
                yield self._suspect(rank, self._links.downlink(rank), slow.line, slow.sets_pace)

    def _backed_up(self) -> Iterator[Suspect]:
        """Behind a slower link, all ranks receive slowly, and only its queue gives a second one away.

        Packets also wait for a rank on a busy CPU, but that rank then takes them in a quick burst.
        """
        for rank, line in self._links.backed_up_ranks():
            best = self._received.best[self._rows[rank]] if rank in self._rows else np.inf
            if STANDS_OUT * self._line_burst(rank) <= best < np.inf:
                yield self._suspect(rank, self._links.downlink(rank), line, False)

    def _line_burst(self, rank: int) -> float:
        """What a burst takes at the rate of the rank's link. Every comparison with it fails if that is not known."""
        hop, prediction = self._links.downlink(rank), self._links.predictions.get(self._rounds.communicator.key)
        return BURST_PACKETS * 8 * wire.packet_bytes(prediction.payload) / hop.rate if hop and prediction else np.nan

    def _is_line_rate(self, seconds: float, rank: int) -> bool:
        """Other bursts may be a busy host's, which takes what has piled up in its socket, and say nothing of links."""
        return self._line_burst(rank) / 2 <= seconds <= ALIKE * self._line_burst(rank)

    def _suspect(self, rank: int, hop: Hop | None, line: str, is_proven: bool) -> Suspect:
        verdict = Verdict.COMMUNICATION
        return Suspect(self._links.blame(verdict, hop, line) if hop else Finding(verdict, (rank,), (line,)), is_proven)


def find_suspects(
    rounds: Rounds, stretch: slice, expected: Floats, links: Links, has_slow_trunk: bool
) -> Iterator[Suspect]:
    """`expected` is what each call should take, and `links` has the samples of the stretch."""
    for columns in comparable_calls(rounds, stretch):
        suspects = _Suspects(rounds, columns, expected, links)
        if is_ring(rounds, columns):
            yield from suspects.in_ring(has_slow_trunk)
        else:
            yield from suspects.in_tree()


def _came_from(rank: int) -> str:
    return f"; they came from rank {rank}, and queued at no switch"


def _ring_peers(rounds: Rounds, columns: list[int]) -> dict[int, int]:
    """By rank, the next one in the ring, whose ACKs it waits for."""
    members, slowest = rounds.communicator.members, rounds.records["slowest_peer"][:, columns].tolist()
    usual = (Counter(peers).most_common(1)[0][0] for peers in slowest)
    pairs = zip(rounds.communicator.logs, usual, strict=True)
    return {log.rank: members[peer] for log, peer in pairs if peer < len(members)}


def _ring_predecessors(rounds: Rounds, columns: list[int]) -> dict[int, int]:
    """By rank, the one before it in the ring.

    A rank that always comes late is left out. It finds its first packets there already, and so misses their bursts.
    """
    computing = rounds.computing[:, columns]
    is_ever_early = (computing <= np.median(computing, axis=0)).any(1)
    early = {rounds.communicator.logs[row].rank for row in np.flatnonzero(is_ever_early)}
    return {peer: rank for rank, peer in _ring_peers(rounds, columns).items() if peer in early}
