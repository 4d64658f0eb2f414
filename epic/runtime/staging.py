"""A user's call as one that the runtime can make: checked, and on contiguous memory."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from epic.ir.host import Call
from epic.ir.types import Algorithm, CallTolerance, DType, Kind, Operator
from epic.runtime.arguments import call_tolerance, whole_number
from epic.runtime.arrays import Array, address_of
from epic.runtime.buffers import View, view_of
from epic.support.errors import InputError, suggest

_ON_BOOLEANS = {Operator.SUM: Operator.OR, Operator.PROD: Operator.AND, Operator.AVG: None}
_interned_call = lru_cache(maxsize=1024)(Call)


class Staged(NamedTuple):
    call: Call
    input: Array
    output: Array
    target: Array | None
    """The user's buffer, if the call has a result for it."""

    def write_back(self) -> None:
        if self.target is not None and self.output is not self.target:
            self.target[...] = self.output


def stage(rank: int, ranks: int, kind: Kind, data: Any, out: Any, op: str, root: int, tolerance: str | None) -> Staged:
    root = root if type(root) is int else whole_number(root, "the root")
    gets_result = not kind.ends_at_root or rank == root
    is_untouched = kind.starts_at_root and rank == root and out is data
    is_written = gets_result and not is_untouched
    source = view_of(data, writable=is_written and out is data)
    target = source if out is data else view_of(out, writable=is_written)
    call = _describe(ranks, kind, source, target, op, root, call_tolerance(tolerance))
    input = source.staged()
    output = input if out is data or is_untouched else target.staged()
    if is_untouched and not output.flags.writeable:
        output = output.copy()
    elif kind.transposes or (output is not input and not _is_in_place(rank, kind, input, output)):
        input = _apart_from(output, input)
    return Staged(call, input, output, target.array if is_written else None)


def stage_uneven(data: Any, out: Any, sent: tuple[int, ...], received: tuple[int, ...]) -> Staged:
    """An alltoall, with so many elements for each rank and from each."""
    source, target = view_of(data, writable=False), view_of(out, writable=True)
    if source.array.size != sum(sent):
        raise InputError(f"the input has {source.array.size} elements, but send_counts add up to {sum(sent)}")
    _require_output(source, target, Kind.ALLTOALL, sum(received))
    if source.dtype is None:
        sent, received = (tuple(count * source.array.itemsize for count in each) for each in (sent, received))
    call = Call(Kind.ALLTOALL, source.dtype or DType.UINT8, Operator.SUM, 0, Algorithm.AUTO, 0, 0)
    output = target.staged()
    input = _apart_from(output, source.staged())
    return Staged(replace(call, input_counts=sent, output_counts=received), input, output, target.array)


def _apart_from(output: Array, input: Array) -> Array:
    return input.copy() if np.may_share_memory(input, output) else input


def _is_in_place(rank: int, kind: Kind, input: Array, output: Array) -> bool:
    part, whole = (input, output) if kind.gathers else (output, input)
    offset = rank * part.nbytes if kind.scatters or kind.gathers else 0
    return address_of(part) == address_of(whole) + offset


def _require_output(source: View, target: View, kind: Kind, length: int) -> None:
    if (target.type_name, target.array.size) != (source.type_name, length):
        found = f"{target.type_name}[{target.array.size}]"
        raise InputError(f"the output is {found}, but {kind} gives {source.type_name}[{length}]")


def _describe(ranks: int, kind: Kind, source: View, target: View, op: str, root: int, tolerance: CallTolerance) -> Call:
    length, dtype = source.array.size, source.dtype
    if kind.splits_input and length % ranks:
        raise InputError(f"{length} elements cannot be split among {ranks} ranks")
    _require_output(source, target, kind, kind.output_length(length, ranks))
    if not 0 <= root < ranks:
        raise InputError(f"there is no rank {root} to be the root: the group has {ranks}")
    try:
        operator: Operator | None = Operator(op)
    except ValueError:
        raise InputError(f"unknown operator {op!r}: {suggest(str(op), map(str, Operator))}") from None
    if dtype is None and not kind.reduces:
        dtype, length = DType.UINT8, source.array.nbytes
    elif source.type_name == "bool":
        dtype, operator = DType.UINT8, _ON_BOOLEANS.get(Operator(op), operator)
    if dtype is None or operator is None:
        raise InputError(f"{op} is not defined on {source.type_name}")
    return _interned_call(kind, dtype, operator, root, Algorithm.AUTO, 0, length, tolerance)
