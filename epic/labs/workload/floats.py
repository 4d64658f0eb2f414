"""Float formats as real numbers, bfloat16 included."""

from __future__ import annotations

import numpy as np

from epic.ir.types import DType
from epic.runtime.arrays import Array, numpy_type

_BFLOAT16_DIGITS, _BFLOAT16_LOWEST_BIT = 8, -133


def to_real(array: Array, dtype: DType) -> Array:
    """The same values in a format with digits to spare."""
    if dtype is DType.BFLOAT16:
        array = (array.astype(np.uint32) << 16).view(np.float32)
    with np.errstate(invalid="ignore"):
        return array.astype(np.longdouble if dtype is DType.FLOAT64 else np.float64)


def from_real(values: Array, dtype: DType) -> Array:
    """Rounds once, to nearest."""
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype is not DType.BFLOAT16:
            return values.astype(numpy_type(dtype))
        lowest_bit = np.maximum(np.frexp(values)[1] - _BFLOAT16_DIGITS, _BFLOAT16_LOWEST_BIT)
        rounded: Array = np.ldexp(np.rint(np.ldexp(values, -lowest_bit)), lowest_bit).astype(np.float32)
        return (rounded.view(np.uint32) >> 16).astype(np.uint16)
