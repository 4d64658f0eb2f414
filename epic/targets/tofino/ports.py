"""Where a Tofino's ports are, and which pipes a tree's packets go round."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from epic.ir.entries import PortBinding
from epic.ir.fabric import Switch
from epic.ir.topology import Port, Topology
from epic.ir.units import format_size
from epic.targets.interface import Misfit, TreeNode
from epic.targets.tofino import chips

_PORTS_PER_PIPE = 128
_SPEEDS = (10, 25, 40, 50, 100, 200, 400)
_CHANNELS_OF_40_GBPS = 4


def misfit(chip: chips.Chip, switch: Switch, highest_port: int) -> Misfit | None:
    """Why no Tofino can be this switch, and what would help."""
    name = f"{chip.title} '{switch.name}'"
    if switch.pipes not in chips.PIPE_COUNTS:
        return Misfit(f"{name} cannot have {switch.pipes} pipes", "give it 1, 2 or 4")
    if switch.breakout.bit_count() > 1 or switch.breakout > chip.channels_per_cage:
        return Misfit(
            f"{name} cannot split a cage in {switch.breakout}", f"use a power of two up to {chip.channels_per_cage}"
        )
    if switch.memory > chips.MAX_MEMORY:
        return Misfit(
            f"{name} cannot set {format_size(switch.memory)} aside", f"use {format_size(chips.MAX_MEMORY)} or less"
        )
    most = switch.pipes * chip.cages_per_pipe * (switch.breakout or chip.channels_per_cage)
    if highest_port > most:
        return Misfit(
            f"{name} has {most} ports, and no port {highest_port}", "use lower ports, or add a tier of switches"
        )
    return None


class Panel:
    """Cages are taken to fill the pipes in order. On a real board, the set-up script asks the driver instead."""

    def __init__(self, chip: chips.Chip, topology: Topology, name: str) -> None:
        self._switch, self._chip = topology.switches[name], chip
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
    steered: int
    """How many of the children and the parent are in other pipes."""
    passes: int
    """How many packets the busiest recirculation port carries in a step."""

    def __str__(self) -> str:
        steering = f", to which {self.steered} of its peers are steered" if self.steered else ""
        gbps = chips.RECIRCULATION_RATE / self.passes / 1e9
        return f"slots in pipe {self.home}{steering}; recirculation allows {gbps:.3g} Gbps"


def circuit(chip: chips.Chip, topology: Topology, node: TreeNode) -> Circuit:
    """The slots go where most peers are. Sealing needs no registers, so it borrows the idlest ports."""
    name, up = node.switch, node.up
    panel, pipes = Panel(chip, topology, name), range(topology.switches[name].pipes)
    neighbours = [end.path[1] for end in node.ends()]
    arriving = Counter(panel.pipe(topology.port(name, each).number) for each in neighbours)
    home = max(pipes, key=arriving.__getitem__)
    steered = len(neighbours) - arriving[home]
    passes = Counter({home: steered + (node.is_augmented or node.tree.payload > 4 * chips.LANES_PER_PASS)})
    seals = []
    for _ in range(2 if up else 1):
        seals.append(min(pipes, key=passes.__getitem__))
        passes[seals[-1]] += 1
    return Circuit(home, seals[0], seals[-1], min(pipes, key=passes.__getitem__), steered, max(passes.values()))
