"""Users' buffers as the contiguous memory that the runtime needs: NumPy arrays, CPU tensors, and any other buffer."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from epic.ir.types import DType
from epic.runtime.arrays import Array
from epic.support.errors import InputError

_TYPES = {each.torch_name: each for each in DType}


class View(NamedTuple):
    array: Array
    """Shares the buffer's memory."""
    type_name: str

    @property
    def dtype(self) -> DType | None:
        return _TYPES.get(self.type_name)

    def staged(self) -> Array:
        """The array itself if the runtime can use its memory, else a copy that it can."""
        if self.array.flags.c_contiguous and self.array.dtype.isnative:
            return self.array
        return np.array(self.array, self.array.dtype.newbyteorder("="), order="C")


def _is_tensor(buffer: Any) -> bool:
    return "torch" in sys.modules and isinstance(buffer, sys.modules["torch"].Tensor)


def view_of(buffer: Any, *, writable: bool) -> View:
    view = _view_of_tensor(buffer) if _is_tensor(buffer) else _view_of_memory(buffer)
    if view.array.dtype.hasobject:
        raise InputError("an array of Python objects cannot be sent")
    if writable and not view.array.flags.writeable:
        raise InputError("the result cannot be written to a read-only buffer: pass a writable one, or out=")
    return view


def _view_of_memory(buffer: Any) -> View:
    try:
        array = buffer if isinstance(buffer, np.ndarray) else np.asarray(memoryview(buffer))
    except TypeError:
        raise InputError(f"a {type(buffer).__name__} is not a buffer: pass a NumPy array or a CPU tensor") from None
    return View(array, _name_of(array.dtype))


@lru_cache(maxsize=64)
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works it out anew each time, in Python."""
    return dtype.name


def _view_of_tensor(tensor: Any) -> View:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise InputError(f"epic works on CPU tensors only, but this one is on {tensor.device}: move it with .cpu()")
    if tensor.layout != torch.strided:
        raise InputError(f"epic works on dense tensors only, but this one is {tensor.layout}")
    name = str(tensor.dtype).removeprefix("torch.")
    # NumPy lacks the narrow floats, so they are seen as their bits.
    is_foreign = tensor.dtype.is_floating_point and name not in ("float16", "float32", "float64")
    if tensor.is_conj() or tensor.is_neg():
        raise InputError("epic cannot take a conjugated or negated view: use resolve_conj or resolve_neg")
    plain = (
        tensor.detach().view({1: torch.int8, 2: torch.int16}[tensor.element_size()]) if is_foreign else tensor.detach()
    )
    return View(alias_of(plain).numpy(), name)


def alias_of(tensor: Any) -> Any:
    """The same memory under a storage of its own. One that NumPy has seen can never be resized, as FSDP's are."""
    dlpack = sys.modules["torch"].utils.dlpack
    return dlpack.from_dlpack(dlpack.to_dlpack(tensor.detach()))


def empty_like(buffer: Any, shape: tuple[int, ...]) -> Any:
    return buffer.new_empty(shape) if _is_tensor(buffer) else np.empty(shape, _view_of_memory(buffer).array.dtype)


def empty_part(whole: Any, ranks: int) -> Any:
    array = view_of(whole, writable=False).array
    shape = array.shape if array.ndim and array.shape[0] % ranks == 0 else (array.size,)
    return empty_like(whole, (shape[0] // ranks, *shape[1:]))


def empty_whole(part: Any, ranks: int) -> Any:
    shape = view_of(part, writable=False).array.shape or (1,)
    return empty_like(part, (shape[0] * ranks, *shape[1:]))
