"""A process group with other backends beside ours, as in "cpu:epic,cuda:nccl".

PyTorch makes a group's backends one after the other. It stops at one that is itself a process group, as one in Python
must be, and drops the others. So we make the rest, and hand them the calls on their devices.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from epic.runtime.communicator import Communicator
from epic.support.errors import InputError
from epic.torch.arguments import DEVICE_TYPES, NAME
from epic.torch.group import ProcessGroupEpic
from epic.torch.tracing import untraced


def _variables_of(function: str, depth: int) -> Mapping[str, Any]:
    """Those of the nearest caller with this name, or none."""
    frame: Any = sys._getframe()
    for _ in range(depth):
        if (frame := frame.f_back) is None:
            break
        if frame.f_code.co_name == function:
            return dict(frame.f_locals)
    return {}


class GroupRequest:
    """What PyTorch was asked for. It tells a backend only of that backend's own part, so this reads its variables."""

    def __init__(self) -> None:
        self._asked = _variables_of("_new_process_group_helper", depth=10)
        if not self._asked:
            raise InputError("an epic process group is made by init_process_group or new_group")
        self.backends: Mapping[str, str] = self._asked["backend_config"].get_device_backend_map()
        self.own_device_types = [device for device, backend in self.backends.items() if backend == NAME]
        if unknown := [device for device in self.own_device_types if device not in DEVICE_TYPES]:
            raise InputError(f"the epic backend takes CPU and CUDA tensors only, so it cannot serve {unknown[0]}")
        self.device_id = self._asked["device_id"]

    @property
    def is_mixed(self) -> bool:
        return len(self.own_device_types) < len(self.backends)

    def other_backends(self, options: Any) -> Any:
        """A plain process group that has them all. Those before ours are in it already."""
        group = self._asked["pg"]
        made = {device.type for device in group._device_types}
        for device, backend in self.backends.items():
            if backend != NAME and device not in made:
                kind = dist.Backend.backend_type_map[backend]
                group._register_backend(torch.device(device), kind, self._make(device, backend, options))
        return group

    def _make(self, device: str, backend: str, options: Any) -> Any:
        names = "group_size", "group_rank", "global_ranks_in_group", "store", "group_name", "timeout", "group_desc"
        register, c10d._register_pg_in_world = c10d._register_pg_in_world, lambda *_, **__: None  # The name is ours.
        try:
            group, _ = c10d._new_process_group_helper(
                backend=f"{device}:{backend}", backend_options=options, **{name: self._asked[name] for name in names}
            )
        finally:
            c10d._register_pg_in_world = register
        if type(group) is not dist.ProcessGroup:
            raise InputError(f"'{NAME}' and '{backend}' cannot share a process group, since both are written in Python")
        return group._get_backend(torch.device(device))


def _device_in(arguments: Sequence[Any]) -> Any:
    """That of the first tensor, or of a barrier's options."""
    for each in arguments:
        if device := _device_in(each) if isinstance(each, list | tuple) else getattr(each, "device", None):
            return device
    return None


def _routed(name: str) -> Callable[..., Any]:
    def method(self: MixedGroup, *given: Any, **named: Any) -> Any:
        device = _device_in((*given, *named.values()))
        if device is None or device.type in self.own_device_types:
            return getattr(ProcessGroupEpic, name)(self, *given, **named)
        if name in ("send", "recv") and not self._is_coalescing:
            return self._in_any_batch(device, lambda: getattr(self._others, name)(*given, **named))
        return getattr(self._others, name)(*given, **named)

    return method


@untraced
class MixedGroup(ProcessGroupEpic):
    def __init__(
        self, comm: Communicator, ranks: Sequence[int], store: Any, request: GroupRequest, others: Any
    ) -> None:
        super().__init__(comm, ranks, store, request.own_device_types)
        self._others, self._backends = others, request.backends
        self._is_coalescing, self._left_in_batch = False, 0
        if "gloo" in self._backends.values():  # It counts its own calls, in the same Flight Recorder.
            self._record.suffix = f":{NAME}"
        # For the calls that PyTorch's C++ makes past our methods. Registering binds a backend to the group's device.
        self.bound_device_id = request.device_id
        for device in others._device_types:
            kind = dist.Backend.backend_type_map[self._backends[device.type]]
            self._register_backend(device, kind, others._get_backend(device))
        self.bound_device_id = None  # PyTorch would split a bound group to make others, and ours cannot be split.

    def setGroupName(self, name: str) -> None:
        super().setGroupName(name)
        self._others._set_group_name(name)

    def setGroupDesc(self, description: str) -> None:
        super().setGroupDesc(description)
        self._others._set_group_desc(description)

    @property
    def _device_types(self) -> list[Any]:
        return [torch.device(each) for each in self._backends]

    def set_timeout(self, timeout: timedelta) -> None:
        super().set_timeout(timeout)
        self._others.set_timeout(timeout)

    def shutdown(self) -> None:
        super().shutdown()
        if not self._comm._is_inherited:
            self._others.shutdown()

    def abort(self) -> None:
        super().abort()
        if not self._comm._is_inherited:
            self._others.abort()

    def _start_coalescing(self, device: Any) -> None:
        if device.type in self.own_device_types:
            return super()._start_coalescing(device)
        self._others._start_coalescing(device)
        self._is_coalescing = True

    def _end_coalescing(self, device: Any) -> Any:
        if device.type in self.own_device_types:
            return super()._end_coalescing(device)
        self._is_coalescing = False
        return self._others._end_coalescing(device)

    def _in_any_batch(self, device: Any, start: Callable[[], Any]) -> Any:
        """NCCL deadlocks unless a batch of sends and receives starts as one. PyTorch 2.13 does that for no subclass."""
        batch = _variables_of("batch_isend_irecv", depth=5)
        if not batch or not self._others._get_backend(device).supports_coalescing:
            return start()
        if not self._left_in_batch:
            self._others._start_coalescing(device)
        left, self._left_in_batch = self._left_in_batch or len(batch["p2p_op_list"]), 0
        start()
        self._left_in_batch = left - 1
        return None if self._left_in_batch else self._others._end_coalescing(device)

    def reduce_scatter_with_allgather(self, output: Any, *more: Any) -> Any:
        if output.device.type not in self.own_device_types:
            backend = self._backends.get(output.device.type)
            raise InputError(
                f"reduce_scatter_with_allgather needs epic, but {output.device.type} tensors go to {backend}"
            )
        return super().reduce_scatter_with_allgather(output, *more)

    barrier, broadcast, reduce = _routed("barrier"), _routed("broadcast"), _routed("reduce")
    allreduce, allreduce_coalesced = _routed("allreduce"), _routed("allreduce_coalesced")
    allgather, allgather_coalesced = _routed("allgather"), _routed("allgather_coalesced")
    all_gather_single = _allgather_base = _routed("all_gather_single")
    all_gather_single_coalesced = allgather_into_tensor_coalesced = _routed("all_gather_single_coalesced")
    reduce_scatter = _routed("reduce_scatter")
    reduce_scatter_single = _reduce_scatter_base = _routed("reduce_scatter_single")
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = _routed("reduce_scatter_single_coalesced")
    alltoall = _routed("alltoall")
    all_to_all_single = alltoall_base = _routed("all_to_all_single")
    gather, gather_single, scatter = _routed("gather"), _routed("gather_single"), _routed("scatter")
    send, recv = _routed("send"), _routed("recv")
    recv_anysource = recvAnysource = _routed("recv_anysource")
