"""What every pass may read."""

from __future__ import annotations

from dataclasses import dataclass

from epic.ir.program import Program
from epic.ir.topology import Topology
from epic.ir.types import Mode


@dataclass(frozen=True)
class Context:
    program: Program
    topology: Topology
    mode: Mode
