"""BMv2 as a target. Other switches that run the v1model program are its subclasses."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from epic.ir.capabilities import Capabilities, Operation
from epic.ir.entries import Exit, SwitchEntries, TableEntry
from epic.ir.fabric import Switch
from epic.ir.marking import Marking
from epic.ir.plan import GroupPlan, Plan
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.support import native
from epic.support.errors import ToolError
from epic.targets import ecmp
from epic.targets.bmv2 import compiler
from epic.targets.bmv2.entries import ICRC_ENTRIES, TreeWriter, neighbours, routing, thresholds, with_routes
from epic.targets.bmv2.program import include_file, whole_program
from epic.targets.interface import Target, TreeNode, Usage

_MODES = (Mode.TRANSLATED, Mode.AUGMENTED)


def require_p4runtime() -> None:
    if not find_spec("p4"):
        raise ToolError("the Python package p4runtime is missing: install epicc with its 'bmv2' extra")


class Bmv2(Target):
    capabilities = Capabilities(_MODES, frozenset({Operation.ADD, Operation.MAX, Operation.BITWISE}), exchanges=True)
    default_memory = 8 << 20
    architecture = "v1model"
    tools = compiler.TOOLS
    is_manageable = True
    min_retransmit_ns = 250_000_000

    def port_index(self, switch: str, flow: int, ports: int) -> int:
        return ecmp.choose(flow, ecmp.salt(switch), ports)

    def marks_congestion(self, switch: Switch) -> bool:
        return True

    def marking_entries(self, topology: Topology, switch: str, marking: Marking) -> list[TableEntry]:
        return thresholds(topology, switch, marking)

    def program(self, switch: Switch) -> str:
        return whole_program(self.capacity(switch) if self._aggregates(switch) else None)

    def include_entries(self, switch: Switch) -> list[TableEntry] | None:
        return list(ICRC_ENTRIES) if self._aggregates(switch) else None

    def include_file(self, switch: Switch) -> str:
        return include_file(self.capacity(switch))

    def base_entries(self, plan: Plan, topology: Topology, switch: str, macs: Mapping[str, str]) -> SwitchEntries:
        entries = SwitchEntries(tables=[*routing(plan, switch), *neighbours(plan, topology, switch, macs)])
        if self._aggregates(topology.switches[switch]):
            entries.tables.extend(ICRC_ENTRIES)
        return entries

    def tree_entries(
        self, plan: Plan, topology: Topology, group: GroupPlan, node: TreeNode, tree_id: int
    ) -> SwitchEntries:
        return TreeWriter(plan, topology, group, node).entries(tree_id)

    def with_routes(self, switch: str, entries: SwitchEntries, ports: Mapping[str, int]) -> SwitchEntries:
        return with_routes(entries, ports)

    def edge_exits(self, entries: SwitchEntries) -> dict[int, Exit]:
        ports = {entry.number("edge"): entry.number("port") for entry in entries.of_table("lookup.endpoints")}
        ports |= {replica.instance: replica.port for group in entries.multicast for replica in group.replicas}
        return entries.exits(ports)

    def p4runtime_pipeline(self, program: str, includes: Mapping[str, str]) -> tuple[Path, Path]:
        native.require_tools(compiler.TOOLS)
        require_p4runtime()
        compiled = compiler.compile_program(program, includes)
        return compiled / "p4info.txtpb", compiled / "program.json"

    def check(self, program: str, entries: Sequence[SwitchEntries]) -> tuple[int, Usage | None]:
        registers = json.loads((compiler.compile_program(program) / "program.json").read_bytes())["register_arrays"]
        return sum(each["size"] * each["bitwidth"] for each in registers) // 8, None

    def _aggregates(self, switch: Switch) -> bool:
        """Otherwise its program only routes."""
        return any(mode in _MODES for mode in self.capabilities.modes) and all(self.capacity(switch))
