"""The simulator with probes and a counter poller, in which processes can stop and links go bad at a chosen moment."""

from __future__ import annotations

import ctypes
import os
import weakref
from pathlib import Path
from typing import Any

from epic.control.telemetry.poller import CounterPoller
from epic.emit.bundle import Bundle
from epic.labs.settings import Settings
from epic.labs.sim.simulator import Simulator
from epic.runtime.binding import POINTER, declare
from epic.support.errors import ToolError

_U32 = ctypes.c_uint32


class _Direct:
    def __init__(self, target: object) -> None:
        self._target = target

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._target, method)(*arguments)


class RecordedSimulator(Simulator):
    """It cannot be restarted."""

    def __init__(self, bundle: Bundle, settings: Settings, directory: Path) -> None:
        super().__init__(bundle, settings)
        lab = self._lab
        declare(lab.sim_record, POINTER, POINTER, ctypes.c_char_p)
        declare(lab.probe_file_leave, None, POINTER)
        declare(lab.sim_advance, None, POINTER, ctypes.c_uint64)
        declare(lab.sim_now, ctypes.c_uint64, POINTER)
        declare(lab.sim_stop_host, None, POINTER, _U32)

        declare(lab.sim_set_rate, None, POINTER, _U32, _U32, ctypes.c_double)
        self._directory, self._recorded = directory, set[int]()
        self.poller = CounterPoller.of_bundle(
            bundle, {name: _Direct(each) for name, each in self.switches.items()}, directory
        )

    @property
    def now(self) -> float:
        return float(self._lab.sim_now(self._handle)) / 1e12

    def advance(self, seconds: float) -> None:
        """Runs for so long, whether or not the calls finish."""
        self._lab.sim_advance(self._handle, round(seconds * 1e12))

    def stop(self, host: str) -> None:
        """As SIGSTOP would."""
        self._lab.sim_stop_host(self._handle, self._nodes[host])

    def set_rate(self, source: str, target: str, rate: float) -> None:
        self._lab.sim_set_rate(self._handle, self._nodes[source], self._topology.port(source, target).number, rate)

    def close(self) -> None:
        """Has the counter poller look once more, and write down what it saw."""
        self.poller.sample(self.now)
        self.poller.save()

    def _rank(self, name: str, rank: int) -> int:
        handle = super()._rank(name, rank)
        if handle not in self._recorded:
            if not (probe := self._lab.sim_record(handle, os.fsencode(self._directory.absolute()))):
                raise ToolError(f"cannot write records to {self._directory}")
            weakref.finalize(self, self._lab.probe_file_leave, probe)
            self._recorded.add(handle)
        return handle
