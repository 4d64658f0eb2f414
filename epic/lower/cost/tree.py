"""The time of a collective on a tree."""

from __future__ import annotations

from epic.ir import wire
from epic.ir.capabilities import element_bits
from epic.ir.plan import Choice, Tree
from epic.ir.program import Collective
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.lower.cost.loss import any_loss, end_to_end_overhead, path_loss, per_hop_overhead
from epic.lower.timing import TreeTiming
from epic.targets.interface import ACKS_PER_WINDOW

_SCALE_BYTES_PER_ELEMENT, _BLOCKS_PER_SCALE_STEP = 4, 64


class TreeCost:
    def __init__(self, tree: Tree, topology: Topology) -> None:
        timing = TreeTiming(tree, topology)
        self._tree, self._ranks, self._trips = tree, len(tree.hosts), timing.round_trips(queueing=True)
        self._per_byte = timing.per_byte
        per_hop = set(tree.modes.values()) != {Mode.TRANSLATED}
        self._ack_bytes = wire.ACK_BYTES * (1 if per_hop else min(1, ACKS_PER_WINDOW / tree.window))
        self._stall, self._timeout = _loss_costs(tree, timing, topology)

    def seconds(self, spec: Collective, length: int, choice: Choice, gathered: int = 0) -> float:
        """A round trip for the first step, then each of the others at the pace of the busiest link or the window."""
        payload, window = self._tree.payload // 2 if gathered else self._tree.payload, self._tree.window
        segments = self._ranks if spec.kind.scatters or spec.kind.gathers else 1
        elements = length // segments if spec.kind.scatters else length
        size = max(elements * element_bits(spec, length, choice) // 8, gathered)
        if not size:
            return self._round_trip(0) + self._timeout
        full, rest = divmod(size, payload)
        steps = blocks = segments * (full + bool(rest))
        data = segments * (full * payload + wire.step_size(rest))
        first = payload if full else wire.step_size(rest)
        start = self._round_trip(first)
        if choice.lane_bits:
            if choice.scales_each_element(spec, length):
                scales, per_step = length * _SCALE_BYTES_PER_ELEMENT, payload
            else:
                per_block = _scale_bytes(choice, payload)
                scales, per_step = blocks * per_block, min(payload, _BLOCKS_PER_SCALE_STEP * per_block)
            start += self._round_trip(wire.step_size(min(scales, per_step))) + self._timeout
            steps, data = steps + (scales - 1) // per_step, data + max(0, scales - per_step)
        on_links = (data - first + (steps - 1) * (wire.packet_bytes(0) + self._ack_bytes)) * self._per_byte
        by_window = (steps - 1) // window * self._round_trip(first) + (steps - 1) % window * on_links / max(
            1, steps - 1
        )
        return start + max(on_links, by_window) + self._timeout + (steps - 1) * self._stall

    def _round_trip(self, payload: int) -> float:
        return max(trip.of(payload) for trip in self._trips)


def _scale_bytes(choice: Choice, payload: int) -> int:
    """For each block."""
    runs = -(-8 * payload // choice.lane_bits // choice.run_length(payload))
    if choice.as_ring:
        return runs * (2 if choice.narrow_scales else 4)
    return runs * (3 if choice.narrow_scales else 12)


def _loss_costs(tree: Tree, timing: TreeTiming, topology: Topology) -> tuple[float, float]:
    """The time that losses add to each step of a stream, and to its last step, where only a timer finds them."""
    lossy = [(edge, chance) for edge in tree.edges if (chance := path_loss(edge.path, topology, edge.cables))]
    if not lossy:
        return 0.0, 0.0
    modes = tree.modes
    timeout = any_loss([chance for _, chance in lossy] * 2) * max(timing.timeout_ns(edge) for edge, _ in lossy) / 1e9
    shared = [chance for edge, chance in lossy if modes[edge.parent] is Mode.TRANSLATED]
    local = [chance for edge, chance in lossy if modes[edge.parent] is not Mode.TRANSLATED]
    overhead = end_to_end_overhead(shared * 2, tree.window, timing.round_trip / timing.step)
    return overhead * timing.repeated_step + per_hop_overhead(local * 2, tree.window) * timing.resent_step, timeout
