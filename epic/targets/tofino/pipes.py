"""Which of a Tofino's pipes add for a tree, and by which looped ports its packets go round.

See docs/design/tofino.md.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from epic.ir import wire
from epic.ir.topology import Topology
from epic.support.phrases import counted
from epic.targets.interface import TreeNode
from epic.targets.tofino import chips
from epic.targets.tofino.ports import Panel

_ACK_PASS = 1 / 64
"""About what one child's ACKs add to a port, in passes a step. The window is not known when ports are chosen."""


class Loop(NamedTuple):
    """A port that hands what it sends back to its pipe's ingress."""

    pipe: int
    number: int
    """0 for the pipe's recirculation port. Its loopback ports count from 1."""


@dataclass(frozen=True)
class Adder:
    """A pipe that holds slots of the tree."""

    pipe: int
    children: int
    """Of the switch's, those that it adds itself."""
    harvest: Loop
    steering: Loop
    """Brings it the packets of its peers that arrive in other pipes."""
    answers: Loop
    """Seals what goes to one child: reflected ACKs and, at the root, resends."""
    hand_over: Loop | None
    """Takes its sum to the next pipe. The root has none."""


@dataclass(frozen=True)
class Circuit:
    """The pipes of one tree on one switch."""

    adders: tuple[Adder, ...]
    """The root first."""
    seals_down: Loop
    seals_up: Loop
    steered: int
    """How many of the children and the parent are steered."""
    hand_overs: int
    """On the longest way to the root."""
    passes: Mapping[Loop, int]
    """How many packets each port carries in a step."""
    loopback_rate: float

    @property
    def root(self) -> Adder:
        return self.adders[0]

    def adder_for(self, pipe: int) -> Adder:
        """The one that adds a child whose link is in this pipe."""
        return next((each for each in self.adders if each.pipe == pipe), self.root)

    def feeders(self, adder: Adder) -> dict[Adder, Loop]:
        """Those that hand over to this one, each with the port that it uses."""
        return {each: each.hand_over for each in self.adders if each.hand_over and each.hand_over.pipe == adder.pipe}

    def seconds_per_byte(self, acks: float = 0.0) -> float:
        """At the busiest port, if each child's ACKs take so much of a pass in each step."""
        loads: dict[Loop, float] = dict(self.passes)
        for adder in self.adders:
            loads[adder.answers] = loads.get(adder.answers, 0) + acks * adder.children
        return max(8 * load / _rate(loop, self.loopback_rate) for loop, load in loads.items())

    def __str__(self) -> str:
        root, *others = self.adders
        if others:
            sums = (
                f"pipe {each.pipe} adds {each.children} and hands over to pipe {each.hand_over.pipe}"
                for each in reversed(others)
                if each.hand_over
            )
            text = ", ".join([*sums, f"and pipe {root.pipe} adds {root.children} and is the root"])
        else:
            text = f"slots in pipe {root.pipe}"
        if self.steered:
            text += f", to which {self.steered} of its peers are steered"
        loopback = sum(loop.number > 0 for loop in self.passes)
        ports = f" with {counted(loopback, 'loopback port')}" if loopback else ""
        return f"{text}; recirculation{ports} allows {8 / self.seconds_per_byte() / 1e9:.3g} Gbps"


class _Demand(NamedTuple):
    """All that a circuit depends on."""

    children: tuple[int, ...]
    """By pipe."""
    parent_pipe: int | None
    harvests: bool
    loopback: int
    loopback_rate: float
    link_rate: float
    """Of the tree's slowest link at this switch."""


def circuit(chip: chips.Chip, topology: Topology, node: TreeNode) -> Circuit:
    demand = _demand(chip, topology, node)
    return _adding_in_each(demand) if node.aggregator.pipe_children else _steering(demand)


def pipe_children(chip: chips.Chip, topology: Topology, node: TreeNode) -> tuple[int, ...]:
    """Empty if steering is as good. An augmented edge must stay in order, so that mode always steers."""
    demand = _demand(chip, topology, node)
    best = _adding_in_each(demand)
    if node.is_augmented or len(best.adders) == 1 or _cost(_steering(demand), demand) <= _cost(best, demand):
        return ()
    return tuple(adder.children for adder in best.adders)


def pass_bytes(payload: int) -> int:
    """What a packet takes of a looped port."""
    return wire.packet_bytes(payload) + chips.PASS_HEADER_BYTES


