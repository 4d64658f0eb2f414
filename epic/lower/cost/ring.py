"""The time of a collective on the hosts."""

from __future__ import annotations

from collections.abc import Sequence

from epic.ir import wire
from epic.ir.capabilities import native_lane_bits
from epic.ir.latency import Latency
from epic.ir.plan import Plan, Ring
from epic.ir.program import Collective
from epic.ir.topology import Topology
from epic.ir.types import Kind
from epic.lower.cost.doubling import DoublingCost
from epic.lower.cost.loss import path_loss, ring_overhead
from epic.lower.timing import RingTiming


class RingCost:
    def __init__(self, plan: Plan, ring: Ring, topology: Topology, ranked: Sequence[str]) -> None:
        self._ranked = ranked
        self._ring, self._hosts = ring, ring.hosts
        timing = RingTiming(ring, topology)
        self._per_byte = max(timing.busy.values(), default=0.0)
        self._doubling = DoublingCost(plan, ring, topology, timing.timeout_ns / 1e9)
        self._hops = set(timing.hops)
        self._circuit = Latency(*map(sum, zip(*timing.hops, strict=True)))
        losses = [path_loss(path, topology) for path in ring.paths]
        self._stall = ring_overhead(losses, ring.window, timing.round_trip / timing.step) * timing.step

    def seconds(self, spec: Collective, length: int, is_ring: bool) -> float:
        positions = len(self._hosts)
        size = length * native_lane_bits(spec) // 8 * (positions if spec.kind.gathers else 1)
        if positions == 1:
            return 0.0
        if not is_ring or not size:
            return self._doubling.seconds(size)
        if spec.kind.root_word:
            first = min(size, self._ring.payload)
            chain = self._circuit.of(first) * (positions - 1) / positions + self._streaming(size, first)
            return self._doubling.barrier_seconds(self._head(spec)) + chain + self._stalls(size, 1)
        # Partial results of 16-bit floats are wider than finished ones.
        trips = [1.0, spec.dtype.bits / native_lane_bits(spec)] if spec.kind is Kind.ALLREDUCE else [1.0]
        chunk = self._ring.window // 2 * self._ring.payload
        slices, rest = divmod(-(-size // positions), chunk)
        return slices * self._slice(chunk, trips) + (self._slice(rest, trips) if rest else 0.0)

    def _head(self, spec: Collective) -> int:
        """The position at which a chain starts."""
        return (self._hosts.index(self._ranked[spec.root]) + (spec.kind.ends_at_root)) % len(self._hosts)

    def _bytes_on_wire(self, size: int, shrink: float = 1.0) -> float:
        """With an ACK for each packet, which a rank that keeps up with its input asks for."""
        return size * shrink + -(-size // self._ring.payload) * (wire.packet_bytes(0) + wire.ACK_BYTES)

    def _streaming(self, size: int, first: int) -> float:
        """From the first packet to the last."""
        return (self._bytes_on_wire(size) - self._bytes_on_wire(first)) * self._per_byte

    def _slice(self, chunk: int, trips: list[float]) -> float:
        """A chunk's way round the ring is paced either by the links' rate or by their latency."""
        positions, first = len(self._hosts), min(chunk, self._ring.payload)
        slowest, fastest = (extreme(hop.of(first) for hop in self._hops) for extreme in (max, min))
        sent = sum(self._bytes_on_wire(chunk, shrink) for shrink in trips) * (positions - 1) - self._bytes_on_wire(
            first
        )
        by_latency = sum(self._circuit.of(round(first * shrink)) - fastest for shrink in trips) + self._streaming(
            chunk, first
        )
        return max(sent * self._per_byte + slowest, by_latency) + self._stalls(chunk, len(trips) * (positions - 1))

    def _stalls(self, chunk: int, steps: int) -> float:
        return steps * -(-chunk // self._ring.payload) * self._stall
