"""Where a Tofino's ports are, and which pipes a tree's packets go round."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from epic.ir import tofino, wire
from epic.ir.entries import PortBinding
from epic.ir.fabric import Switch
from epic.ir.plan import Edge, Tree
from epic.ir.topology import Port, Topology
from epic.ir.types import Mode
from epic.ir.units import format_size

_PORTS_PER_PIPE = 128
_SPEEDS = (10, 25, 40, 50, 100, 200, 400)
_CHANNELS_OF_40_GBPS = 4


def misfit(switch: Switch, highest_port: int) -> tuple[str, str] | None:
    """Why no Tofino can be this switch, and what would help."""
    chip = tofino.CHIPS[switch.kind]
    name = f"{chip.title} '{switch.name}'"
    if switch.pipes not in tofino.PIPE_COUNTS:
        return f"{name} cannot have {switch.pipes} pipes", "give it 1, 2 or 4"
    if switch.breakout.bit_count() > 1 or switch.breakout > chip.channels_per_cage:
        return f"{name} cannot split a cage in {switch.breakout}", f"use a power of two up to {chip.channels_per_cage}"
    if switch.memory > tofino.MAX_MEMORY:
        return f"{name} cannot set {format_size(switch.memory)} aside", f"use {format_size(tofino.MAX_MEMORY)} or less"
    most = switch.pipes * chip.cages_per_pipe * (switch.breakout or chip.channels_per_cage)
    if highest_port > most:
        return f"{name} has {most} ports, and no port {highest_port}", "use lower ports, or add a tier of switches"
    return None


class Panel:
    """Cages are taken to fill the pipes in order. On a real board, the set-up script asks the driver instead."""

    def __init__(self, topology: Topology, name: str) -> None:
        self._switch, self._chip = topology.switches[name], tofino.CHIPS[topology.switches[name].kind]
        cages_needed = max((port.number for port in topology.ports[name]), default=1) - 1
        self._breakout = self._switch.breakout or 1 << (cages_needed // self._cages).bit_length()

    @property
    def _cages(self) -> int:
        return self._switch.pipes * self._chip.cages_per_pipe

    def _place(self, number: int) -> tuple[int, int]:
        """The cage, from 0, and the channel."""
        cage, part = divmod(number - 1, self._breakout)
        return cage, part * self._chip.channels_per_cage // self._breakout

    @property
    def fastest_rate(self) -> float:
        return self._chip.channel_gbps * (self._chip.channels_per_cage // self._breakout) * 1e9

    def pipe(self, number: int) -> int:
        return self._place(number)[0] // self._chip.cages_per_pipe

    def device_port(self, number: int) -> int:
        cage, channel = self._place(number)
        within = cage % self._chip.cages_per_pipe * self._chip.channels_per_cage + channel
        return self.pipe(number) * _PORTS_PER_PIPE + self._chip.first_port + within

    def recirculation_port(self, pipe: int) -> int:
        return pipe * _PORTS_PER_PIPE + self._chip.recirculation_port

    def binding(self, port: Port) -> PortBinding:
        """A link gets the first Ethernet speed that carries its rate, or else the most that its channels do."""
        cage, channel = self._place(port.number)
        channels = self._chip.channels_per_cage // self._breakout
        most = self._chip.channel_gbps * channels
        speeds = (speed for speed in _SPEEDS if speed <= most and (speed != 40 or channels >= _CHANNELS_OF_40_GBPS))
        gbps = next((speed for speed in speeds if port.wire.rate <= speed * 1e9), most)
        return PortBinding(port.number, self.device_port(port.number), f"{cage + 1}/{channel}", gbps)


class Circuit(NamedTuple):
    """The pipes of one tree on one switch."""

    home: int
    """Holds the slots, and takes the harvest pass."""
    seals_down: int
    seals_up: int
    seals_answers: int
    """Resends and reflected ACKs, which go to one child."""
    children: int
    steered: int
    """How many of the children and the parent are in other pipes."""
    passes: int
    """How many packets the busiest recirculation port carries in a step."""

    def __str__(self) -> str:
        steering = f", to which {self.steered} of its peers are steered" if self.steered else ""
        gbps = tofino.RECIRCULATION_RATE / self.passes / 1e9
        return f"slots in pipe {self.home}{steering}; recirculation allows {gbps:.3g} Gbps"


def circuits(tree: Tree, topology: Topology) -> dict[str, Circuit]:
    """For each Tofino that aggregates in a tree."""
    names = [name for name in tree.modes if topology.switches[name].kind in tofino.CHIPS]
    children, upward = (tree.children(), {edge.child: edge for edge in tree.edges}) if names else ({}, {})
    augmented = {node.switch for node in tree.aggregators if node.mode is Mode.AUGMENTED}
    return {
        name: circuit(topology, children[name], upward.get(name), tree.payload, is_augmented=name in augmented)
        for name in names
    }


def circuit(
    topology: Topology, children: Sequence[Edge], up: Edge | None, payload: int, *, is_augmented: bool = False
) -> Circuit:
    """The slots go where most peers are. Sealing needs no registers, so it borrows the idlest ports."""
    name = children[0].parent
    panel, pipes = Panel(topology, name), range(topology.switches[name].pipes)
    neighbours = [edge.path[-2] for edge in children] + ([up.path[1]] if up else [])
    arriving = Counter(panel.pipe(topology.port(name, each).number) for each in neighbours)
    home = max(pipes, key=arriving.__getitem__)
    steered = len(neighbours) - arriving[home]
    passes = Counter({home: steered + (is_augmented or payload > 4 * tofino.LANES_PER_PASS)})
    seals = []
    for _ in range(2 if up else 1):
        seals.append(min(pipes, key=passes.__getitem__))
        passes[seals[-1]] += 1
    return Circuit(
        home, seals[0], seals[-1], min(pipes, key=passes.__getitem__), len(children), steered, max(passes.values())
    )


def recirculation_seconds(tree: Tree, topology: Topology, *, repeated: bool = False) -> float:
    """How long each byte of a step occupies the busiest recirculation port of any Tofino in a tree.

    When every child repeats a step, each is answered alone, and so takes passes of its own.
    """
    passes = (each.passes * (each.children if repeated else 1) for each in circuits(tree, topology).values())
    growth = 1 + tofino.PASS_HEADER_BYTES / wire.packet_bytes(tree.payload)
    return max(passes, default=0) * growth * 8 / tofino.RECIRCULATION_RATE
