"""The closed vocabularies of the language, with the one table of types and the one of collectives.

The C runtime's enums and tables are made from these. A member's place is its code on the wire and in stored records,
so a new one goes last.
"""

from enum import Enum, auto
from typing import Any


class Word(str, Enum):
    """An enum whose members are written and printed as their value. The rest of a member's row goes to `__init__`."""

    def __new__(cls, word: str, *row: object) -> Any:
        member = str.__new__(cls, word)
        member._value_ = word
        return member

    def __str__(self) -> str:
        return str(self.value)

    @property
    def code(self) -> int:
        return list(type(self)).index(self)


class Family(Enum):
    SIGNED = auto()
    UNSIGNED = auto()
    FLOAT = auto()
    FINITE_FLOAT = auto()
    """Has no infinity. Only a magnitude of all ones is a NaN."""


class DType(Word):
    """Each row has the name, the family, the bits, those of a float's fraction, and PyTorch's name if it differs."""

    INT8 = "int8", Family.SIGNED, 8
    INT16 = "int16", Family.SIGNED, 16
    INT32 = "int32", Family.SIGNED, 32
    INT64 = "int64", Family.SIGNED, 64
    UINT8 = "uint8", Family.UNSIGNED, 8
    UINT16 = "uint16", Family.UNSIGNED, 16
    UINT32 = "uint32", Family.UNSIGNED, 32
    UINT64 = "uint64", Family.UNSIGNED, 64
    FLOAT16 = "float16", Family.FLOAT, 16, 10
    BFLOAT16 = "bfloat16", Family.FLOAT, 16, 7
    FLOAT32 = "float32", Family.FLOAT, 32, 23
    FLOAT64 = "float64", Family.FLOAT, 64, 52
    FLOAT8_E4M3 = "float8_e4m3", Family.FINITE_FLOAT, 8, 3, "float8_e4m3fn"
    FLOAT8_E5M2 = "float8_e5m2", Family.FLOAT, 8, 2

    def __init__(
        self, word: str, family: Family = Family.UNSIGNED, bits: int = 8, fraction_bits: int = 0, torch_name: str = ""
    ) -> None:
        self.family, self.bits, self.fraction_bits, self.torch_name = family, bits, fraction_bits, torch_name or word
        self.size = bits // 8
        self.is_float = family in (Family.FLOAT, Family.FINITE_FLOAT)
        self.is_narrow_float = self.is_float and bits < 32
        """Its sums and products are carried in wider numbers."""

    @property
    def largest_magnitude(self) -> int:
        """The bits of a float's largest value that is not a NaN, and 0 for an integer."""
        all_ones = (1 << self.bits - 1) - 1
        if self.family is Family.FINITE_FLOAT:
            return all_ones - 1
        return all_ones >> self.fraction_bits << self.fraction_bits if self.is_float else 0


class Operator(Word):
    SUM = "sum"
    AVG = "avg"
    MIN = "min"
    MAX = "max"
    PROD = "prod"
    AND = "and"
    OR = "or"
    XOR = "xor"

    @property
    def is_bitwise(self) -> bool:
        return self in (Operator.AND, Operator.OR, Operator.XOR)

    @property
    def adds(self) -> bool:
        return self in (Operator.SUM, Operator.AVG)


class Share(Enum):
    """Who has how much of a collective's data, before it or after it."""

    WHOLE = auto()
    PART = auto()
    """Rank r has the r-th of equal parts."""
    ROOT = auto()
    """The root has the whole, and the others nothing."""
    NOTHING = auto()
    PARTS = auto()
    """Each rank has a part for each rank, or from each."""


class Kind(Word):
    """Each row has the name, what ranks give, what they get, and whether an operator combines what they give."""

    ALLREDUCE = "allreduce", Share.WHOLE, Share.WHOLE, True
    REDUCE = "reduce", Share.WHOLE, Share.ROOT, True
    BROADCAST = "broadcast", Share.ROOT, Share.WHOLE, False
    REDUCE_SCATTER = "reduce_scatter", Share.WHOLE, Share.PART, True
    ALLGATHER = "allgather", Share.PART, Share.WHOLE, False
    BARRIER = "barrier", Share.NOTHING, Share.NOTHING, False
    ALLTOALL = "alltoall", Share.PARTS, Share.PARTS, False

    def __init__(
        self, word: str, gives: Share = Share.NOTHING, gets: Share = Share.NOTHING, reduces: bool = False
    ) -> None:
        self.gives, self.gets, self.reduces = gives, gets, reduces
        self.has_data = gives is not Share.NOTHING
        self.gathers, self.scatters = gives is Share.PART, gets is Share.PART
        self.starts_at_root, self.ends_at_root = gives is Share.ROOT, gets is Share.ROOT
        self.transposes = gives is Share.PARTS
        self.splits_input = self.scatters or self.transposes
        self.can_be_hybrid = gives is gets and gives in (Share.WHOLE, Share.NOTHING)

    @property
    def root_word(self) -> str | None:
        """The keyword that introduces the root, for the kinds that have one."""
        if self.ends_at_root:
            return "to"
        return "from" if self.starts_at_root else None

    def output_length(self, length: int, ranks: int) -> int:
        whole = length * ranks if self.gathers else length
        return whole // ranks if self.scatters else whole

    def input_length(self, part: int, ranks: int) -> int:
        """When each rank's part of the whole has this length."""
        return part if self.gathers else part * ranks


class Algorithm(Word):
    TREE = "tree"
    RING = "ring"
    DOUBLING = "doubling"
    HYBRID_RING = "hybrid_ring"
    HYBRID_DOUBLING = "hybrid_doubling"
    # Only in a call, never in a plan: what the group's rules say, with or without the switches.
    AUTO = "auto"
    AUTO_ON_HOSTS = "auto_on_hosts"

    @property
    def is_hybrid(self) -> bool:
        return self in (Algorithm.HYBRID_RING, Algorithm.HYBRID_DOUBLING)

    @property
    def uses_switches(self) -> bool:
        return self is Algorithm.TREE or self.is_hybrid


class Mode(Word):
    AUTO = "auto"
    TRANSLATED = "translated"
    AUGMENTED = "augmented"
    TERMINATED = "terminated"
    HOST = "host"


class Congestion(Word):
    NONE = "none"
    DCQCN = "dcqcn"


class Multipath(Word):
    PINNED = "pinned"
    CELLS = "cells"


class CallTolerance(Word):
    """Which of a group's rules a call asks for."""

    TOLERANCE_INHERITED = "inherited"
    TOLERANCE_DEFAULT = "default"
    TOLERANCE_RING = "ring"
