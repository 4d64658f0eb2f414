"""The language's types as NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from epic.ir.types import DType

Array = NDArray[Any]


def is_in_numpy(dtype: DType) -> bool:
    return hasattr(np, dtype)


def numpy_type(dtype: DType) -> np.dtype[Any]:
    """A float that NumPy lacks is held as bit patterns."""
    return np.dtype(str(dtype) if is_in_numpy(dtype) else f"uint{dtype.bits}")


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address
