"""The time of a collective on the hosts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from epic.ir import wire
from epic.ir.capabilities import element_bits
from epic.ir.latency import Latency
from epic.ir.plan import Choice, GroupPlan, Plan, Ring
from epic.ir.program import Collective
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, Kind
from epic.lower.cost.doubling import DoublingCost
from epic.lower.cost.hosts import Hosts, Work
from epic.lower.cost.loss import path_loss, ring_overhead, ring_timeouts
from epic.lower.rings import alltoall_route
from epic.lower.timing import RingTiming


def ideal_ring_seconds(spec: Collective, group: GroupPlan, topology: Topology) -> float:
    """With the type's own size in full packets, no ACKs and no latency. 0 for short calls."""
    ranks, payload = len(group.hosts), group.everyone.payload
    size = spec.nominal_length(ranks) * spec.dtype.size * (ranks if spec.kind.gathers else 1)
    trips = 2 if spec.kind is Kind.ALLREDUCE else 1
    sent = size if spec.kind.root_word else trips * size * (ranks - 1) / ranks
    rate = min(topology.uplink(host).wire.rate for host in group.hosts)
    is_comparable = ranks > 1 and size >= ranks * payload
    return 8 * sent / payload * wire.packet_bytes(payload) / rate if is_comparable else 0.0


class RingCost:
    def __init__(self, plan: Plan, ring: Ring, topology: Topology, ranked: Sequence[str], cpus: Hosts) -> None:
        self._ranked, self._cpus = ranked, cpus
        self._ring, self._hosts = ring, ring.hosts
        timing = RingTiming(ring, topology)
        self._per_byte = max(timing.busy.values(), default=0.0)
        self._doubling = DoublingCost(plan, ring, topology, cpus.timeout(timing.timeout_ns))
        self._hops = set(timing.hops)
        self._circuit = Latency(*map(sum, zip(*timing.hops, strict=True)))
        losses = [path_loss(path, topology, cables) for path, cables in ring.cabled_paths]
        self._stall = ring_overhead(losses, ring.window, timing.round_trip / timing.step) * timing.step
        self._losses = [chance for chance in losses if chance]
        self._long_timeout = cpus.timeout(timing.timeout_ns) if cpus.min_retransmit else 0.0

    def seconds(self, spec: Collective, length: int, choice: Choice) -> float:
        positions, bits = len(self._hosts), element_bits(spec, length, choice)
        size = length * bits // 8 * (positions if spec.kind.gathers else 1)
        if positions == 1:
            return 0.0
        work = self._cpus.work(spec, choice, on_tree=False)
        if spec.kind.transposes:
            hops = sum(hops * count for hops, count in self._alltoall_hops.items())
            return self._alltoall(size // positions, work) + self._timeouts(size // positions, hops)
        if choice.algorithm not in (Algorithm.RING, Algorithm.HYBRID_RING) or not size:
            return self._doubling.seconds(size, work)
        if spec.kind.root_word:
            first = min(size, self._ring.payload)
            hop = self._circuit.of(first) / positions + 2 * work.of(first)
            on_host = self._passing(size - first, work) / (1 if positions > 2 else 2)  # Of two, neither relays.
            chain = hop * (positions - 1) + max(self._streaming(size, first), on_host)
            losses = self._stalls(size, 1) + self._timeouts(size, 1)
            return self._doubling.barrier_seconds(self._head(spec), work) + chain + losses
        # Partial results of narrow floats may be wider than finished ones.
        trips = [1.0, spec.dtype.bits / bits] if spec.kind is Kind.ALLREDUCE else [1.0]
        chunk = self._ring.window // 2 * self._ring.payload
        slices, rest = divmod(-(-size // positions), chunk)
        seconds = slices * self._slice(chunk, trips, work) + (self._slice(rest, trips, work) if rest else 0.0)
        return seconds + self._timeouts(-(-size // positions), len(trips) * (positions - 1))

    def _alltoall(self, part: int, work: Work) -> float:
        """The distances take turns. The hops of each share a rank's link, and are taken to be as long as the ring's."""
        first, packets = min(part, self._ring.payload), part // self._ring.payload + 1
        latency = max(hop.of(first) for hop in self._hops) + 2 * work.of(first)
        streaming = max(self._streaming(part, first), self._passing(part - first, work))
        by_window = (packets - 1) // min(self._ring.window, wire.FAR_WINDOW) * 2 * latency
        turns = (
            count * (hops * latency + max(hops * streaming, by_window) + self._stalls(part, hops))
            for hops, count in self._alltoall_hops.items()
        )
        return sum(turns)

    @cached_property
    def _alltoall_hops(self) -> Counter[int]:
        positions = len(self._hosts)
        return Counter(len(alltoall_route(distance, positions)) for distance in range(1, positions))

    def _head(self, spec: Collective) -> int:
        """The position at which a chain starts."""
        return (self._hosts.index(self._ranked[spec.root]) + (spec.kind.ends_at_root)) % len(self._hosts)

    def _bytes_on_wire(self, size: int, shrink: float = 1.0) -> float:
        """With an ACK for each packet, which a rank that keeps up with its input asks for."""
        return size * shrink + -(-size // self._ring.payload) * (wire.packet_bytes(0) + wire.ACK_BYTES)

    def _streaming(self, size: int, first: int) -> float:
        """From the first packet to the last."""
        return (self._bytes_on_wire(size) - self._bytes_on_wire(first)) * self._per_byte

    def _passing(self, size: int, work: Work, shrink: float = 1.0) -> float:
        """A CPU's time to receive so much and to send as much."""
        return 2 * work.of(size * shrink, -(-size // self._ring.payload))

    def _slice(self, chunk: int, trips: list[float], work: Work) -> float:
        """A chunk's way round the ring is paced by the links' rate, by their latency or by the CPUs."""
        positions, first = len(self._hosts), min(chunk, self._ring.payload)
        slowest, fastest = (extreme(hop.of(first) for hop in self._hops) for extreme in (max, min))
        sent = sum(self._bytes_on_wire(chunk, shrink) for shrink in trips) * (positions - 1) - self._bytes_on_wire(
            first
        )
        by_latency = sum(self._circuit.of(round(first * shrink)) - fastest for shrink in trips) + self._streaming(
            chunk, first
        )
        by_latency += sum(2 * work.of(first * shrink) for shrink in trips) * (positions - 1)
        on_host = sum(self._passing(chunk, work, shrink) for shrink in trips) * (positions - 1)
        on_links = sent * self._per_byte + slowest + 2 * work.of(first)
        return max(on_links, by_latency, on_host) + self._stalls(chunk, len(trips) * (positions - 1))

    def _stalls(self, chunk: int, steps: int) -> float:
        return steps * -(-chunk // self._ring.payload) * self._stall

    def _timeouts(self, part: int, steps: int) -> float:
        return ring_timeouts(self._losses, steps * -(-part // self._ring.payload)) * self._long_timeout
