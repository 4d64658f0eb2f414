"""All that the compiler, the manager and the tools know about a kind of switch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from epic.ir import memory, wire
from epic.ir.capabilities import Capabilities
from epic.ir.entries import Exit, SwitchEntries
from epic.ir.fabric import Switch
from epic.ir.latency import SWITCH_LATENCY, Latency
from epic.ir.plan import Aggregator, Edge, GroupPlan, Plan, Tree
from epic.ir.topology import Topology
from epic.ir.types import Mode

ACKS_PER_WINDOW = 4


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

    @property
    def switch(self) -> str:
        return self.aggregator.switch

    @property
    def is_augmented(self) -> bool:
        return self.aggregator.mode is Mode.AUGMENTED

    @property
    def ack_interval(self) -> int:
        """An augmented switch would take a pause in the stream for a loss, unless every packet asks for an ACK."""
        return 1 if self.is_augmented else max(1, self.tree.window // ACKS_PER_WINDOW)

    def ends(self) -> list[EdgeEnd]:
        """Those toward its children, and last any toward its parent."""
        ends = [EdgeEnd(e.parent_qpn, e.child_qpn, e.parent_source_port, e.path[::-1], True) for e in self.children]
        if up := self.up:
            ends.append(EdgeEnd(up.child_qpn, up.parent_qpn, up.child_source_port, up.path, False))
        return ends


def tree_nodes(tree: Tree) -> list[TreeNode]:
    children, upward = tree.children(), {edge.child: edge for edge in tree.edges}
    return [TreeNode(tree, each, children[each.switch], upward.get(each.switch)) for each in tree.aggregators]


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
    numbered_blank_bytes = 0
    """If not 0, its packet generator sends blanks of this size, and numbers them."""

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
        """The groups whose entries the tables of these switches cannot hold."""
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
