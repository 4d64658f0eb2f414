"""A switch that routes as BMv2 does, with a processor beside it that aggregates in terminated mode."""

from __future__ import annotations

from epic.ir.capabilities import Capabilities, Operation
from epic.ir.latency import SWITCH_LATENCY, Latency
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.targets.bmv2.target import Bmv2


class Engine(Bmv2):
    capabilities = Capabilities((Mode.TERMINATED,), frozenset(Operation), exchanges=True)
    default_memory = 16 << 20

    def latency(self, topology: Topology, switch: str, mode: Mode) -> Latency:
        """To the processor and back."""
        inside = topology.processor_wire(switch)
        return Latency(2 * (SWITCH_LATENCY + inside.delay), 2 * 8 / inside.rate)
