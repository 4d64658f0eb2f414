"""The language's types as NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from epic.ir.types import DType

Array = NDArray[Any]


def numpy_type(dtype: DType) -> np.dtype[Any]:
    """NumPy has no bfloat16, so it is held as bit patterns."""
    return np.dtype("uint16" if dtype is DType.BFLOAT16 else dtype.value)


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address
