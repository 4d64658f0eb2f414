"""What a spec asks for, with every name resolved and nothing decided."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

from epic.ir import units, wire
from epic.ir.fabric import Fabric
from epic.ir.types import Congestion, DType, Kind, Multipath, Operator
from epic.support.errors import Span

MAX_GROUPS = 1000
MAX_LENGTH = 1 << 40
NOMINAL_LENGTH = 100_003  # A prime, so that it fills no packet evenly.
RING: Final = "ring"
Tolerance = float | Literal["ring"] | None
"""None if none is named."""


def parse_tolerance(text: str) -> Tolerance:
    if text.lower() == RING:
        return RING
    if text[:1].isalpha():
        raise ValueError(f"'{text}' is neither 'ring' nor a fraction, such as 0.01, 1e-6 or 1%")
    return units.parse_fraction(text)


class Axis(NamedTuple):
    name: str
    size: int


@dataclass(frozen=True)
class Group:
    name: str
    hosts: tuple[str, ...]
    """In rank order."""
    payload: int | None = None
    window: int | None = None
    first_psn: int = 0
    dscp: int = 0
    congestion: Congestion = Congestion.DCQCN
    multipath: Multipath = Multipath.PINNED
    paths: int = wire.MAX_PATHS
    """For flowcells."""
    ranks_per_host: int = 1
    mesh: tuple[Axis, ...] = ()
    link_share: float = 1.0
    reducer: str = ""
    """These two are for a stripe's group: how much of its NICs' rate it has, and the only place for its tree."""

    @property
    def ranks(self) -> int:
        return len(self.hosts) * self.ranks_per_host

    @property
    def rank_hosts(self) -> tuple[str, ...]:
        return tuple(host for host in self.hosts for _ in range(self.ranks_per_host))


@dataclass(frozen=True)
class Collective:
    name: str
    kind: Kind
    group: str
    """Such as `job`, or `job.dp` for an axis of its mesh."""
    dtype: DType = DType.UINT8
    operator: Operator = Operator.SUM
    length: int | None = 0
    """Elements in each rank's input; None for any."""
    root: int = 0
    tolerance: Tolerance = None
    overlaps: str = ""
    """The collective that runs at the same time. Both name each other."""
    typical_length: int = 0
    """Of a stripe's part whose length is open: its share of the whole collective's nominal length."""

    def nominal_length(self, ranks: int) -> int:
        """The length to plan for: its own, or if that is open, about 100,000 elements in all."""
        if self.length is not None:
            return self.length
        if self.typical_length:
            return self.typical_length
        part = -(-NOMINAL_LENGTH // ranks)
        return self.kind.input_length(part, ranks) if self.kind.splits_input or self.kind.gathers else NOMINAL_LENGTH

    @property
    def can_gain_from_ring(self) -> bool:
        """Whether `tolerance = ring` changes how it travels."""
        return self.adds_floats and self.dtype.is_narrow_float

    @property
    def rounds_floats(self) -> bool:
        return self.kind.reduces and self.dtype.is_float and (self.operator.adds or self.operator is Operator.PROD)

    @property
    def adds_floats(self) -> bool:
        return self.kind.reduces and self.dtype.is_float and self.operator.adds


@dataclass(frozen=True)
class Program:
    fabric: Fabric
    groups: tuple[Group, ...]
    collectives: tuple[Collective, ...]
    group_spans: dict[str, Span]
    collective_spans: dict[str, Span]
