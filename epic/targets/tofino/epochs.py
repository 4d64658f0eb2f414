"""Gives each tree of an emulated Tofino an epoch that none of its registers holds.

An emulated switch's registers can be read but not written, so they cannot be cleared as a real one's are.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from epic.ir.entries import SwitchEntries, TableEntry
from epic.support.errors import ToolError
from epic.targets.interface import RegisterReader
from epic.targets.tofino.registers import EPOCH_SHIFTS, EPOCHS, cells_of, epochs_of


class FreshEpochs:
    """It must see every tree since the switch started."""

    def __init__(self, read: RegisterReader) -> None:
        self._read, self._is_taken = read, bytearray(EPOCHS + 1)
        self._used_cells: defaultdict[str, set[int]] = defaultdict(set)

    def __call__(self, entries: SwitchEntries, running: Iterable[SwitchEntries]) -> SwitchEntries:
        if (epoch := self._is_taken.find(0, 1)) < 0:
            self._free_unused(running)
            if (epoch := self._is_taken.find(0, 1)) < 0:
                raise ToolError("the switch's registers hold every epoch: start the fabric anew")
        self._is_taken[epoch] = 1
        for name, indices in cells_of(entries).items():
            self._used_cells[name] |= indices
        return replace(entries, tables=[_with_epoch(entry, epoch) for entry in entries.tables])

    def _free_unused(self, running: Iterable[SwitchEntries]) -> None:
        """Packets go on meanwhile, but they write only the epochs of running trees."""
        held = {epoch for each in running for epoch in epochs_of(each)}
        for name, indices in self._used_cells.items():
            held |= {cell >> EPOCH_SHIFTS[name] & 0xFFFF for index in indices for cell in self._read(name, index)}
        self._is_taken = bytearray(epoch in held for epoch in range(len(self._is_taken)))


def _with_epoch(entry: TableEntry, epoch: int) -> TableEntry:
    return replace(entry, parameters=entry.parameters | {"epoch": epoch}) if "epoch" in entry.parameters else entry
