"""The time of a collective on a tree."""

from __future__ import annotations

from epic.ir import wire
from epic.ir.capabilities import element_bits
from epic.ir.cpu import Cpu
from epic.ir.plan import Choice, Tree
from epic.ir.program import Collective
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.lower.cost.hosts import Hosts, Work
from epic.lower.cost.loss import (
    any_loss,
    end_to_end_overhead,
    end_to_end_timeouts,
    path_loss,
    per_hop_overhead,
    per_hop_timeouts,
)
from epic.lower.timing import TreeTiming
from epic.targets.interface import ACKS_PER_WINDOW

_SCALE_BYTES_PER_ELEMENT, _BLOCKS_PER_SCALE_STEP = 4, 64


class TreeCost:
    def __init__(self, tree: Tree, topology: Topology, hosts: Hosts, reducer: Cpu) -> None:
        timing = TreeTiming(tree, topology)
        self._tree, self._ranks, self._trips = tree, len(tree.hosts), timing.round_trips(queueing=True)
        self._per_byte = timing.per_byte
        per_hop = set(tree.modes.values()) != {Mode.TRANSLATED}
        self._ack_bytes = wire.ACK_BYTES * (1 if per_hop else min(1, ACKS_PER_WINDOW / tree.window))
        self._hosts, self._reducer = hosts, Work(reducer.message_seconds, reducer.reducer_byte_seconds)
        # To an engine, a rank with nothing to give sends only a header.
        modes = tree.modes
        parents = (edge.parent for edge in tree.edges if edge.child not in modes)
        self._takes_headers = all(modes[parent] is Mode.TERMINATED for parent in parents)
        self._at_root = len(tree.children()[tree.root])
        self._losses = _Losses(tree, timing, topology, hosts)

    def seconds(self, spec: Collective, length: int, choice: Choice, gathered: int = 0) -> float:
        """A round trip for the first step, then each of the others at the pace of a link, a CPU or the window."""
        work = self._hosts.work(spec, choice, on_tree=True)
        payload, window = self._tree.payload // 2 if gathered else self._tree.payload, self._tree.window
        segments = self._ranks if spec.kind.scatters or spec.kind.gathers else 1
        elements = length // segments if spec.kind.scatters else length
        size = max(elements * element_bits(spec, length, choice) // 8, gathered)
        if not size:
            return self._round_trip(0, work) + self._losses.seconds(1)
        full, rest = divmod(size, payload)
        steps = blocks = segments * (full + bool(rest))
        data = segments * (full * payload + wire.step_size(rest))
        first = payload if full else wire.step_size(rest)
        trip, scale_trip = self._round_trip(first, work), 0.0
        if choice.lane_bits:
            if choice.scales_each_element(spec, length):
                scales, per_step = length * _SCALE_BYTES_PER_ELEMENT, payload
            else:
                per_block = _scale_bytes(choice, payload)
                scales, per_step = blocks * per_block, min(payload, _BLOCKS_PER_SCALE_STEP * per_block)
            scale_trip = self._round_trip(wire.step_size(min(scales, per_step)), work) + self._losses.seconds(1)
            steps, data = steps + (scales - 1) // per_step, data + max(0, scales - per_step)
        later = steps - 1
        on_links = (data - first + later * (wire.packet_bytes(0) + self._ack_bytes)) * self._per_byte
        in_reducer = 2 * self._at_root * self._reducer.of(data - first, later)
        streaming = max(on_links, in_reducer, work.of(data - first, later))
        by_window = later // window * trip + later % window * streaming / max(1, later)
        received = data / segments if spec.kind.scatters and not gathered else data
        sent = data / segments if spec.kind.gathers and self._takes_headers else data
        on_host = work.of(sent + received, 2 * steps)
        seconds = max(trip + max(streaming, by_window), on_host)
        return scale_trip + seconds + self._losses.seconds(steps)

    def _round_trip(self, payload: int, work: Work) -> float:
        on_cpus = 2 * work.of(payload) + 2 * self._at_root * self._reducer.of(payload)
        return max(trip.of(payload) for trip in self._trips) + on_cpus


def _scale_bytes(choice: Choice, payload: int) -> int:
    """For each block."""
    runs = -(-8 * payload // choice.lane_bits // choice.run_length(payload))
    if choice.as_ring:
        return runs * (2 if choice.narrow_scales else 4)
    return runs * (3 if choice.narrow_scales else 12)


class _Losses:
    def __init__(self, tree: Tree, timing: TreeTiming, topology: Topology, hosts: Hosts) -> None:
        lossy = [(edge, chance) for edge in tree.edges if (chance := path_loss(edge.path, topology, edge.cables))]
        modes, self._window = tree.modes, tree.window
        # Each edge loses in both directions.
        self._shared = 2 * [chance for edge, chance in lossy if modes[edge.parent] is Mode.TRANSLATED]
        self._local = 2 * [chance for edge, chance in lossy if modes[edge.parent] is not Mode.TRANSLATED]
        self._timeout = hosts.timeout(max((timing.timeout_ns(edge) for edge, _ in lossy), default=0))
        self._is_timeout_long = bool(hosts.min_retransmit)
        self._in_last_step = any_loss(self._shared + self._local)
        overhead = end_to_end_overhead(self._shared, tree.window, timing.round_trip / timing.step)
        self._stall = overhead * timing.repeated_step + per_hop_overhead(self._local, tree.window) * timing.resent_step

    def seconds(self, steps: int) -> float:
        """What they add to a stream. In its last step only a timer finds them."""
        timeouts = self._in_last_step
        if self._is_timeout_long:
            timeouts += end_to_end_timeouts(self._shared, self._window, steps) + per_hop_timeouts(self._local, steps)
        return (steps - 1) * self._stall + timeouts * self._timeout