def _demand(chip: chips.Chip, topology: Topology, node: TreeNode) -> _Demand:
    switch, panel = topology.switches[node.switch], Panel.of(chip, topology, node.switch)
    ports = [end.port(topology) for end in node.ends()]
    pipes = [panel.pipe(port.number) for port in ports]
    parent_pipe = pipes.pop() if node.up else None
    return _Demand(
        children=tuple(map(pipes.count, range(switch.pipes))),
        parent_pipe=parent_pipe,
        harvests=node.is_augmented or node.tree.payload > 4 * chips.LANES_PER_PASS,
        loopback=switch.loopback,
        loopback_rate=chip.cage_gbps * 1e9,
        link_rate=min(port.wire.rate for port in ports),
    )


def _rate(loop: Loop, loopback_rate: float) -> float:
    return loopback_rate if loop.number else chips.RECIRCULATION_RATE


def _cost(candidate: Circuit, demand: _Demand) -> tuple[float, int]:
    """The pace counts until the links set it. After that, the passes on the longest way do."""
    detour = candidate.hand_overs * (1 + demand.harvests) + bool(candidate.steered)
    return max(candidate.seconds_per_byte(), 8 / demand.link_rate), detour


@lru_cache(maxsize=1024)
def _steering(demand: _Demand) -> Circuit:
    """The slots go where most peers are."""
    peers = [count + (pipe == demand.parent_pipe) for pipe, count in enumerate(demand.children)]
    return _lay_out(demand, peers.index(max(peers)), {})


@lru_cache(maxsize=1024)
def _adding_in_each(demand: _Demand) -> Circuit:
    """The best of all trees over the pipes that have children. The parent's pipe may be the root without any."""
    occupied = [pipe for pipe, count in enumerate(demand.children) if count]
    roots = occupied if demand.parent_pipe is None else [demand.parent_pipe, *occupied]
    candidates = (_lay_out(demand, root, shape) for root in roots for shape in _shapes(root, occupied))
    return min(candidates, key=lambda each: _cost(each, demand))


def _shapes(root: int, occupied: Sequence[int]) -> Iterator[dict[int, int]]:
    """Each way to give every other pipe a next one, such that all lead to the root."""
    others = [pipe for pipe in occupied if pipe != root]
    for targets in product([root, *others], repeat=len(others)):
        shape = dict(zip(others, targets, strict=True))
        if all(_depth(pipe, shape) <= len(shape) for pipe in others):
            yield shape


def _depth(pipe: int, next_pipes: Mapping[int, int]) -> int:
    """How many hand-overs lead from a pipe to the root. In a cycle, more than there are."""
    depth = 0
    while pipe in next_pipes and depth <= len(next_pipes):
        pipe, depth = next_pipes[pipe], depth + 1
    return depth


class _Loads:
    """Gives out looped ports, each time the one that would be the least busy."""

    def __init__(self, demand: _Demand) -> None:
        self._loopback_rate = demand.loopback_rate
        pipes = range(len(demand.children))
        self._loops = [Loop(pipe, number) for number in range(demand.loopback + 1) for pipe in pipes]
        self._loads = dict.fromkeys(self._loops, 0.0)
        self.passes: Counter[Loop] = Counter()

    def take(self, passes: int, pipe: int | None = None, acks: float = 0.0) -> Loop:
        def busy(loop: Loop) -> float:
            return (self._loads[loop] + max(passes, 1)) / _rate(loop, self._loopback_rate)

        loop = min((each for each in self._loops if pipe in (None, each.pipe)), key=busy)
        self._loads[loop] += passes + acks
        if passes:
            self.passes[loop] += passes
        return loop


def _lay_out(demand: _Demand, root: int, next_pipes: Mapping[int, int]) -> Circuit:
    """Passes that need a pipe's registers choose first. Sealing needs none, so it takes the idlest ports."""
    loads, pipes = _Loads(demand), sorted([root, *next_pipes], key=lambda pipe: _depth(pipe, next_pipes))
    children = {pipe: demand.children[pipe] for pipe in next_pipes}
    children[root] = sum(demand.children) - sum(children.values())
    steered = children[root] - demand.children[root] + (demand.parent_pipe not in (None, root))

    steering = {pipe: loads.take(steered if pipe == root else 0, pipe) for pipe in pipes}
    harvests = {pipe: loads.take(int(demand.harvests), pipe) for pipe in pipes}
    hand_overs = {pipe: loads.take(1, next_pipe) for pipe, next_pipe in next_pipes.items()}
    down = loads.take(1)
    up = down if demand.parent_pipe is None else loads.take(1)
    answers = {pipe: loads.take(0, acks=_ACK_PASS * children[pipe]) for pipe in pipes}

    adders = tuple(
        Adder(pipe, children[pipe], harvests[pipe], steering[pipe], answers[pipe], hand_overs.get(pipe))
        for pipe in pipes
    )
    return Circuit(adders, down, up, steered, _depth(pipes[-1], next_pipes), loads.passes, demand.loopback_rate)
