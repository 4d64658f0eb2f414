"""RED as a Tofino's thresholds, of which each packet draws one."""

from __future__ import annotations

from epic.ir.entries import TableEntry
from epic.ir.marking import Marking
from epic.targets.tofino.chips import MARKING_DRAWS, Chip

_BEYOND_ANY_QUEUE = 1 << 19


def thresholds(chip: Chip, marking: Marking) -> list[TableEntry]:
    """The share of the draws whose threshold a queue has reached is its chance of a mark."""
    if not marking.chance:
        return []
    entries = []
    for draw in range(MARKING_DRAWS):
        along = min((draw + 0.5) / MARKING_DRAWS / marking.chance, 1)
        depth = marking.from_bytes + along * (marking.to_bytes - marking.from_bytes)
        cells = min(max(int(depth) // chip.cell_bytes, 1), _BEYOND_ANY_QUEUE)
        entries.append(TableEntry("marking.thresholds", {"draw": draw}, "compare", {"minus_cells": -cells % (1 << 32)}))
    return entries
