"""What a host's own work costs, and how long its transport waits to resend. See "Hosts" in docs/design/choosing.md."""

from __future__ import annotations

from dataclasses import astuple, dataclass

from epic.ir import wire
from epic.ir.types import DType
from epic.ir.units import format_duration

MAX_THREADS, MAX_STRIPES = 1024, 32


@dataclass(frozen=True)
class ByteCosts:
    """Picoseconds for each byte of payload that is sent or received."""

    integers: float = 0.0
    """And all data that is not rounded."""
    floats: float = 0.0
    widened: float = 0.0
    """8- and 16-bit floats that take four bytes on the wire."""
    narrow: float = 0.0
    """Floats that take fewer."""


@dataclass(frozen=True)
class Cpu:
    """What drives one NIC. The costs are those of one thread."""

    message_ns: float = 0.0
    """For each packet that is sent or received. It includes a share of the ACKs, which cost nothing of their own."""
    tree_ps: ByteCosts = ByteCosts()
    ring_ps: ByteCosts = ByteCosts()
    threads: int = 1
    min_retransmit: float = 0.0
    """Seconds. With 0 it keeps to the timeouts that the compiler planned."""
    stripes: int = 1
    """Into which a call's share of each NIC is split, each with its own thread, queue pairs and tree."""

    def __post_init__(self) -> None:
        """For a plan that was edited. A spec's attributes have been checked."""
        times = (self.message_ns, self.min_retransmit, *astuple(self.tree_ps), *astuple(self.ring_ps))
        if min(self.threads, self.stripes) < 1 or not all(0 <= each <= 1e6 for each in times):
            raise ValueError("a host needs at least one thread and one stripe, and times from 0 to a million")

    @property
    def takes_time(self) -> bool:
        return bool(self.message_ns) or self.tree_ps != ByteCosts() or self.ring_ps != ByteCosts()

    @property
    def message_seconds(self) -> float:
        return self.message_ns / 1e9 / self.threads

    @property
    def reducer_byte_seconds(self) -> float:
        """A reducer adds and copies as a rank in a ring does."""
        return self.ring_ps.floats / 1e12 / self.threads

    def byte_seconds(self, on_tree: bool, rounded: DType | None = None, lanes: int = 0) -> float:
        """`rounded` is the type of a call that rounds floats, and `lanes` its `lane_bits`."""
        costs, lane_bits = self.tree_ps if on_tree else self.ring_ps, lanes % wire.AS_RING
        if rounded is None:
            picoseconds = costs.integers
        elif (lane_bits or (rounded.bits if lanes & wire.AS_RING else 32)) < 32:
            picoseconds = costs.narrow
        elif rounded.is_narrow_float:
            picoseconds = costs.widened
        else:  # An engine takes floats as they are.
            picoseconds = costs.integers if on_tree and not lane_bits else costs.floats
        return picoseconds / 1e12 / self.threads

    def __str__(self) -> str:
        work = "no time to compute"
        if self.takes_time:
            costs = (*astuple(self.tree_ps), *astuple(self.ring_ps))
            per_byte = " to ".join(dict.fromkeys(f"{each:g}ps" for each in (min(costs), max(costs))))
            threads = f"{self.threads} thread{'s' if self.threads > 1 else ''}"
            work = f"{threads} for each NIC, {self.message_ns:g}ns a message, {per_byte} a byte"
        if not self.min_retransmit:
            return f"{work}, the planned timeouts"
        return f"{work}, timeouts of {format_duration(self.min_retransmit)} or more"


IDEAL = Cpu()
MEASURED = Cpu(
    # These three lines are what `python -m benchmarks.host_work` printed, on the machine of docs/results/speed.md.
    message_ns=226,
    tree_ps=ByteCosts(integers=119, floats=146, widened=148, narrow=211),
    ring_ps=ByteCosts(integers=103, floats=109, widened=162, narrow=221),
    # The library's own floor.
    min_retransmit=0.02,
)
CPUS = {"measured": MEASURED, "ideal": IDEAL}
