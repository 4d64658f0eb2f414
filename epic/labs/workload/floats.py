"""Float formats as real numbers, those that NumPy lacks included."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from epic.ir.types import DType, Family
from epic.runtime.arrays import Array, is_in_numpy, numpy_type


def _lowest_bit(dtype: DType) -> int:
    """The exponent of the smallest subnormal."""
    exponent_bits = dtype.bits - 1 - dtype.fraction_bits
    return 2 - (1 << exponent_bits - 1) - dtype.fraction_bits


@cache
def _values(dtype: DType) -> Array:
    """By bit pattern."""
    exponents, fractions = np.divmod(np.arange(1 << dtype.bits - 1), 1 << dtype.fraction_bits)
    digits = np.where(exponents, fractions + (1 << dtype.fraction_bits), fractions)
    values = np.ldexp(digits.astype(np.float64), np.maximum(exponents - 1, 0) + _lowest_bit(dtype))
    values[dtype.largest_magnitude + 1 :] = np.nan
    if dtype.family is Family.FLOAT:
        values[dtype.largest_magnitude] = np.inf
    return np.concatenate([values, -values])


class Limits(NamedTuple):
    eps: float
    max: float
    smallest_subnormal: float


def limits_of(dtype: DType) -> Limits:
    if is_in_numpy(dtype):
        largest = float(np.finfo(numpy_type(dtype)).max)
    else:
        largest = float(_values(dtype)[np.isfinite(_values(dtype))].max())
    return Limits(2.0**-dtype.fraction_bits, largest, 2.0 ** _lowest_bit(dtype))


def to_real(array: Array, dtype: DType) -> Array:
    """The same values in a format with digits to spare."""
    with np.errstate(invalid="ignore"):
        values: Array = array if is_in_numpy(dtype) else _values(dtype)[array]
        return values.astype(np.longdouble if dtype is DType.FLOAT64 else np.float64)


def from_real(values: Array, dtype: DType) -> Array:
    """Rounds once, to nearest. What is too large becomes an infinity, or a NaN in a format that has none."""
    with np.errstate(over="ignore", invalid="ignore"):
        if is_in_numpy(dtype):
            return values.astype(numpy_type(dtype))
        size, nan = np.abs(values, dtype=np.float64), (1 << dtype.bits - 1) - 1
        last_bit = np.maximum(np.frexp(size)[1] - 1 - dtype.fraction_bits, _lowest_bit(dtype))
        # Bit patterns count up with the values, so a carry out of the fraction goes into the exponent.
        bits = np.rint(np.ldexp(size, -last_bit)) + (last_bit - _lowest_bit(dtype) << dtype.fraction_bits) * (size > 0)
        bits = np.minimum(bits, dtype.largest_magnitude if dtype.family is Family.FLOAT else nan)
        magnitudes: Array = np.where(np.isnan(size), nan, bits).astype(numpy_type(dtype))
        magnitudes |= np.signbit(values).astype(magnitudes.dtype) << dtype.bits - 1
        return magnitudes
