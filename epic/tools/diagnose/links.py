"""What the switches' counters say of each link: packets that one end has sent and the other has not received."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import count
from typing import Any

import numpy as np

from epic.control.telemetry.samples import UNCOUNTED, CounterSamples, Hop, Sample
from epic.ir import wire
from epic.support.errors import InputError
from epic.support.phrases import name_ranks
from epic.tools.diagnose.findings import Finding, Verdict
from epic.tools.diagnose.rounds import lower_median

_FEWEST_LOST, _LEAST_LOSS, _LOSS_OVER_OTHERS = 10, 0.01, 5
_FEWEST_SAMPLES = 3
_SHORTEST_QUEUE, _SHORTEST_MEASURED_QUEUE, _SMALLEST_BYTES_IN_FLIGHT = 4, 2, 1024
_FAIR_SHARE, _LAGGING_SHARE, _STANDS_OUT = 0.2, 0.6, 2
_BUSIER_THAN_NEEDED, _BUSIER_THAN_OTHERS, _MOST_OF_THE_TIME, _AT_TIMES = 3, 4, 0.4, 0.08
_SLOTS_SHOWN = 3


class Links:
    def __init__(self, counter_samples: CounterSamples, ranks: Mapping[int, int]) -> None:
        """`ranks` is by address."""
        self._hosts, self._hops, self._samples = counter_samples.hosts, counter_samples.hops, counter_samples.samples
        self.ranks = {host: ranks[address] for host, address in counter_samples.hosts.items() if address in ranks}
        self.predictions = counter_samples.predictions
        self._uplinks = {self.ranks[hop.source]: hop for hop in reversed(self._hops) if hop.source in self.ranks}
        self._indices = {(hop.source, hop.target): index for index, hop in enumerate(self._hops)}
        shape = len(self._samples), len(self._hops)
        self._sent, self._received, moved, queued_bytes = (
            np.array([getattr(each, name) or [absent] * shape[1] for each in self._samples], float).reshape(shape)
            for name, absent in (("sent", 0), ("received", 0), ("moved", 0), ("queued", UNCOUNTED))
        )
        is_known = (self._sent != UNCOUNTED) & (self._received != UNCOUNTED)
        # A count falls only if its switch restarted or did not answer.
        is_rising = (np.diff(self._sent, axis=0) >= 0).all(0) & (np.diff(self._received, axis=0) >= 0).all(0)
        self._is_counted = is_known[-1:].any(0) & is_rising
        # What was sent to a worker that has left, or to a spare that died, is no loss of the job's.
        outsiders = self._hosts.keys() - self.ranks.keys()
        self._is_counted &= np.array([outsiders.isdisjoint((hop.source, hop.target)) for hop in self._hops], bool)
        gap = self._sent - self._received
        if self._samples:
            # The two ends may have begun to count at different times.
            first = is_known.argmax(0), np.arange(shape[1])
            gap, moved = np.where(is_known, gap, gap[first]), np.where(is_known, moved, moved[first])
            gap -= np.minimum(0, gap[first] + moved[first])
        # What never arrives is lost. The rest of the gap was on its way.
        self._lost = np.maximum(0, np.minimum.accumulate((gap + moved)[::-1])[::-1])
        self._payload = max((each.payload for each in self.predictions.values()), default=_SMALLEST_BYTES_IN_FLIGHT)
        self._is_measured = (queued_bytes[-1:] != UNCOUNTED).any(0)
        self._queued = np.where(self._is_measured, queued_bytes / wire.packet_bytes(self._payload), gap - self._lost)
        self._is_queued = self._find_queues()

    def during(self, communicator: str, first: int, last: int) -> Links:
        """The samples that were taken in these calls."""
        kept = [n for n, each in enumerate(self._samples) if first <= each.calls.get(communicator, -1) <= last]
        part = copy(self)
        part._samples = [self._samples[n] for n in kept]
        part._sent, part._received = self._sent[kept], self._received[kept]
        part._lost, part._queued = self._lost[kept], self._queued[kept]
        part._is_queued = self._is_queued[kept]
        return part

    def uplink(self, rank: int) -> Hop | None:
        return self._uplinks.get(rank)

    def downlink(self, rank: int) -> Hop | None:
        up = self.uplink(rank)
        index = self._indices.get((up.target, up.source)) if up else None
        return None if index is None else self._hops[index]

    def queues_for(self, rank: int, samples: int = 2) -> bool:
        """Whether packets were seen to wait on the link to this rank, in at least so many samples."""
        hop = self.downlink(rank)
        return hop is not None and self._is_queued[:, self._indices[hop.source, hop.target]].sum() >= samples

    def queued_trunks(self, start: str | None, end: str | None, samples: int) -> list[Hop]:
        """The links between switches that leave `start` or lead to `end`, and had a queue in so many samples."""
        queued = (self._hops[index] for index in np.flatnonzero(self._is_queued.sum(0) >= samples))
        trunks = (hop for hop in queued if self._hosts.keys().isdisjoint((hop.source, hop.target)))
        return [hop for hop in trunks if start != end and (hop.source == start or hop.target == end)]

    def shows_queues_for(self, rank: int) -> bool:
        """Whether a queue on the link to this rank would have been seen."""
        return self._is_watched(self.downlink(rank))

    def counts_for(self, rank: int) -> bool:
        """Whether a queue on the way from this rank would have been seen."""
        return self._is_watched(self.uplink(rank))

    def blame(self, verdict: Verdict, hop: Hop, evidence: str) -> Finding:
        ranks = tuple(self.ranks[node] for node in (hop.source, hop.target) if node in self.ranks)
        return Finding(verdict, ranks, (evidence,), ((hop.source, hop.target),))

    def dead(self) -> Iterator[tuple[Hop, str]]:
        """Those on which packets have kept leaving since the last one arrived."""
        for index, hop in self._counted():
            sent = self._sent[self._received[:, index] == self._received[-1, index], index]
            if np.count_nonzero(np.diff(sent)) >= 2:
                yield hop, f"none of the last {sent[-1] - sent[0]:.0f} packets from {self._ends(hop)} arrived"

    def lossy(self, resent_share: float) -> Iterator[tuple[Hop, str]]:
        """Those that keep losing more than the fabric says they do, and far more than the others.

        Where one end also counts other traffic, that looks lost. So the job must have resent about as much.
        """
        if len(self._samples) <= _FEWEST_SAMPLES:
            return
        # Packets that are still on their way in the latest samples would count as lost.
        lost, sent = self._lost[: 1 - _FEWEST_SAMPLES], self._sent[: 1 - _FEWEST_SAMPLES]
        totals, offered = lost[-1] - lost[0], sent[-1] - sent[0]
        shares, is_used = totals / np.maximum(offered, 1), self._is_counted & (offered >= _FEWEST_LOST)
        usual = float(np.quantile(shares[is_used], 0.75, method="lower")) if is_used.any() else 0.0
        for index, hop in self._counted():
            is_steady = totals[index] >= _FEWEST_LOST and np.count_nonzero(np.diff(lost[:, index])) >= _FEWEST_SAMPLES
            is_felt = not hop.counts_others or resent_share >= shares[index] / _LOSS_OVER_OTHERS
            if is_steady and is_felt and shares[index] >= max(_LEAST_LOSS, _LOSS_OVER_OTHERS * max(usual, hop.loss)):
                yield hop, f"{totals[index]:.0f} of {offered[index]:.0f} packets from {self._ends(hop)} were lost"

    def congested(self) -> Iterator[tuple[Hop, str]]:
        """The one on which packets queue in a fair share of the samples, and far more than on any other."""
        totals = self._is_queued.sum(0).tolist(), (self._queued * self._is_queued).sum(0).tolist()
        *others, (times, packets, index) = sorted([(0, 0.0, 0)] * 2 + list(zip(*totals, count())))
        stands_out = times >= _STANDS_OUT * others[-1][0] or packets >= _STANDS_OUT * max(each[1] for each in others)
        if stands_out and times >= self._fair_share:
            yield self._hops[index], self._describe_queue(index)

    def backlogged(self, sets_pace: bool) -> Iterator[tuple[Hop, str]]:
        """Those into a switch that have a queue for far longer than their packets need at the link's rate.

        A busy link has a queue only for that long. Before a slow switch, its other links have one too.
        """
        if len(self._samples) < _FEWEST_SAMPLES or not self.predictions:
            return
        times, packets = self._is_queued.sum(0), self._sent[-1] - self._sent[0]
        spacing = np.median(np.diff([each.seconds for each in self._samples]))
        fewest, share = (2 * _FEWEST_SAMPLES, _MOST_OF_THE_TIME) if sets_pace else (_FEWEST_SAMPLES, _AT_TIMES)
        least = max(fewest, share * len(self._samples))
        for index in np.flatnonzero(times >= least):
            hop = self._hops[index]
            needed = packets[index] * 8 * wire.packet_bytes(self._payload) / hop.rate
            if hop.target in self._hosts or times[index] * spacing < _BUSIER_THAN_NEEDED * needed:
                continue
            inbound = np.array([each.target == hop.target for each in self._hops]) & (packets >= packets[index] / 4)
            inbound[index] = False
            others = np.median(times[inbound]) if inbound.any() else 0
            if self._is_measured[index] or times[index] >= _BUSIER_THAN_OTHERS * others:
                yield hop, self._describe_queue(int(index))

    def backed_up_ranks(self) -> Iterator[tuple[int, str]]:
        """Those for which packets queue far more often than for most ranks under the same switch."""
        times, racks = self._is_queued.sum(0), dict[str, list[int]]()
        for index, hop in self._counted():
            if hop.target in self.ranks:
                racks.setdefault(hop.source, []).append(index)
        for rack in racks.values():
            least = _BUSIER_THAN_OTHERS * max(1, lower_median(times[rack]))
            for index in (index for index in rack if times[index] >= least):
                yield self.ranks[self._hops[index].target], self._describe_queue(index)

    def laggards(self) -> Iterator[tuple[Hop, str]]:
        """The host whose contributions trail all the others' although it is in the call."""
        votes = Counter(vote for sample in self._samples for vote in self._trailing(sample))
        for (switch, host), times in votes.most_common(1):
            hop = self.uplink(self.ranks[host])
            if hop and times >= max(self._fair_share, _LAGGING_SHARE * votes.total()):
                who = name_ranks([self.ranks[host]])
                waiting = f"{switch} was waiting for {who} alone in {times} of {len(self._samples)} samples"
                yield hop, waiting + self._came_last(switch, host)

    def missing(self) -> tuple[set[int], list[str]]:
        """The ranks that are absent from a switch's oldest open slot now, and what each switch says."""
        trees = [tree for sample in self._samples[-1:] for tree in sample.trees if tree.missing()]
        ranks = {self.ranks[child] for tree in trees for child in tree.missing() if child in self.ranks}
        lines = []
        for tree in trees[:_SLOTS_SHOWN]:
            own = [self.ranks[child] for child in tree.missing() if child in self.ranks]
            names = [name_ranks(own)] * bool(own) + [child for child in tree.missing() if child not in self.ranks]
            lines.append(f"the oldest open slot of {tree.switch} lacks {', '.join(names)}")
        return ranks, lines

    @property
    def _fair_share(self) -> float:
        return max(_FEWEST_SAMPLES, _FAIR_SHARE * len(self._samples))

    def _is_watched(self, hop: Hop | None) -> bool:
        is_counted = hop is not None and self._is_counted[self._indices[hop.source, hop.target]]
        return bool(is_counted) and len(self._samples) >= _FEWEST_SAMPLES

    def _find_queues(self) -> Any:
        """By sample and hop, whether more packets are on their way than the link itself holds."""
        packet = min(_SMALLEST_BYTES_IN_FLIGHT, wire.packet_bytes(self._payload))
        in_flight = np.array([hop.rate * hop.delay / 8 / packet for hop in self._hops])
        # Small packets count by their bytes, since a few of them wait even on a good link.
        measured = _SHORTEST_MEASURED_QUEUE * _SMALLEST_BYTES_IN_FLIGHT / packet
        least = np.where(self._is_measured, measured, _SHORTEST_QUEUE + in_flight)
        is_queued, inside = (self._queued >= least) & self._is_counted, [set(each.inside) for each in self._samples]
        for index, hop in self._counted():
            if hop.target in self._hosts:  # Between calls, a rank leaves packets in its socket for a while.
                is_queued[:, index] &= np.array([hop.target in each for each in inside], bool)
        return is_queued

    def _describe_queue(self, index: int) -> str:
        packets = self._queued[self._is_queued[:, index], index]
        where = f"{packets.mean():.0f} packets were queued from {self._ends(self._hops[index])}"
        return f"about {where} in {len(packets)} of {len(self._samples)} samples"

    def _came_last(self, switch: str, host: str) -> str:
        own, filled = 0, 0
        for sign, sample in ((-1, self._samples[0]), (1, self._samples[-1])):
            for tree in (tree for tree in sample.trees if tree.switch == switch and host in tree.children):
                own, filled = own + sign * tree.last[tree.children.index(host)], filled + sign * sum(tree.last)
        return f", and it came last to {own} of {filled} slots" if 0 < own <= filled else ""

    def _trailing(self, sample: Sample) -> Iterator[tuple[str, str]]:
        for tree in (tree for tree in sample.trees if len(tree.children) > 1):
            (fewest, child), (next_fewest, _) = sorted(zip(tree.accepted, tree.children, strict=True))[:2]
            if next_fewest - fewest >= 2 and child in self.ranks and child in sample.inside:
                yield tree.switch, child

    def _counted(self) -> Iterator[tuple[int, Hop]]:
        return ((int(index), self._hops[index]) for index in np.flatnonzero(self._is_counted))

    def _ends(self, hop: Hop) -> str:
        names = (
            f"{node} (rank {self.ranks[node]})" if node in self.ranks else node for node in (hop.source, hop.target)
        )
        return " to ".join(names)


def check_samples(counter_samples: CounterSamples) -> CounterSamples:
    if not all(0 < hop.rate < np.inf for hop in counter_samples.hops):
        raise InputError("is damaged: a link has no rate")
    lists: list[Sequence[object]]
    for sample in counter_samples.samples:
        lists = [sample.sent, sample.received, sample.moved or sample.sent, sample.queued or sample.sent]
        is_even = all(len(each) == len(counter_samples.hops) for each in lists)
        if not is_even or any({len(tree.accepted), len(tree.last)} != {len(tree.children)} for tree in sample.trees):
            raise InputError("is damaged: a sample does not fit the fabric")
    return counter_samples
