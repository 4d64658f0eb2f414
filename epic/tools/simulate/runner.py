"""A job as the engine sees it: iterations of computing, then phases of exchanges that run side by side."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from epic.control.manager.policies import Claim
from epic.tools.simulate.fairness import Flow, Transfer

COMPUTING, COASTING, WAITING = -1, -2, -3
"""A runner's state, when it is not in the phase of that number."""


@dataclass(eq=False, slots=True)
class Exchange:
    """A collective, or a pair of pipeline neighbours."""

    transfer: Transfer
    payload: float = 0.0
    """What could be offloaded."""
    is_offloaded: bool = False
    turn: Turn | None = None


class Turn(NamedTuple):
    """What takes the place of an exchange's ring, each time that the policy admits it."""

    claim: Claim
    transfer: Transfer


class Alone(NamedTuple):
    """An iteration that nothing disturbs."""

    ends: list[list[float]]
    """Of each phase's exchanges, from the start of that phase."""
    starts: list[float]
    """Of each phase, and last of the next iteration."""
    offloaded: float

    @property
    def period(self) -> float:
        return self.starts[-1]


@dataclass(eq=False, slots=True)
class Runner:
    compute: float
    phases: list[list[Exchange]]
    left: float
    """Iterations, counting those of the present batch."""
    stride: float
    """The most iterations that may be simulated as one, as far as its own length goes."""
    demands: dict[int, float] = field(default_factory=dict)
    """The most that it ever asks of each link and memory."""
    alone: Alone = field(default_factory=lambda: Alone([], [], 0.0))
    has_rivals: bool = False
    allowed: float = 1.0
    """The stride that its rivals permit."""
    batch: float = 0.0
    """How many iterations are under way as one, with all their times and sizes multiplied."""
    state: int = WAITING
    since: float = 0.0
    """When it began to compute or coast."""
    flows: dict[Flow, Exchange] = field(default_factory=dict)
    payload: float = 0.0
    offloaded: float = 0.0
    """Bytes of the exchanges seen to finish; only the ratio counts."""


def transfers_of(phase: list[Exchange]) -> list[Transfer]:
    return [each.transfer for each in phase] + [each.turn.transfer for each in phase if each.turn]
