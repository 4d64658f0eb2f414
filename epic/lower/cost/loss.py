"""What lost packets cost a stream, as extra packet times for each packet.

`chances` are those of loss on each connection that the stream needs, and `trip` is the round trip in packet
times. The forms follow from go-back-N; the coefficients are fitted to the simulator, for up to 3% loss.

Those overheads include the planned timeouts, which last about as long as a window. A real transport's are far longer,
so they are also counted apart.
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


def end_to_end_timeouts(chances: Sequence[float], window: int, steps: int) -> float:
    """Beside that of the last step. Some losses stop a whole window, so that no later packet shows the gap."""
    at_end, stopping = 2 * min(1, (steps - 1) / 16), 0.08 * math.pow(window, -0.2)
    return sum(chance * (at_end + (steps - 1) * (stopping + 1.6 * chance)) for chance in chances)


def per_hop_timeouts(chances: Sequence[float], steps: int) -> float:
    """Beside that of the last step. A loss needs the timer if its NAK or its resend is lost too."""
    return sum(chance * (min(1, (steps - 1) / 16) + 2 * (steps - 1) * chance) for chance in chances)


def ring_timeouts(chances: Sequence[float], packets: int) -> float:
    """The same for so many packets on each link, whose waits overlap more as loss grows."""
    return 2 * sum(chances) + 2.9 * packets * sum(chance**2 for chance in chances) / (1 + 4 * sum(chances))
