"""Judges a collective's outputs with NumPy alone."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from epic.ir import wire
from epic.ir.capabilities import LEAST_PRECISION, short_sum_bound
from epic.ir.plan import Plan
from epic.ir.types import DType, Operator
from epic.labs.workload.floats import Limits, from_real, limits_of, to_real
from epic.labs.workload.jobs import Job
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
    if len(job.subgroups) > 1:
        rows = (list(subgroup.rows) for subgroup in job.subgroups)
        return sum(count_wrong(plan, replace(job, inputs=inputs[each], subgroups=()), outputs[each]) for each in rows)
    if spec.kind.transposes:
        return _differing(outputs, _transposed(inputs))
    if not spec.kind.reduces:
        return _differing(outputs, inputs[spec.root] if spec.kind.starts_at_root else inputs.reshape(-1))
    if spec.kind.scatters:
        parts = np.split(inputs, len(inputs), axis=1)
        return sum(_wrong_in_row(plan, job, part, row) for part, row in zip(parts, outputs, strict=True))
    if spec.kind.ends_at_root:
        return _wrong_in_row(plan, job, inputs, outputs[spec.root])
    unequal = [row for row in outputs if _differing(row, outputs[0])]
    alike = len(outputs) - len(unequal)
    return alike * _wrong_in_row(plan, job, inputs, outputs[0]) + sum(_differing(row, outputs[0]) for row in unequal)


def count_wrong_on_rank(plan: Plan, job: Job, rank: int, output: Array) -> int:
    """The same for one rank's output, when the others are not known."""
    spec, inputs = job.spec, job.inputs
    if not inputs.size or (spec.kind.ends_at_root and rank != spec.root):
        return 0
    if spec.kind.transposes:
        return _differing(output, _transposed(inputs)[rank])
    if not spec.kind.reduces:
        return count_wrong(plan, job, output)
    part = np.split(inputs, len(inputs), axis=1)[rank] if spec.kind.scatters else inputs
    return _wrong_in_row(plan, job, part, output)


def _transposed(inputs: Array) -> Array:
    return inputs.reshape(len(inputs), len(inputs), -1).swapaxes(0, 1).reshape(inputs.shape)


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
    """How many elements share an exponent. Of a composite, at most."""
    if job.composite:
        return wire.MAX_PAYLOAD // 2 if job.choice.lane_bits and not job.scales_each_element else 1
    trees = plan.group(job.spec.group).trees if job.choice.lane_bits and not job.scales_each_element else ()
    lengths = []
    for tree in trees:
        block, run = 8 * tree.payload // job.choice.lane_bits, job.choice.run_length(tree.payload)
        # Where runs do not fill a block, or the half that an exchange has, they start afresh in each.
        lengths.append(block if (block // 2 if job.gather else block) % run else run)
    return math.lcm(*lengths)


def _wrong_floats(job: Job, block: int, inputs: Array, found: Array) -> int:
    spec = job.spec
    values, result = to_real(inputs, spec.dtype), to_real(found, spec.dtype)
    with np.errstate(all="ignore"):
        exact, slack = _UFUNCS[spec.operator].reduce(values, axis=0), _slack(job, block, values)
        divisor = len(values) if spec.operator is Operator.AVG else 1
        # Rounding keeps order, so rounding both ends of the allowed range grants the last half ulp, and overflow.
        low, high = (to_real(from_real((exact + each) / divisor, spec.dtype), spec.dtype) for each in (-slack, slack))
        # In a format without infinities, an end that overflowed is a NaN, and bounds nothing on its side.
        is_within = ~(result < low) & ~(result > high) & ~(np.isnan(low) & np.isnan(high))
        right = np.where(np.isnan(result), np.isnan(low) | np.isnan(high), is_within)
        right |= _may_overflow(job, values) & ~np.isfinite(result)
        right |= _may_vanish(job, values) & np.isinf(exact) & np.isnan(result)  # Zero times infinity.
        return int(np.count_nonzero(~right))


def _accumulator(job: Job) -> Limits | None:
    """The format in which partial results are rounded, if any are."""
    in_fixed_point_alone = job.choice.lane_bits and not job.choice.algorithm.is_hybrid
    if not job.spec.rounds_floats or in_fixed_point_alone:
        return None
    return limits_of(job.spec.dtype if job.choice.as_ring or job.spec.dtype is DType.FLOAT64 else DType.FLOAT32)


def _magnitudes(values: Array) -> Array:
    return np.where(np.isfinite(values), np.abs(values), 0)


def _slack(job: Job, block: int, values: Array) -> Array:
    """How far each element may be from the exact result, before the final rounding."""
    magnitudes, accumulator, length = _magnitudes(values), _accumulator(job), values.shape[1]
    in_block = np.maximum.reduceat(magnitudes.max(axis=0), np.arange(0, length, block))
    if job.composite and block > 1:  # A stripe's blocks start anywhere.
        padded = np.pad(in_block, 1)
        in_block = np.maximum.reduce([padded[:-2], in_block, padded[2:]])
    bound = short_sum_bound(job.spec.dtype, len(values)) if job.scales_each_element else job.choice.error_bound
    slack: Array = bound * np.repeat(in_block, block)[:length]
    if job.choice.lane_bits == 32:
        slack = np.minimum(slack, len(values) * LEAST_PRECISION * magnitudes.max(axis=0))
    if accumulator is None:
        return slack
    roundings = len(values) * accumulator.eps / 2
    if job.choice.as_ring:  # Errors compound in so few bits, and the terms of an average may underflow.
        roundings = np.expm1(roundings)
        slack += len(values) ** 2 * accumulator.smallest_subnormal * (job.spec.operator is Operator.AVG)
    if job.spec.operator is not Operator.PROD:
        slack += roundings * magnitudes.sum(axis=0)
        return slack
    # A partial product may underflow, and what it loses is then multiplied by the remaining factors.
    underflow = len(values) * np.maximum(magnitudes, 1).prod(axis=0) * accumulator.smallest_subnormal
    slack += roundings * magnitudes.prod(axis=0) + underflow
    return slack


def _may_overflow(job: Job, values: Array) -> Array:
    """Where some order of floating-point operations passes through infinity, whatever the exact result."""
    accumulator = _accumulator(job)
    if accumulator is None:
        return np.zeros(values.shape[1], bool)
    magnitudes = _magnitudes(values)
    worst: Array = (
        np.maximum(magnitudes, 1).prod(axis=0) if job.spec.operator is Operator.PROD else magnitudes.sum(axis=0)
    )
    return np.asarray(worst * np.exp(len(values) * accumulator.eps) > accumulator.max)


def _may_vanish(job: Job, values: Array) -> Array:
    """Where some order of multiplying passes through zero, whatever the exact result."""
    accumulator = _accumulator(job)
    if accumulator is None or job.spec.operator is not Operator.PROD:
        return np.zeros(values.shape[1], bool)
    return np.asarray(np.minimum(np.abs(values), 1).prod(axis=0) < accumulator.smallest_subnormal)
