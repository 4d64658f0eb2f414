"""What a switch can do, and what each collective asks of one."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from epic.ir import wire
from epic.ir.plan import Choice
from epic.ir.program import Collective
from epic.ir.types import DType, Mode, Operator

LEAST_PRECISION = 2.0**-10
"""In 32-bit lanes, no rank's term errs by more than this fraction of its sum's largest term."""


class Operation(Enum):
    """On lanes. Hosts turn every operator into one of these."""

    ADD = "add integers"
    MAX = "compare"
    BITWISE = "apply bitwise operators"
    MULTIPLY = "multiply"
    FLOAT = "compute in floating point"


@dataclass(frozen=True)
class Capabilities:
    modes: tuple[Mode, ...] = ()
    operations: frozenset[Operation] = frozenset()
    lane_bits: tuple[int, ...] = (8, 16, 32, 64)
    largest_payload: int = wire.MAX_PAYLOAD
    most_children: int = (1 << 12) - 1
    exchanges: bool = False
    """Whether one step can give one child a sum, and the others a copy."""

    def children_in(self, mode: Mode) -> int:
        return min(self.most_children, wire.PARENT_NUMBER) if mode is Mode.AUGMENTED else self.most_children


def can_nest(child: Mode, parent: Mode) -> bool:
    """A translated switch acknowledges nothing, so it needs a parent that expects nothing. Below a translated
    parent an ACK waits for the slowest rank, which an engine sits out but an augmented switch, whose timer does
    not back off, would not."""
    return child is Mode.TERMINATED or (child is Mode.TRANSLATED) == (parent is Mode.TRANSLATED)


def native_operation(spec: Collective) -> Operation:
    """What a collective needs, unless it is a float sum in fixed point."""
    if not spec.kind.reduces:
        return Operation.ADD
    if spec.operator in (Operator.MIN, Operator.MAX):
        return Operation.MAX
    if spec.operator.is_bitwise:
        return Operation.BITWISE
    if spec.dtype.is_float:
        return Operation.FLOAT
    return Operation.MULTIPLY if spec.operator is Operator.PROD else Operation.ADD


def native_lane_bits(spec: Collective) -> int:
    """What an element takes on the wire, unless it is in fixed point."""
    return max(32, spec.dtype.bits) if native_operation(spec) is Operation.FLOAT else spec.dtype.bits


def element_bits(spec: Collective, length: int, choice: Choice) -> int:
    """What an element of ordinary data takes on the wire. A short sum in fixed point takes a 32-bit lane a digit."""
    if choice.scales_each_element(spec, length):
        return 64 if spec.dtype is DType.FLOAT32 else 32
    return choice.lane_bits or (spec.dtype.bits if choice.as_ring else native_lane_bits(spec))


def short_sum_bound(dtype: DType, ranks: int) -> float:
    """The error of a short sum in fixed point before its one rounding, as a fraction of its largest term."""
    digits = 2 if dtype is DType.FLOAT32 else 1
    return ranks * 2.0 ** -min(digits * (31 - ranks.bit_length()), 51)
