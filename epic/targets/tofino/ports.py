"""Where a Tofino's ports are."""

from __future__ import annotations

from collections.abc import Collection

from epic.ir.entries import PortBinding
from epic.ir.fabric import Switch
from epic.ir.topology import Port, Topology
from epic.ir.units import format_size
from epic.targets.interface import Misfit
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


def loopback_misfit(chip: chips.Chip, switch: Switch, linked: Collection[int]) -> Misfit | None:
    name, panel = f"{chip.title} '{switch.name}'", Panel(chip, switch, linked)
    if not 0 <= switch.loopback <= chip.cages_per_pipe:
        return Misfit(
            f"{name} cannot have {switch.loopback} loopback ports in a pipe of {chip.cages_per_pipe} cages", "use fewer"
        )
    for pipe in range(switch.pipes):
        if (spare := len(panel.spare_ports(pipe))) < switch.loopback:
            ports = panel.ports(pipe)
            return Misfit(
                f"{name} has `loopback = {switch.loopback}`, but links leave {spare} of the cages in pipe {pipe} spare",
                f"use fewer, or move links off ports {ports[0]} to {ports[-1]} with `left_port` or `right_port`",
            )
    return None


class Panel:
    """Cages are taken to fill the pipes in order. On a real board, the set-up script asks the driver instead."""

    def __init__(self, chip: chips.Chip, switch: Switch, linked: Collection[int]) -> None:
        self._switch, self._chip, self._linked = switch, chip, linked
        cages_needed = max(linked, default=1) - 1
        self._breakout = switch.breakout or 1 << (cages_needed // self._cages).bit_length()

    @classmethod
    def of(cls, chip: chips.Chip, topology: Topology, name: str) -> Panel:
        return cls(chip, topology.switches[name], [port.number for port in topology.ports[name]])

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

    def ports(self, pipe: int) -> range:
        count = self._chip.cages_per_pipe * self._breakout
        return range(pipe * count + 1, (pipe + 1) * count + 1)

    def spare_ports(self, pipe: int) -> list[int]:
        """The first port of each cage that no link uses."""
        used = {self._place(number)[0] for number in self._linked}
        return [number for number in self.ports(pipe)[:: self._breakout] if self._place(number)[0] not in used]

    def loopback_ports(self, pipe: int) -> list[PortBinding]:
        """Each takes a whole cage. They are the last spare ones, so that new links seldom move them."""
        numbers = self.spare_ports(pipe)[::-1][: self._switch.loopback]
        return [
            PortBinding(number, self.device_port(number), f"{self._place(number)[0] + 1}/0", self._chip.cage_gbps)
            for number in numbers
        ]

    def binding(self, port: Port) -> PortBinding:
        """A link gets the first Ethernet speed that carries its rate, or else the most that its channels do."""
        cage, channel = self._place(port.number)
        channels = self._chip.channels_per_cage // self._breakout
        most = self._chip.channel_gbps * channels
        speeds = (speed for speed in _SPEEDS if speed <= most and (speed != 40 or channels >= _CHANNELS_OF_40_GBPS))
        gbps = next((speed for speed in speeds if port.wire.rate <= speed * 1e9), most)
        return PortBinding(port.number, self.device_port(port.number), f"{cage + 1}/{channel}", gbps)
