"""The register cells of a tree that hold its epoch.

No packet ever resets one. An epoch has only 16 bits here, so a cell that a tree left alone for 65,535 others could
pass for a new tree's, and give it an old sum.
"""

from __future__ import annotations

from epic.ir.entries import SwitchEntries

EPOCHS = 0xFFFF  # Without the 0 that registers start with.
ARRIVALS = "check_arrival.arrivals"
# By register, how many of a cell's bits follow the epoch.
BY_SLOT = {"track_progress.slots": 48, "track_step.steps": 48, "track_marks.marks": 16}
BY_EDGE = {
    "check_sequence.inputs": 0,
    "retire.outputs": 0,
    "report_gap.gaps": 16,
    "wait.timers": 16,
    "keep_order.turns": 16,
}
EPOCH_SHIFTS = {ARRIVALS: 0} | BY_SLOT | BY_EDGE


def epochs_of(entries: SwitchEntries) -> set[int]:
    return {entry.number("epoch") for entry in entries.tables if "epoch" in entry.parameters}


def cells_of(entries: SwitchEntries) -> dict[str, set[int]]:
    """By register, the indices that the trees of these entries use."""
    cells: dict[str, set[int]] = {name: set() for name in EPOCH_SHIFTS}
    slots: set[int] = set()
    for entry in entries.of_table("lookup.endpoints"):
        count = entry.number("slot_mask") + 1
        first_slot, first_arrival = entry.number("first_slot"), entry.number("first_arrival")
        slots.update(range(first_slot, first_slot + count))
        if entry.number("is_augmented"):
            for name in BY_EDGE:
                cells[name].add(entry.number("edge"))
        else:
            cells[ARRIVALS].update(range(first_arrival, first_arrival + count))
    for name in BY_SLOT:
        cells[name] |= slots
    return {name: indices for name, indices in cells.items() if indices}
