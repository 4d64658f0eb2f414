"""When a switch marks a packet as having met congestion."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Marking:
    """The chance of an ECN mark grows from 0 to `chance` between two lengths of a switch's queue; beyond, it is 1."""

    from_bytes: int = 100 << 10
    to_bytes: int = 400 << 10
    chance: float = 0.2
    """0 turns marking off."""
