"""What an agent asks of a switch that somebody else started, whichever protocol that speaks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from epic.ir.entries import SwitchEntries
from epic.support.errors import ToolError

FRAME_COUNTERS = ("frames_transmitted", "frames_dropped", "frames_received", "queued_bytes")
"""By port, from a switch's MACs and traffic manager. They count every frame, and need nothing of the program."""
Counts = dict[str, dict[int, int]]
"""By counter and index. A counter that the switch lacks is left out."""


class Disconnected(ToolError):
    """The device gave no verdict, so a change may or may not have been made."""


class Counting(Protocol):
    def counts(self, wanted: Mapping[str, Sequence[int]]) -> Counts: ...


class SwitchDevice(Counting, Protocol):
    def install(self, entries: SwitchEntries) -> None: ...
    def remove(self, entries: SwitchEntries) -> None: ...
    def hits(self, entries: SwitchEntries) -> int: ...


class Connection(SwitchDevice, Protocol):
    """To a switch that has its program."""

    @property
    def is_open(self) -> bool: ...
    def close(self) -> None: ...
    def hold(self, wanted: Sequence[SwitchEntries], *, only: bool) -> None:
        """Writes what is missing or differs. With `only`, it also deletes all else that is ours."""

    def pooled_packets(self) -> int:
        """What all trees' children have sent, if the switch cannot count `hits` for each tree."""
