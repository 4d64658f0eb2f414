"""The simulator with probes and a counter poller, in which links can slow down at a chosen moment."""

from __future__ import annotations

import os
import weakref
from pathlib import Path

from epic.control.telemetry.poller import CounterPoller
from epic.emit.bundle import Bundle
from epic.labs.settings import Settings
from epic.labs.sim.simulator import Simulator
from epic.support.errors import ToolError
from epic.support.headers import CData


class RecordedSimulator(Simulator):
    """It cannot be restarted."""

    def __init__(self, bundle: Bundle, settings: Settings, directory: Path) -> None:
        super().__init__(bundle, settings)
        self._directory, self._recorded = directory, set[CData]()
        self.poller = CounterPoller.of_bundle(bundle, self.switches, directory)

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
