"""How a switch's aggregation memory is divided, and how much of it a tree takes."""

from __future__ import annotations

from typing import NamedTuple

from epic.ir import wire
from epic.ir.fabric import Switch
from epic.ir.types import SwitchKind

DEFAULT_MEMORY = {
    SwitchKind.BMV2: 8 << 20,
    SwitchKind.TOFINO: 2 << 20,
    SwitchKind.TOFINO2: 4 << 20,
    SwitchKind.ENGINE: 16 << 20,
    SwitchKind.PLAIN: 0,
}
MAX_MEMORY = 1 << 30
_SLOT_BYTES = 16
_ARRIVAL_BYTES = 8


class Footprint(NamedTuple):
    """Entries in each of a switch's three arrays."""

    slots: int = 0
    cells: int = 0
    arrivals: int = 0

    @property
    def size(self) -> int:
        return self.slots * _SLOT_BYTES + self.cells * wire.CELL_BYTES + self.arrivals * _ARRIVAL_BYTES

    def plus(self, other: Footprint) -> Footprint:
        return Footprint(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def fits(self, room: Footprint) -> bool:
        return all(mine <= theirs for mine, theirs in zip(self, room, strict=True))


def capacity(switch: Switch) -> Footprint:
    """A fixed split of the memory, so that the P4 does not depend on the groups that use it."""
    return Footprint(
        slots=switch.memory // 64 // _SLOT_BYTES,
        cells=switch.memory * 55 // 64 // wire.CELL_BYTES,
        arrivals=switch.memory // 8 // _ARRIVAL_BYTES,
    )


def footprint(slots: int, payload: int, children: int) -> Footprint:
    return Footprint(slots, slots * wire.cells(payload), slots * children)
