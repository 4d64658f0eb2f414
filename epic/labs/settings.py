"""How a lab is set up, whichever kind it is."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from epic.formats.pcap import write_packets
from epic.ir.marking import Marking as Marking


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
class Nic:
    """A RoCE NIC in the simulator. It gives up after seven timeouts, and is then connected again."""

    pauses_after: int = 0
    """It stops after so many packets until they are acknowledged; 0 for never."""
    timeout: float = 0.268
    """Its shortest, in seconds."""
    completes_by_msn: bool = True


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
    """In the simulator, seconds after which ranks do without a silent switch.

    With 0 they never do, and go round no dead link either.
    """
    marking: Marking = field(default_factory=Marking)
    """In the simulator."""
    pfc: int = 0
    """In the simulator, the bytes from one port at which a switch pauses that neighbour; 0 for never."""
    min_retransmit: float = 0.0
    """In the simulator, a floor under the compiler's timeouts, in seconds."""
    reproducible: bool = False
    """In the simulator, whether ranks keep the switches' arithmetic after a failover."""
    nics: Mapping[str, Nic] = field(default_factory=dict)
    """In the simulator, the hosts that do not use the software transport. See `with_nics` for their plan."""

    def start_capture(self) -> bytes | None:
        """Empties the pcap file, if there is one, and returns its path for the C code that appends the frames."""
        if self.pcap is None:
            return None
        write_packets(self.pcap)
        return os.fsencode(self.pcap)
