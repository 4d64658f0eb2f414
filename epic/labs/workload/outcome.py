"""What a run found."""

from __future__ import annotations

from dataclasses import dataclass, field

from epic.runtime.arrays import Array


@dataclass
class Outcome:
    """Of one collective."""

    name: str
    outputs: Array
    seconds: float = 0.0
    """From the first rank's call to the last rank's return."""
    retransmissions: int = 0
    errors: dict[int, str] = field(default_factory=dict)
    """By rank."""
    wrong: int = 0
    """Elements."""

    @property
    def ok(self) -> bool:
        return not self.errors and not self.wrong
