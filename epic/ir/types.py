"""The closed vocabularies of the language. The C runtime numbers its enums in the same order."""

from __future__ import annotations

from enum import Enum


class Word(str, Enum):
    """An enum whose members are written and printed as their value."""

    def __str__(self) -> str:
        return str(self.value)

    @property
    def code(self) -> int:
        return list(type(self)).index(self)


class DType(Word):
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @property
    def is_float(self) -> bool:
        return "float" in self.value

    @property
    def bits(self) -> int:
        return int("".join(filter(str.isdigit, self.value)))

    @property
    def size(self) -> int:
        return self.bits // 8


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


class Kind(Word):
    ALLREDUCE = "allreduce"
    REDUCE = "reduce"
    BROADCAST = "broadcast"
    REDUCE_SCATTER = "reduce_scatter"
    ALLGATHER = "allgather"
    BARRIER = "barrier"

    @property
    def reduces(self) -> bool:
        return self in (Kind.ALLREDUCE, Kind.REDUCE, Kind.REDUCE_SCATTER)

    @property
    def root_word(self) -> str | None:
        """The keyword that introduces the root, for the kinds that have one."""
        return {Kind.REDUCE: "to", Kind.BROADCAST: "from"}.get(self)

    def output_length(self, length: int, ranks: int) -> int:
        return {Kind.REDUCE_SCATTER: length // ranks, Kind.ALLGATHER: length * ranks}.get(self, length)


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
