"""What a membership needs of the library that carries its calls, which may be in another process."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from epic.control.messages import Calls
from epic.ir.host import GroupConfig
from epic.ir.types import DType, Kind


def tallied(kind: int, dtype: int, count: int, size: int, why: str) -> Calls:
    """From the fields of an `epic_tally`."""
    return Calls(str(list(Kind)[kind]), str(list(DType)[dtype]), "hosts" if why else "switches", count, size, why)


class Nics(Protocol):
    def reserve(self, address: str, ranks: int, paths: int) -> dict[int, int]:
        """Makes queue pairs, and returns their numbers by index. The group that is opened with those takes them."""

    def release(self, address: str, pairs: dict[int, int]) -> None:
        """Unless a group has taken them."""


class Standing(NamedTuple):
    """As in libepic/comm/managed.h."""

    generation: int = 0
    failed: int = 0
    retransmissions: int = 0


class Carrier(Protocol):
    """A communicator. Its parts are the stripes that its rank drives, or else itself."""

    def standing(self, part: int) -> Standing: ...
    def calls(self) -> tuple[Calls, ...]: ...
    def offer(self, part: int, config: GroupConfig, takes_turns: bool) -> None:
        """Opens the part's next generation, to which its ranks then change at a call's boundary."""
