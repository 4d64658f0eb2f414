"""All that the compiler, the manager and the tools know about a kind of switch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from epic.ir import memory, wire
from epic.ir.capabilities import Capabilities
from epic.ir.entries import Exit, SwitchEntries, TableEntry
from epic.ir.fabric import Switch
from epic.ir.latency import SWITCH_LATENCY, Latency
from epic.ir.marking import Marking
from epic.ir.plan import Aggregator, Edge, GroupPlan, Plan, Tree
from epic.ir.topology import Cables, Port, Topology, hops_of
from epic.ir.types import Mode
from epic.support.errors import InputError
from epic.targets.connection import Connection

ACKS_PER_WINDOW = 4
RegisterReader = Callable[[str, int], list[int]]
"""Gives an element of a register, in each pipe."""
Renumbering = Callable[[SwitchEntries, Iterable[SwitchEntries]], SwitchEntries]
"""Gives what to install for a new tree, beside the trees that are running."""


class Misfit(NamedTuple):
    message: str
    hint: str


class EdgeEnd(NamedTuple):
    """A switch's end of an edge."""

    qpn: int
    peer_qpn: int
    source_port: int
    path: tuple[str, ...]
    """From this switch to the peer."""
    is_child: bool
    """Whether the peer is."""
    cables: Cables = ()

    def port(self, topology: Topology) -> Port:
        """The one by which the switch sends to the peer."""
        return topology.port(*next(hops_of(self.path, self.cables)))

    @property
    def peer(self) -> str:
        return self.path[-1]

    @property
    def edge(self) -> int:
        return self.qpn & ~wire.SWITCH_QPN_BIT


