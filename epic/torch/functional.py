"""The functional collectives whose C++ goes past a process group that is written in Python."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _register_work, _resolve_process_group

from epic.torch.arguments import Tensor
from epic.torch.group import ProcessGroupEpic

_operators = torch.ops._c10d_functional
_library = torch.library.Library("_c10d_functional", "IMPL")


def _all_gather_into_tensor_out(group: Any, input: Tensor, _: int, *, out: Tensor) -> Tensor:
    """By the method that C++ can reach, so that it keeps the Python side of the work alive."""
    _register_work(out, dist.ProcessGroup.all_gather_single_coalesced(group, [out], [input.contiguous()]))
    return out


def _batch_p2p_ops(group: Any, names: list[str], peers: list[int], tags: list[int], tensors: list[Tensor]) -> Any:
    calls = zip(names, tensors, peers, tags, strict=True)
    return [
        {"isend": _operators.isend, "irecv": _operators.irecv}[name](*rest, group.group_name) for name, *rest in calls
    ]


def _take_over(name: str, ours: Callable[..., Any], device_type: str) -> None:
    """The operator's last positional argument is a group, or its name."""
    original = torch.library.get_kernel(getattr(_operators, name).default, device_type.upper())

    def kernel(keys: Any, *given: Any, **named: Any) -> Any:
        group = _resolve_process_group(given[-1]) if isinstance(given[-1], str) else given[-1]
        if isinstance(group, ProcessGroupEpic) and device_type in group.own_device_types:
            return ours(group, *given[:-1], **named)
        return original.call_boxed(keys, *given, **named)

    _library.impl(name, kernel, device_type.upper(), with_keyset=True)


@cache
def take_over_functional_collectives(device_type: str) -> None:
    _take_over("batch_p2p_ops", _batch_p2p_ops, device_type)
    if torch.__version__ < (2, 14):
        _take_over("all_gather_into_tensor_out", _all_gather_into_tensor_out, device_type)
