"""What lost packets cost a stream, as extra packet times for each packet.

`chances` are those of loss on each connection that the stream needs, and `trip` is the round trip in packet
times. The forms follow from go-back-N; the coefficients are fitted to the simulator, for up to 3% loss.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from epic.ir.topology import Cables, Topology
from epic.lower.timing import Path


def path_loss(path: Path, topology: Topology, cables: Cables) -> float:
    return 1 - math.prod(1 - each.loss for each in topology.wires(path, cables))


def any_loss(chances: Sequence[float]) -> float:
    return 1 - math.prod(1 - chance for chance in chances)


def end_to_end_overhead(chances: Sequence[float], window: int, trip: float) -> float:
    """A loss anywhere makes every rank resend its window, which repairs all the losses in it at once."""
    damaged = 1 - math.exp(-window * sum(chances))
    return 1.4 * (1 + 0.2 * trip / window) * damaged + max(chances, default=0) * (window + 2 * trip)


def per_hop_overhead(chances: Sequence[float], window: int) -> float:
    """Each link resends for itself, and stalls on different links mostly overlap."""
    return 0.4 * window * math.pow(max(chances, default=0), 0.64) * math.pow(sum(chances), 0.36)


def ring_overhead(chances: Sequence[float], window: int, trip: float) -> float:
    """A loss costs its link a round trip, and a second in the same repair a timeout."""
    worst = max(chances)
    return math.pow(worst, 0.85) * math.pow(sum(chances), 0.15) * (1.1 * trip + 1.5 * worst * (window + 4 * trip))