class TreeNode(NamedTuple):
    """One switch's part in one tree."""

    tree: Tree
    aggregator: Aggregator
    children: Sequence[Edge]
    up: Edge | None
    positions: Callable[[], Mapping[str, range]]
    """`tree.positions`, found once for all its nodes."""

    @property
    def switch(self) -> str:
        return self.aggregator.switch

    @property
    def is_augmented(self) -> bool:
        return self.aggregator.mode is Mode.AUGMENTED

    @property
    def ack_interval(self) -> int:
        """An augmented switch would take a pause in the stream for a loss, unless every packet asks for an ACK."""
        return 1 if self.is_augmented or self.tree.acks_every_step else max(1, self.tree.window // ACKS_PER_WINDOW)

    def ends(self) -> list[EdgeEnd]:
        """Those toward its children, and last any toward its parent."""
        ends = [
            EdgeEnd(e.parent_qpn, e.child_qpn, e.parent_source_port, e.path[::-1], True, e.cables[::-1])
            for e in self.children
        ]
        if up := self.up:
            ends.append(EdgeEnd(up.child_qpn, up.parent_qpn, up.child_source_port, up.path, False, up.cables))
        return ends


def tree_nodes(tree: Tree) -> list[TreeNode]:
    children, upward = tree.children(), {edge.child: edge for edge in tree.edges}
    positions = cache(tree.positions)
    return [
        TreeNode(tree, each, children[each.switch], upward.get(each.switch), positions) for each in tree.aggregators
    ]


@dataclass(frozen=True)
class Usage:
    """Of one pipe. Each pair is what the program uses and what there is."""

    compiler_version: str
    stages: tuple[int, int]
    sram_blocks: tuple[int, int]
    tcam_blocks: tuple[int, int]
    stateful_alus: tuple[int, int]
    phv_containers: tuple[int, int]


class Target(ABC):
    """One instance, made without arguments, serves all switches of its kind."""

    capabilities: Capabilities
    default_memory: int
    architecture: str
    """Of its P4, such as v1model."""
    tools: Mapping[str, str]
    """The programs that `check` runs, the compiler first, each with how to get it."""
    is_manageable = False
    """Whether a manager can add and remove its trees. If not, it only routes under a manager."""
    runs_our_program = True
    """If not, its program only stands in for it in the labs."""
    checks_icrc = True
    """Whether it refuses to add a packet whose ICRC is wrong."""
    can_reroute_edges = True
    """Whether its edges can be moved to other paths, by other source ports, once its trees are chosen."""
    min_retransmit_ns = 0
    """How long the real device may take to work through every rank's window."""
    numbered_blank_bytes = 0
    """If not 0, its packet generator sends blanks of this size, and numbers them."""
    queue_cell_bytes = 0
    """If not 0, its driver counts each port's frames, and measures its queue in cells of this size."""

    def capacity(self, switch: Switch) -> memory.Footprint:
        return memory.fixed_split(switch.memory)

    def misfit(self, switch: Switch, highest_port: int) -> Misfit | None:
        """Why no device of this kind can be that switch."""
        return None

    def loopback_misfit(self, switch: Switch, linked: Collection[int]) -> Misfit | None:
        """Why it cannot have its loopback ports beside these linked ones. Asked only if there is no `misfit`."""
        if switch.loopback:
            return Misfit(
                f"'{switch.name}' is of the kind {switch.kind}, which has no loopback ports",
                "remove `loopback`, or make it a Tofino",
            )
        return None

    def overflows(self, plan: Plan, topology: Topology, switches: Collection[str]) -> Iterator[tuple[str, Misfit]]:
        """The groups whose entries the tables of these switches cannot hold, beside those of the groups before them.

        The switches must be of this kind. The trees need no numbers, nor a place in memory.
        """
        return iter(())

    def fastest_rate(self, topology: Topology, switch: str) -> float:
        """Of each of its ports, in bits a second."""
        return math.inf

    def latency(self, topology: Topology, switch: str, mode: Mode) -> Latency:
        """Of aggregating one packet."""
        return Latency(SWITCH_LATENCY)

    def pipe_of(self, topology: Topology, switch: str, port: int) -> int:
        """Which of its pipes, each with registers of its own, has this port."""
        return 0

    def pipe_children(self, topology: Topology, node: TreeNode) -> tuple[int, ...]:
        """If several of its pipes should add for this tree, how many children each has."""
        return ()

    def detour(self, topology: Topology, node: TreeNode) -> Latency:
        """What moving between its pipes adds to the longest round trip."""
        return Latency()

    def seconds_per_byte(self, topology: Topology, node: TreeNode) -> float:
        """How long each byte of a step occupies it, if that can be longer than on its links."""
        return 0.0

    def describe(self, topology: Topology, node: TreeNode) -> str:
        """What `epicc explain` adds about its part in a tree."""
        return ""

    def marks_congestion(self, switch: Switch) -> bool:
        """Whether its program marks ECN by the depth of its queues. It then has `marking_entries`."""
        return False

    def marking_entries(self, topology: Topology, switch: str, marking: Marking) -> list[TableEntry]:
        """What makes each of its ports mark so. A bundle has those for the default, beside the base entries."""
        return []

    def include_entries(self, switch: Switch) -> list[TableEntry] | None:
        """What its `include_file` needs beside the trees' entries. None if it has no such file."""
        return None

    def include_file(self, switch: Switch) -> str:
        """Its aggregation alone, for a program of the user's own."""
        raise InputError(f"the target '{switch.kind}' has `include_entries` but no `include_file`")

    def p4runtime_pipeline(self, program: str, includes: Mapping[str, str]) -> tuple[Path, Path]:
        """The P4Info as text, and the compiled program."""
        raise InputError("this kind of switch is not served over P4Runtime")

    def bfrt_connection(self, switch: Switch, program: str, base: SwitchEntries, address: str) -> Connection:
        """To the switch, which then has this program."""
        raise InputError(f"{switch.name} is of the kind {switch.kind}, which is not served over BF Runtime")

    def counted_entries(self, topology: Topology, switch: str, entries: SwitchEntries) -> SwitchEntries:
        """Those of a tree's entries of which each packet from a child hits one."""
        return SwitchEntries(tables=[entry for entry in entries.tables if entry.action == "from_child"])

    def renumbering(self, read: RegisterReader) -> Renumbering | None:
        """For one emulated switch, if its epochs are so short that a manager's would come round again."""
        return None

    def support_files(self) -> dict[str, str]:
        """Scripts for the bundle's switch/ directory, by file name."""
        return {}

    @abstractmethod
    def port_index(self, switch: str, flow: int, ports: int) -> int:
        """Which of so many equal-cost ports its program gives to the flow with this hash."""

    @abstractmethod
    def program(self, switch: Switch) -> str:
        """Its P4, which never depends on the groups that use it."""

    @abstractmethod
    def base_entries(self, plan: Plan, topology: Topology, switch: str, macs: Mapping[str, str]) -> SwitchEntries:
        """What it needs whichever trees it is in."""

    @abstractmethod
    def tree_entries(
        self, plan: Plan, topology: Topology, group: GroupPlan, node: TreeNode, tree_id: int
    ) -> SwitchEntries:
        """What it needs for one tree in translated or augmented mode."""

    @abstractmethod
    def with_routes(self, switch: str, entries: SwitchEntries, ports: Mapping[str, int]) -> SwitchEntries:
        """The entries, with each of these IPv4 prefixes routed by one port."""

    @abstractmethod
    def edge_exits(self, entries: SwitchEntries) -> dict[int, Exit]:
        """By edge, where these entries send a tree's packets. Ports are numbered as in the plan."""

    @abstractmethod
    def check(self, program: str, entries: Sequence[SwitchEntries]) -> tuple[int, Usage | None]:
        """Runs the real compiler, and returns the bytes of memory that the program takes. Raises an EpicError."""
