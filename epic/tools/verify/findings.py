"""What a check found."""

from __future__ import annotations

from dataclasses import dataclass

from epic.ir.types import Word
from epic.labs.sim.trace import Step


class Flaw(Word):
    """In the order of `flaw_kind` in native/node.h."""

    NONE = "none"
    EARLY_ACK = "early acknowledgement"
    EARLY_RETIREMENT = "early retirement"
    LOST_SLOT = "lost slot"
    WRONG_RESULT = "wrong result"
    FAILED_CALL = "failed call"
    STRAY_FRAME = "stray frame"
    STATEFUL_ROUTING = "stateful routing"
    CANNOT_FINISH = "cannot finish"
    TOO_MANY_STATES = "too many states"
    TOO_MANY_FRAMES = "too many frames in flight"
    OUT_OF_MEMORY = "out of memory"

    @property
    def breaks_rule(self) -> bool:
        """Without having done harm yet."""
        return self in (Flaw.EARLY_ACK, Flaw.EARLY_RETIREMENT, Flaw.LOST_SLOT)

    @property
    def is_limit(self) -> bool:
        return self.code >= Flaw.TOO_MANY_STATES.code


@dataclass(frozen=True)
class Event:
    """A step of a counterexample, and what came of it. Nodes have the names that the plan gives them."""

    step: Step
    node: str
    peer: str
    """The frame's sender, or the other end of the connection that times out."""
    sent: tuple[tuple[str, bytes], ...]
    """Each frame with its receiver."""
    called: str
    returned: str
    flaw: str
    """A sentence, if something went wrong here."""


@dataclass(frozen=True)
class Finding:
    flaw: Flaw
    states: int
    moves: int
    node_states: int
    """The different contents of all nodes' memories."""
    cpu_seconds: float
    events: tuple[Event, ...] = ()
    harm: Flaw = Flaw.NONE
    """What the events end in. They go on past a broken rule if a way from there to real harm was found."""

    @property
    def verdict(self) -> str:
        return "ok" if self.flaw is Flaw.NONE else "incomplete" if self.flaw.is_limit else "counterexample"
