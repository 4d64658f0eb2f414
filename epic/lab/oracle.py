"""Judges a collective's outputs with NumPy alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from epic.ir.plan import Plan
from epic.ir.types import Kind, Operator
from epic.lab.floats import from_real, to_real
from epic.lab.workload import Job
from epic.runtime.arrays import Array

_UFUNCS: dict[Operator, Any] = {
    Operator.SUM: np.add,
    Operator.AVG: np.add,
    Operator.MIN: np.minimum,
    Operator.MAX: np.maximum,
    Operator.PROD: np.multiply,
    Operator.AND: np.bitwise_and,
    Operator.OR: np.bitwise_or,
    Operator.XOR: np.bitwise_xor,
}
_ELEMENTS_AT_ONCE = 1 << 22


def count_wrong(plan: Plan, job: Job, outputs: Array) -> int:
    """The output elements, over all ranks, that are wrong or that differ between ranks that must agree."""
    spec, inputs = job.spec, job.inputs
    if not inputs.size:
        return 0
    if not spec.kind.reduces:
        return _differing(outputs, inputs[spec.root] if spec.kind is Kind.BROADCAST else inputs.reshape(-1))
    if spec.kind is Kind.REDUCE_SCATTER:
        parts = np.split(inputs, len(inputs), axis=1)
        return sum(_wrong_in_row(plan, job, part, row) for part, row in zip(parts, outputs, strict=True))
    if spec.kind is Kind.REDUCE:
        return _wrong_in_row(plan, job, inputs, outputs[spec.root])
    unequal = [row for row in outputs if _differing(row, outputs[0])]
    alike = len(outputs) - len(unequal)
    return alike * _wrong_in_row(plan, job, inputs, outputs[0]) + sum(_differing(row, outputs[0]) for row in unequal)


def _differing(found: Array, expected: Array) -> int:
    bits = f"u{found.itemsize}"
    return int(np.count_nonzero(found.view(bits) != expected.view(bits)))


def _wrong_in_row(plan: Plan, job: Job, inputs: Array, found: Array) -> int:
    spec = job.spec
    if not spec.dtype.is_float:
        total = _UFUNCS[spec.operator].reduce(inputs, axis=0, dtype=inputs.dtype)
        if spec.operator is Operator.AVG:
            wide = np.int64 if inputs.dtype.kind == "i" else np.uint64
            total = (total.astype(wide) // wide(len(inputs))).astype(inputs.dtype)
        return _differing(found, total)
    block = _block_length(plan, job)
    stride = max(1, _ELEMENTS_AT_ONCE // len(inputs) // block) * block
    chunks = (slice(start, start + stride) for start in range(0, len(found), stride))
    return sum(_wrong_floats(job, block, inputs[:, chunk], found[chunk]) for chunk in chunks)


def _block_length(plan: Plan, job: Job) -> int:
    """How many elements share an exponent."""
    if not job.collective.lane_bits:
        return 1
    return plan.group(job.spec.group).trees[0].payload * 8 // job.collective.lane_bits


def _wrong_floats(job: Job, block: int, inputs: Array, found: Array) -> int:
    spec = job.spec
    values, result = to_real(inputs, spec.dtype), to_real(found, spec.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        exact, slack = _UFUNCS[spec.operator].reduce(values, axis=0), _slack(job, block, values)
        divisor = len(values) if spec.operator is Operator.AVG else 1
        # Rounding keeps order, so rounding both ends of the allowed range grants the last half ulp, and overflow.
        low, high = (to_real(from_real((exact + each) / divisor, spec.dtype), spec.dtype) for each in (-slack, slack))
        right = np.where(np.isnan(exact), np.isnan(result), (low <= result) & (result <= high))
    return int(np.count_nonzero(~right))


def _slack(job: Job, block: int, values: Array) -> Array:
    """How far each element may be from the exact result, before the final rounding."""
    if not job.spec.operator.adds:
        return np.zeros(values.shape[1])
    largest = np.where(np.isfinite(values), np.abs(values), 0).max(axis=0)
    in_block = np.maximum.reduceat(largest, np.arange(0, len(largest), block))
    slack: Array = job.collective.error_bound * np.repeat(in_block, block)[: len(largest)]
    return slack
