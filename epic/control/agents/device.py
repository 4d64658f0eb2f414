"""What agents and the counter poller ask of a switch and of its processor, wherever those run."""

from __future__ import annotations

from typing import Protocol

from epic.ir.processor import ProcessorConfig
from epic.targets.connection import Disconnected, SwitchDevice

__all__ = ["Disconnected", "EmulatedSwitch", "ProcessorDevice", "SwitchDevice"]


class EmulatedSwitch(SwitchDevice, Protocol):
    def read(self, name: str, index: int) -> list[int]: ...


class ProcessorDevice(Protocol):
    def attach(self, key: int, config: ProcessorConfig) -> None: ...
    def detach(self, key: int) -> None: ...
    def packets(self, key: int) -> int: ...
