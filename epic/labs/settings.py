"""How a lab is set up, whichever kind it is."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from epic.formats.pcap import write_packets


@dataclass(frozen=True)
class Faults:
    """Chances for each frame on each link."""

    loss: float = 0.0
    reorder: float = 0.0
    duplicate: float = 0.0
    seed: int = 0
    corrupt: float = 0.0
    """One bit flips, unnoticed by Ethernet's own check."""
    burst: float = 0.0
    """This frame and up to 15 that follow it are lost."""
    late: float = 0.0
    """A copy arrives up to 4,096 times later than an ordinary duplicate."""

    def __bool__(self) -> bool:
        return bool(self.loss or self.reorder or self.duplicate or self.corrupt or self.burst or self.late)


@dataclass(frozen=True)
class Marking:
    """The chance of an ECN mark grows from 0 to `chance` between two lengths of a switch's queue; beyond, it is 1."""

    from_bytes: int = 100 << 10
    to_bytes: int = 400 << 10
    chance: float = 0.2
    """0 turns marking off."""


@dataclass(frozen=True)
class Settings:
    faults: Faults = Faults()
    pcap: Path | None = None
    timeout: float = 30.0
    """Seconds that a call may go without progress; virtual ones in the simulator."""
    absent: frozenset[int] = frozenset()
    """Ranks that never start, in every group."""
    buffer: int = 2 << 20
    """Bytes that may wait at each switch port."""
    fallback: float = 0.0
    """In the simulator, seconds after which ranks do without a silent switch; 0 for never."""
    marking: Marking = Marking()
    """In the simulator."""
    pfc: int = 0
    """In the simulator, the bytes from one port at which a switch pauses that neighbour; 0 for never."""
    min_retransmit: float = 0.0
    """In the simulator, a floor under the compiler's timeouts, in seconds."""

    def start_capture(self) -> bytes | None:
        """Empties the pcap file, if there is one, and returns its path for the C code that appends the frames."""
        if self.pcap is None:
            return None
        write_packets(self.pcap)
        return os.fsencode(self.pcap)
