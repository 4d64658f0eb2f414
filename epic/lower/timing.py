"""How long packets take on paths and trees, and so how large windows and timeouts must be."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from epic.ir import wire
from epic.ir.latency import SWITCH_LATENCY, Latency
from epic.ir.plan import Edge, Ring, Tree
from epic.ir.topology import Cables, Hop, Topology, hops_of
from epic.ir.types import Mode
from epic.targets.interface import tree_nodes
from epic.targets.registry import target_of

MIN_WINDOW = 64
"""Covers the scheduling delays of software hosts and switches, which no link's delay shows."""
_QUEUED_WINDOWS = 8
"""Of each child's repeats, inside a switch that is slower than its links. Shorter timers only add to that queue."""
_RESENDING_SHARE = 0.4
"""Of such a switch's children in augmented mode, those that are taken to resend at once. Fitted to the simulator."""

Path = Sequence[str]


def path_latency(path: Path, topology: Topology, cables: Cables = ()) -> Latency:
    """Counts the switches in between, but not the two ends."""
    delay = per_byte = 0.0
    for each in topology.wires(path, cables):
        delay += each.delay
        per_byte += 8 / each.rate
    return Latency(delay + SWITCH_LATENCY * max(0, len(path) - 2), per_byte)


def node_latency(switch: str, mode: Mode, topology: Topology) -> Latency:
    """Of passing through an aggregating switch once."""
    return target_of(topology.devices[switch]).latency(topology, switch, mode)


def link_seconds(hops: Iterable[Hop], topology: Topology) -> dict[Hop, float]:
    """How long each direction of a cable is busy if it carries a byte for each time that it is listed."""
    return {hop: flows * 8 / topology.port(*hop).wire.rate for hop, flows in Counter(hops).items()}


def tree_hops(tree: Tree) -> list[Hop]:
    return [hop for edge in tree.edges for hop in edge.hops]


def both_ways(tree: Tree) -> list[Path]:
    return [path for edge in tree.edges for path in (edge.path, edge.path[::-1])]


def window_for(round_trip: float, packet_seconds: float, least: int = MIN_WINDOW) -> int:
    in_flight = math.ceil(round_trip / packet_seconds) + 1
    return min(max(least, 1 << (in_flight - 1).bit_length()), wire.MAX_WINDOW)


class TreeTiming:
    def __init__(self, tree: Tree, topology: Topology) -> None:
        self._tree, self._topology, self._modes = tree, topology, tree.modes
        self.busy = link_seconds(tree_hops(tree), topology)
        nodes = tree_nodes(tree)
        self._detours = {node.switch: target_of(topology.devices[node.switch]).detour(topology, node) for node in nodes}
        inside = [target_of(topology.devices[node.switch]).seconds_per_byte(topology, node) for node in nodes]
        self.per_byte = max(*self.busy.values(), *inside)
        self.step = self.per_byte * wire.packet_bytes(tree.payload)
        """Seconds for which a full step occupies the busiest link."""
        # When every child repeats a step, each is answered alone.
        repeats = max(seconds * len(node.children) for node, seconds in zip(nodes, inside, strict=True))
        self._repeats = repeats * wire.packet_bytes(tree.payload)
        self.repeated_step = max(self.step, self._repeats)
        self.resent_step = max(self.step, _RESENDING_SHARE * self._repeats)
        """The same where each link resends for itself."""
        self.round_trip = max(each.of(tree.payload) for each in self.round_trips())

    def round_trips(self, queueing: bool = False) -> set[Latency]:
        """From each host to the root and back. With `queueing`, a packet is last among those that share a link."""
        tree, children = self._tree, self._tree.children()
        trips = {tree.root: node_latency(tree.root, self._modes[tree.root], self._topology)}
        for aggregator in tree.aggregators:
            for edge in children[aggregator.switch]:
                one_way = path_latency(edge.path, self._topology, edge.cables)
                if queueing:
                    upward = hops_of(edge.path, edge.cables)
                    waits = (self.busy[hop] - 8 / self._topology.port(*hop).wire.rate for hop in upward)
                    one_way = one_way.plus(Latency(0.0, max(waits)))
                if queueing and aggregator.mode is Mode.TERMINATED and edge.parent in self._topology.switches:
                    others = len(children[edge.parent]) - 1
                    one_way = one_way.plus(Latency(0.0, others * 8 / self._topology.processor_wire(edge.parent).rate))
                if edge.child in self._modes:
                    one_way = one_way.plus(node_latency(edge.child, self._modes[edge.child], self._topology))
                trips[edge.child] = trips[edge.parent].plus(one_way).plus(one_way).plus(self._detours[edge.parent])
        return {trip for node, trip in trips.items() if node not in self._modes}

    def ack_delay(self, edge: Edge) -> float:
        """From sending a packet on an edge until its ACK is back."""
        if self._modes[edge.parent] is Mode.TRANSLATED:
            return self.round_trip
        latency = path_latency(edge.path, self._topology, edge.cables)
        ends = (
            node_latency(end, self._modes[end], self._topology)
            for end in (edge.child, edge.parent)
            if end in self._modes
        )
        return latency.of(self._tree.payload) + latency.of(0) + sum(each.of(self._tree.payload) for each in ends)

    def timeout_ns(self, edge: Edge) -> int:
        """Long enough for a whole window to be answered."""
        is_shared = self._modes[edge.parent] is Mode.TRANSLATED
        step = max(self.step, _QUEUED_WINDOWS * self._repeats) if is_shared else self.resent_step
        return round(1e9 * (2 * self.ack_delay(edge) + self._tree.window * step))


class RingTiming:
    def __init__(self, ring: Ring, topology: Topology) -> None:
        self._ring = ring
        self.hops = [path_latency(path, topology, cables) for path, cables in ring.cabled_paths]
        self.busy = link_seconds(ring.hops, topology)
        self.step = max(self.busy.values(), default=1e-10) * wire.packet_bytes(ring.payload)
        self.round_trip = max(hop.of(ring.payload) + hop.of(0) for hop in set(self.hops))

    @property
    def timeout_ns(self) -> int:
        """Positions that are far apart have longer paths than the ring's, and share links more."""
        return round(1e9 * (4 * self.round_trip + self._ring.window * self.step))
