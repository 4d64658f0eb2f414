"""The tensors, options and operators of torch.distributed, as a communicator needs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from epic.runtime.buffers import alias_of
from epic.runtime.collectives import Op
from epic.support.errors import InputError

NAME = "epic"
DEVICE_TYPES = "cpu", "cuda"
Tensor = Any
current_tolerance: ContextVar[str | None] = ContextVar("tolerance", default=None)
_OPERATORS: dict[str, Op] = {"SUM": "sum", "AVG": "avg", "MIN": "min", "MAX": "max", "PRODUCT": "prod"}
_OPERATORS |= {"BAND": "and", "BOR": "or", "BXOR": "xor", "PREMUL_SUM": "sum"}


def plain(tensor: Tensor) -> Tensor:
    """A tensor of real numbers in the same memory. One that we cannot take is refused here, at the call."""
    if hasattr(tensor, "trigger_wait"):  # The result of a functional collective.
        tensor = tensor.trigger_wait()
    if not tensor.is_cpu:
        device_of([tensor])
    if tensor.layout != torch.strided:
        raise InputError(f"this call takes dense tensors only, not {tensor.layout}: all_reduce takes torch.sparse_coo")
    if tensor.is_conj() or tensor.is_neg():
        raise InputError("epic cannot take a conjugated or negated view: use resolve_conj or resolve_neg")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise InputError(f"the epic backend cannot take a {type(tensor).__name__}: pass the plain tensor within it")
    alias: Tensor = alias_of(tensor) if tensor.is_cpu else tensor.data  # Writing to either is unknown to autograd.
    return torch.view_as_real(alias) if alias.is_complex() else alias


def device_of(tensors: Sequence[Tensor]) -> Any:
    """The GPU that holds all of a call's tensors, or None if the host does."""
    if all(tensor.is_cpu for tensor in tensors):
        return None
    device, *others = dict.fromkeys(tensor.device for tensor in tensors)
    if others:
        raise InputError(f"a call's tensors must be on one device, but these are on {device} and {others[0]}")
    if device.type not in DEVICE_TYPES:
        raise InputError(f"the epic backend takes CPU and CUDA tensors only, but this one is on {device}")
    return device


def only(tensors: Tensor | Sequence[Tensor]) -> Tensor:
    """A list is for several devices of one rank, which Gloo would also reduce among."""
    if isinstance(tensors, torch.Tensor):
        return tensors
    if len(tensors) != 1:
        raise InputError(f"the epic backend takes one tensor a call, not {len(tensors)}")
    return tensors[0]


def one_for_each(ranks: int, tensors: Sequence[Any]) -> Sequence[Tensor]:
    """The list may come within another, as the list of this rank's only device."""
    if tensors and not isinstance(tensors[0], torch.Tensor):
        tensors = only(tensors)
    if len(tensors) != ranks:
        raise InputError(f"the list needs a tensor for each of {ranks} ranks, but has {len(tensors)}")
    return tensors


def require_alike(tensor: Tensor, other: Tensor) -> None:
    if (tensor.dtype, tensor.numel()) != (other.dtype, other.numel()):
        raise InputError(f"{tensor.dtype}[{tensor.numel()}] does not match {other.dtype}[{other.numel()}]")


def seconds_of(timeout: timedelta | None) -> float | None:
    """For "not given", torch has 0 in some places and -1 ms in others."""
    return timeout.total_seconds() if timeout and timeout > timedelta() else None


class Options(NamedTuple):
    op: Any
    root: int
    timeout: float | None


def options_of(*given: Any) -> Options:
    """A method's overloads take an object of options, or else some of a root, an operator and a timeout."""
    op, root, timeout = dist.ReduceOp.SUM, 0, None
    for each in given:
        if isinstance(each, int):
            root = each
        elif isinstance(each, timedelta):
            timeout = each
        elif isinstance(each, dist.ReduceOp | dist.ReduceOp.RedOpType):
            op = each
        elif each is not None:
            op, root, timeout = getattr(each, "reduceOp", op), getattr(each, "rootRank", root), each.timeout
    return Options(op, root, seconds_of(timeout))


def name_of(op: Any) -> str:
    return str(getattr(op, "op", op).name)


class Reduction:
    """Where Gloo lacks an operator, it means what it does in NCCL."""

    def __init__(self, op: Any, dtype: Any, ranks: int) -> None:
        name = name_of(op)
        is_integral = not (dtype.is_floating_point or dtype.is_complex)
        is_undefined = (dtype.is_complex and name not in ("SUM", "AVG", "PREMUL_SUM")) or (
            is_integral and name == "PREMUL_SUM"
        )
        if name not in _OPERATORS or is_undefined:
            raise InputError(f"the epic backend has no {name} of {dtype}")
        self._factor = float(op.__getstate__()[1]) if name == "PREMUL_SUM" else None
        # Our own average of integers rounds down, and NCCL's toward zero.
        self._divisor = ranks if name == "AVG" and is_integral and dtype.is_signed else None
        self._op: Op = "sum" if self._divisor else _OPERATORS[name]
        self._tolerance = current_tolerance.get()  # Now, since the call runs on another thread.

    def run(self, call: Callable[..., object], data: Tensor, out: Tensor, has_result: bool = True, **more: Any) -> None:
        call(
            data if self._factor is None else data * self._factor, self._op, out=out, tolerance=self._tolerance, **more
        )
        if self._divisor and has_result:
            out.copy_(out.long().div(self._divisor, rounding_mode="trunc"))
