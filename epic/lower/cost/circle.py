"""The time of a collective on the hosts."""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from epic.ir import ecmp, wire
from epic.ir.capabilities import native_lane_bits
from epic.ir.plan import Circle, Plan
from epic.ir.program import Collective
from epic.ir.timing import CircleTiming, Latency, link_seconds, path_latency
from epic.ir.topology import Topology
from epic.ir.types import Kind
from epic.lower.cost.loss import any_loss, path_loss

_FAR_WINDOW = 16  # As in runtime/core/circle.c.
_SEATS_TRACED = 512


class _Exchange(NamedTuple):
    """One level of recursive doubling."""

    flows: set[tuple[Latency, float]]
    """Each flow's latency, and the seconds per byte of its busiest link."""
    loss: float


class CircleCost:
    def __init__(self, plan: Plan, circle: Circle, topology: Topology) -> None:
        self._plan, self._circle, self._topology, self._hosts = plan, circle, topology, circle.hosts
        self._timing = timing = CircleTiming(circle, topology)
        self._per_byte = max(timing.busy.values(), default=0.0)
        self._hops = set(timing.hops)
        self._lap = Latency(*map(sum, zip(*timing.hops, strict=True)))
        self._losses = [path_loss(path, topology) for path in circle.paths]
        self._any_loss = any_loss(self._losses)

    def seconds(self, spec: Collective, length: int, is_ring: bool) -> float:
        seats = len(self._hosts)
        size = length * native_lane_bits(spec) // 8 * (seats if spec.kind is Kind.ALLGATHER else 1)
        if seats == 1:
            return 0.0
        if not is_ring or not size:
            return self._doubling(size)
        if spec.kind.root_word:
            first = min(size, self._circle.payload)
            chain = self._lap.of(first) * (seats - 1) / seats + self._streaming(size, first)
            return self._doubling(0) + chain + self._stalls(size, 1)
        # Partial results of 16-bit floats are wider than finished ones.
        laps = [1.0, spec.dtype.bits / native_lane_bits(spec)] if spec.kind is Kind.ALLREDUCE else [1.0]
        chunk = self._circle.window // 2 * self._circle.payload
        slices, rest = divmod(-(-size // seats), chunk)
        return slices * self._slice(chunk, laps) + (self._slice(rest, laps) if rest else 0.0)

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
        packets = -(-chunk // self._circle.payload)
        return steps * self._any_loss * packets * self._timing.round_trip * K["r"]

    def _doubling(self, size: int) -> float:
        slices, rest = divmod(size, min(self._circle.window, _FAR_WINDOW) // 2 * self._circle.payload)
        whole = slices * self._doubling_slice((size - rest) // slices) if slices else 0.0
        return whole + (self._doubling_slice(rest) if rest or not size else 0.0)

    def _doubling_slice(self, size: int) -> float:
        first, seconds = min(size, self._circle.payload), 0.0
        following = self._bytes_on_wire(size) - self._bytes_on_wire(first)
        for exchange in self._exchanges:
            alone = min(per_byte for _, per_byte in exchange.flows)
            seconds += max(
                latency.of(first) + following * per_byte + wire.packet_bytes(first) * (per_byte - alone)
                for latency, per_byte in exchange.flows
            )
            seconds += exchange.loss * self._timing.timeout_ns / 1e9
        return seconds

    @cached_property
    def _exchanges(self) -> list[_Exchange]:
        seats = len(self._hosts)
        levels = seats.bit_length() - 1
        core = 1 << levels
        exchanges = [
            self._exchange(level, [(seat, seat ^ 1 << level) for seat in range(core)]) for level in range(levels)
        ]
        if core < seats:
            inward = [(seat, seat - core) for seat in range(core, seats)]
            exchanges += (self._exchange(levels, pairs) for pairs in (inward, [(b, a) for a, b in inward]))
        return exchanges

    def _exchange(self, level: int, pairs: list[tuple[int, int]]) -> _Exchange:
        """These connections are not pinned, so their paths are wherever the hash puts them."""
        paths = []
        for seat, peer in pairs[:_SEATS_TRACED]:
            source, destination = self._hosts[seat], self._hosts[peer]
            source_port = self._circle.source_ports[seat] ^ 2 * level + (peer < seat)
            flow = ecmp.flow_hash(self._plan.address(source), self._plan.address(destination), source_port)
            paths.append(ecmp.trace(self._topology, source, destination, flow))
        busy = link_seconds(paths, self._topology)
        flows = {(path_latency(path, self._topology), max(map(busy.__getitem__, pairwise(path)))) for path in paths}
        return _Exchange(flows, any_loss([path_loss(path, self._topology) for path in paths]))


K = {"r": 1.0}
