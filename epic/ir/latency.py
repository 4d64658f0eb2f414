"""How long one packet takes."""

from __future__ import annotations

from typing import NamedTuple

from epic.ir import wire

SWITCH_LATENCY = 400e-9
"""Seconds from the last bit in to the first bit out, as the simulator and the cost model both assume."""


class Latency(NamedTuple):
    """Of one packet on idle links, which store and forward it."""

    fixed: float = 0.0
    per_byte: float = 0.0

    def of(self, payload: int) -> float:
        return self.fixed + self.per_byte * wire.packet_bytes(payload)

    def plus(self, other: Latency) -> Latency:
        return Latency(self.fixed + other.fixed, self.per_byte + other.per_byte)
