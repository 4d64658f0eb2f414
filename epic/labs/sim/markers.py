"""The switches whose programs mark congestion, and the thresholds that they have been given."""

from __future__ import annotations

from collections.abc import Mapping

from epic.emit.bundle import Bundle
from epic.ir.entries import SwitchEntries
from epic.ir.marking import Marking
from epic.ir.topology import Topology
from epic.softswitch.switch import EmbeddedSwitch
from epic.targets.registry import target_of


class Markers:
    """The default marking stands for the bundle's own entries, edits included."""

    def __init__(self, bundle: Bundle, topology: Topology, switches: Mapping[str, EmbeddedSwitch]) -> None:
        self._bundle, self._topology, self._switches = bundle, topology, switches
        self._marking = Marking()
        self._tables: dict[str, set[str]] = {}
        for name, switch in switches.items():
            tables = {
                entry.table for entry in target_of(topology.switches[name]).marking_entries(topology, name, Marking())
            }
            # A stored program, or somebody's own, may lack them.
            if tables and all(map(switch.has_table, tables)):
                self._tables[name] = tables

    def __contains__(self, switch: str) -> bool:
        """A program of the user's own has no table of ours, but cannot mark without looking at the queues."""
        return self._switches[switch].reads_queue_depth

    def set(self, marking: Marking) -> None:
        if marking != self._marking:
            for name in self._tables:
                self._switches[name].remove(self._entries(name, self._marking))
                self._switches[name].install(self._entries(name, marking))
            self._marking = marking

    def _entries(self, switch: str, marking: Marking) -> SwitchEntries:
        if marking == Marking():
            stored = self._bundle.entries(switch)
            return SwitchEntries(tables=[entry for table in self._tables[switch] for entry in stored.of_table(table)])
        target = target_of(self._topology.switches[switch])
        return SwitchEntries(tables=target.marking_entries(self._topology, switch, marking))
