"""The simulator with probes and a counter poller, in which links can slow down at a chosen moment."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from epic.control.telemetry.poller import CounterPoller
from epic.emit.bundle import Bundle
from epic.labs.library import library
from epic.labs.settings import Settings
from epic.labs.sim.simulator import Simulator
from epic.support.errors import ToolError
from epic.support.headers import CData
from epic.targets.connection import FRAME_COUNTERS, Counting, Counts
from epic.targets.registry import target_of


@dataclass(frozen=True)
class _TrafficManager:
    """What the driver of a simulated switch would read from its ports."""

    sim: CData
    node: int
    cell_bytes: int

    def counts(self, wanted: Mapping[str, Sequence[int]]) -> Counts:
        ports = library().ffi.new("sim_port_counts[]", self.sim.nodes[self.node].port_count)
        library().c.sim_count_ports(self.sim, self.node, self.cell_bytes, ports)
        rows = [(it.transmitted, it.dropped, it.received, it.queued_cells * self.cell_bytes) for it in ports]
        return {
            name: {port: rows[port][column] for port in wanted[name]}
            for column, name in enumerate(FRAME_COUNTERS)
            if name in wanted
        }


class RecordedSimulator(Simulator):
    """It cannot be restarted."""

    def __init__(self, bundle: Bundle, settings: Settings, directory: Path) -> None:
        super().__init__(bundle, settings)
        self._directory, self._recorded = directory, set[CData]()
        counting: dict[str, Counting] = dict(self.switches)
        for switch in bundle.plan.fabric.switches:
            if cell_bytes := target_of(switch).queue_cell_bytes:
                counting[switch.name] = _TrafficManager(*self.native_node(switch.name), cell_bytes)
        self.poller = CounterPoller.of_bundle(bundle, counting, directory)

    def set_rate(self, source: str, target: str, rate: float) -> None:
        for channel in self._channels(source, target):
            channel.ps_per_byte = 8e12 / rate

    def close(self) -> None:
        """Has the counter poller look once more, and write down what it saw."""
        self.poller.sample(self.now)
        self.poller.save()

    def _rank(self, name: str, rank: int) -> CData:
        handle = super()._rank(name, rank)
        if handle not in self._recorded:
            if not (probe := self._lab.sim_record(handle, os.fsencode(self._directory.absolute()))):
                raise ToolError(f"cannot write records to {self._directory}")
            weakref.finalize(self, self._lab.probe_file_leave, probe)
            self._recorded.add(handle)
        return handle
