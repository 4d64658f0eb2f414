"""A process group of torch.distributed, on a communicator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from epic.ir.program import Tolerance
from epic.runtime.communicator import Communicator
from epic.support.errors import InputError
from epic.torch import steps
from epic.torch.arguments import (
    NAME,
    Options,
    Tensor,
    device_of,
    one_for_each,
    only,
    options_of,
    require_alike,
    seconds_of,
)
from epic.torch.calls import Call, Calls
from epic.torch.messages import COLLECTIVE_TAG, Messages
from epic.torch.recorder import GroupRecord
from epic.torch.sparse import sparse_allreduce
from epic.torch.staging import Step
from epic.torch.tracing import untraced
from epic.torch.work import Work


@untraced
class ProcessGroupEpic(dist.ProcessGroup):  # type: ignore[misc]
    """The methods are those that torch.distributed calls. Each returns at once, and works in the background."""

    supports_coalescing = supports_splitting = supports_time_estimate = supports_tensor_alloc = False

    def __init__(
        self,
        comm: Communicator,
        ranks: Sequence[int],
        store: Any,
        device_types: Sequence[str],
        *,
        is_lent: bool = False,
    ) -> None:
        """`ranks` are its members' ranks in the default group. `store` is one that all of them share."""
        super().__init__(comm.rank, comm.size)
        ranks = ranks or range(comm.size)
        self._comm, self._is_lent, self._messages = comm, is_lent, Messages(comm, store)
        self._record = GroupRecord(ranks, ranks[comm.rank])
        self._calls = Calls(comm, self._messages, self._record, device_types)
        self.own_device_types = device_types
        self._timeout: float | None = None
        self._coalesced: list[Work] | None = None

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._record.name

    def setGroupName(self, name: str) -> None:
        self._record.name = name

    def getGroupDesc(self) -> str:
        return self._record.description

    def setGroupDesc(self, description: str) -> None:
        self._record.description = description

    @property
    def _device_types(self) -> list[Any]:
        return [torch.device(each) for each in self.own_device_types]

    def _get_backend(self, device: Any) -> Any:
        return self if device.type in self.own_device_types else super()._get_backend(device)

    def get_group_store(self) -> Any:
        return dist.distributed_c10d._get_process_group_store(self)

    def _get_sequence_number_for_group(self) -> int:
        return self._record.collectives

    def _set_sequence_number_for_group(self) -> None:
        """Every rank counts from 0, so they have nothing to agree on."""

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = seconds_of(timeout)

    @property
    def tolerance(self) -> Tolerance:
        return self._comm._membership.site.tolerance

    def subgroup(self, ranks: Sequence[int], tolerance: float | str | None) -> Communicator:
        self._comm._require_owner()
        if len(ranks) == 2:  # Subgroups of the same ranks are matched by their order, and messages make one too.
            self._messages.connect(*ranks)
        return self._comm.subgroup(ranks, tolerance=tolerance)

    def shutdown(self) -> None:
        if self._comm._is_inherited:
            return
        self._messages.close()
        if self._is_lent:
            self._comm.submit(lambda: None).result()
        else:
            self._comm.close()

    def abort(self) -> None:
        if self._comm._is_inherited:
            return
        self._messages.abort()
        self._comm.abort()

    def _start_coalescing(self, device: Any) -> None:
        self._coalesced = []

    def _end_coalescing(self, device: Any) -> Work:
        works, self._coalesced = self._coalesced or [], None
        futures, outputs = [each for w in works for each in w.futures], [each for w in works for each in w.outputs]
        return Work(futures, outputs, next((work.device for work in works if work.device), None))

    def _started(self, work: Work) -> Work:
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def _run(self, call: Call, todo: Sequence[Step], options: Options, results: Sequence[Tensor] = ()) -> Work:
        return self._started(self._calls.run_steps(call, todo, results or call.outputs, options.timeout))

    def _options(self, given: Sequence[Any], named: Mapping[str, Any]) -> Options:
        op, root, timeout = options_of(*given, *named.values())
        if not 0 <= root < self._comm.size:
            raise InputError(f"there is no rank {root} to be the root: the group has {self._comm.size}")
        return Options(op, root, timeout or self._timeout)

    # The collectives of a communicator.

    def barrier(self, *given: Any, **named: Any) -> Work:
        options = self._options(given, named)
        step = Step(lambda *_: self._comm.barrier(timeout=options.timeout), [], [])
        return self._run(Call("barrier"), [step], options)

    def broadcast(self, tensors: Any, *given: Any, **named: Any) -> Work:
        tensor, options = only(tensors), self._options(given, named)
        return self._run(Call("broadcast", [tensor], [tensor]), [steps.broadcast(self._comm, tensor, options)], options)

    def allreduce(self, tensors: Any, *given: Any, **named: Any) -> Work:
        tensor, options = only(tensors), self._options(given, named)
        if not tensor.is_sparse:
            step = steps.allreduce(self._comm, tensor, options)
            return self._run(Call("all_reduce", [tensor], [tensor]), [step], options)
        call, device = Call("sparse_all_reduce", [tensor], [tensor]), device_of([tensor])
        action = sparse_allreduce(self._comm, tensor, options)
        return self._started(self._calls.submit(call, action, device, [tensor], options.timeout))

    def allreduce_coalesced(self, tensors: list[Tensor], *given: Any, **named: Any) -> Work:
        options = self._options(given, named)
        todo = [steps.allreduce(self._comm, each, options) for each in tensors]
        return self._run(Call("all_reduce", tensors, tensors), todo, options)

    def reduce(self, tensors: Any, *given: Any, **named: Any) -> Work:
        tensor, options = only(tensors), self._options(given, named)
        step = steps.reduce(self._comm, tensor, tensor, options)
        return self._run(Call("reduce", [tensor], [tensor]), [step], options)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], *given: Any, **named: Any
    ) -> Work:
        options = self._options(given, named)
        todo = [steps.reduce_scatter(self._comm, *pair, options) for pair in zip(outputs, inputs, strict=True)]
        return self._run(Call("reduce_scatter", inputs, outputs), todo, options)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, *given: Any, **named: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], *given, **named)

    def reduce_scatter(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        output, parts, options = only(outputs), one_for_each(self._comm.size, inputs), self._options(given, named)
        # Readers of the Flight Recorder expect all ranks to record the same sizes.
        call = Call("reduce_scatter", parts, [output] if steps.are_even(parts) else parts)
        return self._run(call, steps.reduce_scatter_parts(self._comm, output, parts, options), options, [output])

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], *given: Any, **named: Any
    ) -> Work:
        options = self._options(given, named)
        todo = [steps.allgather(self._comm, *pair, options) for pair in zip(outputs, inputs, strict=True)]
        return self._run(Call("all_gather", inputs, outputs), todo, options)

    def all_gather_single(self, output: Tensor, input: Tensor, *given: Any, **named: Any) -> Work:
        return self.all_gather_single_coalesced([output], [input], *given, **named)

    def allgather(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        parts, own, options = one_for_each(self._comm.size, outputs), only(inputs), self._options(given, named)
        call = Call("all_gather", [own] if steps.are_even(parts) else parts, parts)
        return self._run(call, [steps.allgather_parts(self._comm, parts, own, options)], options)

    def allgather_coalesced(self, outputs: list[list[Tensor]], inputs: list[Tensor], *given: Any, **named: Any) -> Work:
        """The outputs are by rank, and then by input."""
        if any(len(row) != len(inputs) for row in outputs):
            raise InputError(f"each rank's list needs an output for each of {len(inputs)} inputs")
        options = self._options(given, named)
        todo = [
            steps.allgather_parts(self._comm, [row[i] for row in outputs], own, options) for i, own in enumerate(inputs)
        ]
        return self._run(Call("all_gather", inputs, [each for row in outputs for each in row]), todo, options)

    def reduce_scatter_with_allgather(
        self, output: Tensor, input: Tensor, gathered: Tensor, own: Tensor, op: Any
    ) -> Work:
        call, options = Call("reduce_scatter_with_allgather", [input, own], [output, gathered]), self._options([op], {})
        step = steps.reduce_scatter_with_allgather(self._comm, call.outputs, call.inputs, options)
        return self._run(call, [step], options)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], *given: Any, **named: Any) -> Work:
        options = self._options(given, named)
        step = steps.alltoall_parts(self._comm, outputs, inputs, options)
        return self._run(Call("all_to_all", inputs, outputs), [step], options)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_sizes: list[int], input_sizes: list[int], *given: Any, **named: Any
    ) -> Work:
        options = self._options(given, named)
        step = steps.alltoall(self._comm, output, input, output_sizes, input_sizes, options)
        return self._run(Call("all_to_all", [input], [output]), [step], options)

    # What goes from one rank to another.

    def send(self, tensors: list[Tensor], dstRank: int, tag: int = 0) -> Work:
        tensor = only(tensors)
        call = Call(f"send {self._comm.rank}->{dstRank}", [tensor], [tensor])
        return self._started(self._calls.exchange(call, {dstRank: tensor}, {}, _checked_tag(tag), self._timeout))

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int = 0) -> Work:
        return self._receive(f"recv {self._comm.rank}<-{srcRank}", only(tensors), srcRank, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Work:
        return self._receive("recvAnySource", only(tensors), None, tag)

    def _receive(self, operation: str, tensor: Tensor, source: int | None, tag: int) -> Work:
        call = Call(operation, [tensor], [tensor])
        return self._started(self._calls.exchange(call, {}, {source: tensor}, _checked_tag(tag), self._timeout))

    def _at_root(self, tensors: Any, root: int) -> Sequence[Tensor]:
        return one_for_each(self._comm.size, tensors) if root == self._comm.rank else []

    def gather(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        _, root, timeout = self._options(given, named)
        parts, own = self._at_root(outputs, root), only(inputs)
        call = Call("gather", [own], parts)
        return self._started(self._calls.exchange(call, {root: own}, dict(enumerate(parts)), COLLECTIVE_TAG, timeout))

    def gather_single(self, output: Tensor, input: Tensor, *given: Any, **named: Any) -> Work:
        (_, root, timeout), ranks, parts = self._options(given, named), self._comm.size, {}
        if root == self._comm.rank:
            if output.numel() != ranks * input.numel() or not output.is_contiguous():
                raise InputError(
                    f"the output of a gather must be contiguous, with {ranks} times {input.numel()} elements"
                )
            parts = dict(enumerate(output.detach().view(ranks, input.numel())))
            require_alike(input, parts[root])
        call = Call("gather", [input], list(parts.values()))
        return self._started(self._calls.exchange(call, {root: input}, parts, COLLECTIVE_TAG, timeout, [output]))

    def scatter(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        _, root, timeout = self._options(given, named)
        parts, own = self._at_root(inputs, root), only(outputs)
        call = Call("scatter", parts, [own])
        return self._started(self._calls.exchange(call, dict(enumerate(parts)), {root: own}, COLLECTIVE_TAG, timeout))

    # The names that other releases of torch, and its C++ side, use.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
    recvAnysource = recv_anysource


def _checked_tag(tag: int) -> int:
    if not 0 <= tag < 1 << 31:
        raise InputError(f"a tag must be from 0 to 2^31 - 1, not {tag}")
    return tag
