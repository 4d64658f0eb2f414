"""What every pass may read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from epic.ir.program import Program
from epic.ir.topology import Topology
from epic.ir.types import Mode


@dataclass(frozen=True)
class Context:
    program: Program
    topology: Topology
    mode: Mode
    crowding: Counter[str] = field(default_factory=Counter)
    """How busy each switch is with trees that are not in this plan. It only breaks ties."""
    offers_exchanges: bool = False
    """Whether the trees that can are set up for a reduce-scatter and an allgather in the same steps."""
    claimants: Mapping[str, int] = field(default_factory=dict)
    """By switch, how many groups that run at once have yet to get their memory there, this one included."""
