"""What lost packets cost."""

from __future__ import annotations

import math
from collections.abc import Sequence

from epic.ir.timing import Path
from epic.ir.topology import Topology


def path_loss(path: Path, topology: Topology) -> float:
    return 1 - math.prod(1 - each.loss for each in topology.wires(path))


def any_loss(chances: Sequence[float]) -> float:
    return 1 - math.prod(1 - chance for chance in chances)
