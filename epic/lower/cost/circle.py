"""The time of a collective on the hosts."""

from __future__ import annotations

from collections.abc import Sequence

from epic.ir import wire
from epic.ir.capabilities import native_lane_bits
from epic.ir.plan import Circle, Plan
from epic.ir.program import Collective
from epic.ir.timing import CircleTiming, Latency
from epic.ir.topology import Topology
from epic.ir.types import Kind
from epic.lower.cost.doubling import DoublingCost
from epic.lower.cost.loss import path_loss, ring_overhead


class CircleCost:
    def __init__(self, plan: Plan, circle: Circle, topology: Topology, ranked: Sequence[str]) -> None:
        self._ranked = ranked
        self._circle, self._hosts = circle, circle.hosts
        timing = CircleTiming(circle, topology)
        self._per_byte = max(timing.busy.values(), default=0.0)
        self._doubling = DoublingCost(plan, circle, topology, timing.timeout_ns / 1e9)
        self._hops = set(timing.hops)
        self._lap = Latency(*map(sum, zip(*timing.hops, strict=True)))
        losses = [path_loss(path, topology) for path in circle.paths]
        self._stall = ring_overhead(losses, circle.window, timing.round_trip / timing.step) * timing.step

    def seconds(self, spec: Collective, length: int, is_ring: bool) -> float:
        seats = len(self._hosts)
        size = length * native_lane_bits(spec) // 8 * (seats if spec.kind is Kind.ALLGATHER else 1)
        if seats == 1:
            return 0.0
        if not is_ring or not size:
            return self._doubling.seconds(size)
        if spec.kind.root_word:
            first = min(size, self._circle.payload)
            chain = self._lap.of(first) * (seats - 1) / seats + self._streaming(size, first)
            return self._doubling.barrier_seconds(self._head(spec)) + chain + self._stalls(size, 1)
        # Partial results of 16-bit floats are wider than finished ones.
        laps = [1.0, spec.dtype.bits / native_lane_bits(spec)] if spec.kind is Kind.ALLREDUCE else [1.0]
        chunk = self._circle.window // 2 * self._circle.payload
        slices, rest = divmod(-(-size // seats), chunk)
        return slices * self._slice(chunk, laps) + (self._slice(rest, laps) if rest else 0.0)

    def _head(self, spec: Collective) -> int:
        """The seat at which a chain starts."""
        return (self._hosts.index(self._ranked[spec.root]) + (spec.kind is Kind.REDUCE)) % len(self._hosts)

    def _bytes_on_wire(self, size: int, shrink: float = 1.0) -> float:
        """With an ACK for each packet, which a rank that keeps up with its input asks for."""
        return size * shrink + -(-size // self._circle.payload) * (wire.packet_bytes(0) + wire.ACK_BYTES)

    def _streaming(self, size: int, first: int) -> float:
        """From the first packet to the last."""
        return (self._bytes_on_wire(size) - self._bytes_on_wire(first)) * self._per_byte

    def _slice(self, chunk: int, laps: list[float]) -> float:
        """A chunk's way round the ring is paced either by the links' rate or by their latency."""
        seats, first = len(self._hosts), min(chunk, self._circle.payload)
        slowest, fastest = (extreme(hop.of(first) for hop in self._hops) for extreme in (max, min))
        sent = sum(self._bytes_on_wire(chunk, shrink) for shrink in laps) * (seats - 1) - self._bytes_on_wire(first)
        by_latency = sum(self._lap.of(round(first * shrink)) - fastest for shrink in laps) + self._streaming(
            chunk, first
        )
        return max(sent * self._per_byte + slowest, by_latency) + self._stalls(chunk, len(laps) * (seats - 1))

    def _stalls(self, chunk: int, steps: int) -> float:
        return steps * -(-chunk // self._circle.payload) * self._stall
