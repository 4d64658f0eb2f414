"""The two Tofinos as targets."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from epic.ir import wire
from epic.ir.capabilities import Capabilities, Operation
from epic.ir.entries import Exit, SwitchEntries, TableEntry
from epic.ir.fabric import Switch
from epic.ir.latency import SWITCH_LATENCY, Latency
from epic.ir.marking import Marking
from epic.ir.memory import Footprint
from epic.ir.plan import GroupPlan, Plan
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.targets import ecmp
from epic.targets.connection import Connection
from epic.targets.interface import Misfit, RegisterReader, Renumbering, Target, TreeNode, Usage
from epic.targets.tofino import bfrt, chips, compiler, pipes
from epic.targets.tofino.entries import TofinoWriter, with_routes
from epic.targets.tofino.epochs import FreshEpochs
from epic.targets.tofino.marking import thresholds
from epic.targets.tofino.ports import Panel, loopback_misfit, misfit
from epic.targets.tofino.program import tofino_program
from epic.targets.tofino.tables import overflows


class Tofino(Target):
    chip = chips.TOFINO
    capabilities = Capabilities((Mode.TRANSLATED,), frozenset({Operation.ADD, Operation.MAX}), (32,), chips.PAYLOAD)
    default_memory = 2 << 20
    architecture, checks_icrc = chip.architecture, chip.checks_icrc
    tools = compiler.TOOLS
    is_manageable = True
    can_reroute_edges = False  # Its pipes were chosen for these ports, and its ICRC leaves it no free source port.
    numbered_blank_bytes = chips.PAYLOAD
    queue_cell_bytes = chip.cell_bytes

    def capacity(self, switch: Switch) -> Footprint:
        slots, arrivals = chips.registers(switch.memory)
        return Footprint(slots, slots, arrivals, chips.MAX_EDGES, chips.MAX_TREES)

    def misfit(self, switch: Switch, highest_port: int) -> Misfit | None:
        return misfit(self.chip, switch, highest_port)

    def loopback_misfit(self, switch: Switch, linked: Collection[int]) -> Misfit | None:
        return loopback_misfit(self.chip, switch, linked)

    def overflows(self, plan: Plan, topology: Topology, switches: Collection[str]) -> Iterator[tuple[str, Misfit]]:
        return overflows(self.chip, plan, topology, switches)

    def fastest_rate(self, topology: Topology, switch: str) -> float:
        return Panel.of(self.chip, topology, switch).fastest_rate

    def latency(self, topology: Topology, switch: str, mode: Mode) -> Latency:
        if mode is Mode.AUGMENTED:
            return Latency(3 * SWITCH_LATENCY, 16 / chips.RECIRCULATION_RATE)
        # Every result takes a pass for its ICRC. The pass that only a full payload takes is spread over its bytes.
        harvest = SWITCH_LATENCY / chips.PAYLOAD
        return Latency(2 * SWITCH_LATENCY - harvest * wire.packet_bytes(0), harvest + 16 / chips.RECIRCULATION_RATE)

    def pipe_of(self, topology: Topology, switch: str, port: int) -> int:
        return Panel.of(self.chip, topology, switch).pipe(port)

    def pipe_children(self, topology: Topology, node: TreeNode) -> tuple[int, ...]:
        return pipes.pipe_children(self.chip, topology, node)

    def detour(self, topology: Topology, node: TreeNode) -> Latency:
        circuit = pipes.circuit(self.chip, topology, node)
        one_pass = Latency(SWITCH_LATENCY, 8 / chips.RECIRCULATION_RATE)
        # As in `latency`, the harvest before each hand-over is spread over a full payload's bytes.
        per_byte = one_pass.of(chips.PAYLOAD) / chips.PAYLOAD
        harvest = Latency(-per_byte * wire.packet_bytes(0), per_byte)
        passes = [one_pass, harvest] * circuit.hand_overs + ([one_pass] if circuit.steered else [])
        return reduce(Latency.plus, passes, Latency())

    def seconds_per_byte(self, topology: Topology, node: TreeNode) -> float:
        """At the busiest looped port."""
        step, acks = pipes.pass_bytes(node.tree.payload), 0.0
        if node.tree.window and not node.is_augmented:
            acks = pipes.pass_bytes(0) / step / node.ack_interval
        growth = step / wire.packet_bytes(node.tree.payload)
        return pipes.circuit(self.chip, topology, node).seconds_per_byte(acks) * growth

    def describe(self, topology: Topology, node: TreeNode) -> str:
        return str(pipes.circuit(self.chip, topology, node))

    def marks_congestion(self, switch: Switch) -> bool:
        return True

    def marking_entries(self, topology: Topology, switch: str, marking: Marking) -> list[TableEntry]:
        return thresholds(self.chip, marking)

    def support_files(self) -> dict[str, str]:
        return {"setup_tofino.py": Path(__file__).with_name("setup_tofino.py").read_text(encoding="utf-8")}

    def bfrt_connection(self, switch: Switch, program: str, base: SwitchEntries, address: str) -> Connection:
        return bfrt.connect(self.chip, switch, program, base, address)

    def counted_entries(self, topology: Topology, switch: str, entries: SwitchEntries) -> SwitchEntries:
        """A packet that is steered to another pipe hits a second entry there, on a looped port."""
        panel = Panel.of(self.chip, topology, switch)
        links = {panel.device_port(port.number) for port in topology.ports[switch]}
        from_children = super().counted_entries(topology, switch, entries).tables
        return SwitchEntries(tables=[entry for entry in from_children if entry.match["port"] in links])

    def renumbering(self, read: RegisterReader) -> Renumbering:
        return FreshEpochs(read)

    def port_index(self, switch: str, flow: int, ports: int) -> int:
        """It cannot multiply, so it looks up the choice for the flow's last byte in a table."""
        return ecmp.choose(flow % chips.ECMP_BUCKETS, ecmp.salt(switch), ports)

    def program(self, switch: Switch) -> str:
        return tofino_program(self.chip, switch.memory)

    def base_entries(self, plan: Plan, topology: Topology, switch: str, macs: Mapping[str, str]) -> SwitchEntries:
        return TofinoWriter(self.chip, plan, topology, switch).base(macs)

    def tree_entries(
        self, plan: Plan, topology: Topology, group: GroupPlan, node: TreeNode, tree_id: int
    ) -> SwitchEntries:
        return TofinoWriter(self.chip, plan, topology, node.switch).tree(group, node, tree_id)

    def with_routes(self, switch: str, entries: SwitchEntries, ports: Mapping[str, int]) -> SwitchEntries:
        return with_routes(switch, entries, ports)

    def edge_exits(self, entries: SwitchEntries) -> dict[int, Exit]:
        ports = {entry.number("edge"): entry.number("port") for entry in entries.of_table("send.ports")}
        ports |= {replica.instance: replica.port for group in entries.multicast for replica in group.replicas}
        outside = {binding.device_port: binding.number for binding in entries.ports}
        return entries.exits({edge: outside.get(port, port) for edge, port in ports.items()})

    def check(self, program: str, entries: Sequence[SwitchEntries]) -> tuple[int, Usage | None]:
        compiled = compiler.compile_program(program, self.chip)
        for each in entries:
            compiler.check_entries(compiled, each)
        usage = compiler.read_usage(compiled, self.chip)
        return usage.sram_blocks[0] * compiler.SRAM_BLOCK_BYTES, usage


class Tofino2(Tofino):
    chip = chips.TOFINO2
    capabilities = replace(Tofino.capabilities, modes=(Mode.TRANSLATED, Mode.AUGMENTED))
    default_memory = 4 << 20
    queue_cell_bytes = chip.cell_bytes
    architecture, checks_icrc = chip.architecture, chip.checks_icrc
