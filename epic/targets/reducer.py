"""A spare server that runs the engine on its own NIC."""

from __future__ import annotations

from epic.ir.latency import SWITCH_LATENCY, Latency
from epic.ir.memory import REDUCER_MEMORY
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.targets.engine import Engine


class Reducer(Engine):
    default_memory = REDUCER_MEMORY

    def latency(self, topology: Topology, switch: str, mode: Mode) -> Latency:
        return Latency(SWITCH_LATENCY)
