"""What hosts and reducers add to a collective's time."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from epic.ir.cpu import Cpu
from epic.ir.plan import Choice
from epic.ir.program import Collective

_PLANNED_TIMEOUTS = 4  # As port_retransmit_ns() has it.


class Work(NamedTuple):
    """Seconds of a CPU."""

    message: float = 0.0
    per_byte: float = 0.0

    def of(self, size: float, messages: float = 1) -> float:
        return messages * self.message + size * self.per_byte


class Hosts:
    """Ranks go in lock step, so the slowest counts. A group has the same share of a CPU as of its NIC."""

    def __init__(self, cpus: Iterable[Cpu], share: float = 1.0) -> None:
        self._cpus, self._share = set(cpus), share
        self._message = max(cpu.message_seconds for cpu in self._cpus) / share
        self._known: dict[object, Work] = {}
        self.min_retransmit = max(cpu.min_retransmit for cpu in self._cpus)

    def work(self, spec: Collective, choice: Choice, *, on_tree: bool) -> Work:
        call = on_tree, spec.dtype if spec.rounds_floats else None, choice.lanes
        if call not in self._known:
            per_byte = max(cpu.byte_seconds(*call) for cpu in self._cpus)
            self._known[call] = Work(self._message, per_byte / self._share)
        return self._known[call]

    def timeout(self, planned_ns: int) -> float:
        """In seconds, as their transport has it."""
        planned = planned_ns / 1e9
        return max(_PLANNED_TIMEOUTS * planned, self.min_retransmit) if self.min_retransmit else planned
