"""The time of recursive doubling, from a clock for each position."""

from __future__ import annotations

from functools import cached_property
from itertools import cycle
from typing import NamedTuple

from epic.ir import wire
from epic.ir.latency import Latency
from epic.ir.plan import Plan, Ring
from epic.ir.topology import Topology, hops_of
from epic.lower.cost.hosts import Work
from epic.lower.cost.loss import any_loss, path_loss
from epic.lower.timing import link_seconds, path_latency
from epic.targets import ecmp

_FLOWS_TRACED = 256  # In a larger ring, these stand for the rest.


class _Flow(NamedTuple):
    latency: Latency
    per_byte: float
    """Seconds, on its busiest link."""
    queueing: float
    """The part of that which is other flows' packets."""


class _Exchange(NamedTuple):
    pairs: list[tuple[int, int]]
    flows: list[_Flow]
    loss: float
    is_mutual: bool


class DoublingCost:
    def __init__(self, plan: Plan, ring: Ring, topology: Topology, timeout: float) -> None:
        self._plan, self._ring, self._topology, self._timeout = plan, ring, topology, timeout
        self._hosts = ring.hosts
        self._known: dict[tuple[int, Work], list[float]] = {}

    def seconds(self, size: int, work: Work) -> float:
        chunk = min(self._ring.window, wire.FAR_WINDOW) // 2 * self._ring.payload
        slices, rest = divmod(size, chunk)
        return slices * max(self._clocks(chunk, work)) + (max(self._clocks(rest, work)) if rest or not size else 0.0)

    def barrier_seconds(self, position: int, work: Work) -> float:
        return self._clocks(0, work)[position]

    def _clocks(self, size: int, work: Work) -> list[float]:
        """When each position has finished a slice of this size."""
        if (size, work) not in self._known:
            first = min(size, self._ring.payload)
            following = size - first + max(0, (size - 1) // self._ring.payload) * wire.packet_bytes(0)
            sending = work.of(size, max(1, -(-size // self._ring.payload)))
            clocks = [0.0] * len(self._hosts)
            for pairs, flows, loss, is_mutual in self._exchanges:
                times = [
                    flow.latency.of(first)
                    + wire.packet_bytes(first) * flow.queueing
                    + max(following * flow.per_byte + work.of(first), sending)
                    + work.of(first)
                    for flow in flows
                ]
                own = (2 if is_mutual else 1) * sending  # Receiving costs as much.
                before = clocks.copy()
                for (sender, receiver), seconds in zip(pairs, cycle(times)):
                    clocks[receiver] = max(before[receiver] + own, before[sender] + seconds) + loss * self._timeout
            self._known[size, work] = clocks
        return self._known[size, work]

    @cached_property
    def _exchanges(self) -> list[_Exchange]:
        positions = len(self._hosts)
        levels = positions.bit_length() - 1
        core = 1 << levels
        exchanges = [
            self._exchange(level, [(position, position ^ 1 << level) for position in range(core)])
            for level in range(levels)
        ]
        if core == positions:
            return exchanges
        inward = [(position, position - core) for position in range(core, positions)]
        return [self._exchange(levels, inward), *exchanges, self._exchange(levels, [(b, a) for a, b in inward])]

    def _exchange(self, level: int, pairs: list[tuple[int, int]]) -> _Exchange:
        """These connections are not pinned, so their paths are wherever the hash puts them."""
        topology, paths, flows = self._topology, [], []
        for position, peer in pairs[:_FLOWS_TRACED]:
            source, destination = self._hosts[position], self._hosts[peer]
            source_port = self._ring.source_ports[position] ^ 2 * level + (peer < position)
            flow = ecmp.flow_hash(self._plan.address(source), self._plan.address(destination), source_port)
            paths.append(ecmp.trace_cables(topology, source, destination, flow))
        busy = link_seconds((hop for each in paths for hop in hops_of(*each)), topology)
        for path, cables in paths:
            hop = max(hops_of(path, cables), key=busy.__getitem__)
            queueing = busy[hop] - 8 / topology.port(*hop).wire.rate
            flows.append(_Flow(path_latency(path, topology, cables), busy[hop], queueing))
        loss = any_loss([path_loss(path, topology, cables) for path, cables in paths])
        return _Exchange(pairs, flows, loss, pairs[0][::-1] in pairs)
