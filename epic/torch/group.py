"""A process group of torch.distributed, on a communicator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from epic.ir.program import Tolerance
from epic.runtime.collectives import Op
from epic.runtime.communicator import Communicator
from epic.support.errors import InputError
from epic.torch.arguments import (
    Options,
    Reduction,
    Tensor,
    one_for_each,
    only,
    options_of,
    plain,
    require_alike,
    seconds_of,
)
from epic.torch.messages import COLLECTIVE_TAG, Messages
from epic.torch.work import Work

NAME = "epic"


class ProcessGroupEpic(dist.ProcessGroup):  # type: ignore[misc]
    """The methods are those that torch.distributed calls. Each returns at once, and works in the background."""

    supports_coalescing = supports_splitting = supports_time_estimate = False

    def __init__(self, comm: Communicator, *, is_lent: bool = False) -> None:
        super().__init__(comm.rank, comm.size)
        self._comm, self._is_lent, self._messages = comm, is_lent, Messages(comm)
        self._name = self._description = ""
        self._timeout: float | None = None
        self._coalesced: list[Work] | None = None

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    @property
    def _device_types(self) -> list[Any]:
        return [torch.device("cpu")]

    def _get_backend(self, device: Any) -> Any:
        return self if device.type == "cpu" else super()._get_backend(device)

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
        return Work([each for work in works for each in work.futures], [each for w in works for each in w.outputs])

    def _work(self, futures: Sequence[Future[Any]], outputs: Sequence[Tensor]) -> Work:
        work = Work(futures, outputs)
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def _submit(self, outputs: Sequence[Tensor], action: Callable[[], object]) -> Work:
        def act() -> None:
            with torch.inference_mode():  # The caller may be in it, and then only that may write to its tensors.
                action()

        return self._work([self._comm.submit(act)], outputs)

    def _options(self, given: Sequence[Any], named: Mapping[str, Any]) -> Options:
        op, root, timeout = options_of(*given, *named.values())
        if not 0 <= root < self._comm.size:
            raise InputError(f"there is no rank {root} to be the root: the group has {self._comm.size}")
        return Options(op, root, timeout or self._timeout)

    # The collectives of a communicator.

    def barrier(self, *given: Any, **named: Any) -> Work:
        timeout = self._options(given, named).timeout
        return self._submit([], lambda: self._comm.barrier(timeout=timeout))

    def broadcast(self, tensors: Any, *given: Any, **named: Any) -> Work:
        (_, root, timeout), data = self._options(given, named), plain(only(tensors))
        return self._submit([only(tensors)], lambda: self._comm.broadcast(data, root, timeout=timeout))

    def _reduce_each(
        self, call: Callable[..., object], outputs: Sequence[Tensor], inputs: Sequence[Tensor], options: Options
    ) -> Work:
        steps = [
            (Reduction(options.op, input.dtype, self._comm.size), *_plain_ends(input, output))
            for input, output in zip(inputs, outputs, strict=True)
        ]

        def reduce() -> None:
            for how, data, out in steps:
                how.run(call, data, out, timeout=options.timeout)

        return self._submit(outputs, reduce)

    def allreduce_coalesced(self, tensors: list[Tensor], *given: Any, **named: Any) -> Work:
        return self._reduce_each(self._comm.allreduce, tensors, tensors, self._options(given, named))

    def allreduce(self, tensors: Any, *given: Any, **named: Any) -> Work:
        return self.allreduce_coalesced([only(tensors)], *given, **named)

    def _reduce_to(self, root: int, input: Tensor, output: Tensor, options: Options) -> Callable[[], None]:
        how, is_root = Reduction(options.op, input.dtype, self._comm.size), root == self._comm.rank
        data, out = _plain_ends(input, output if is_root else input)
        return lambda: how.run(self._comm.reduce, data, out, is_root, root=root, timeout=options.timeout)

    def reduce(self, tensors: Any, *given: Any, **named: Any) -> Work:
        tensor, options = only(tensors), self._options(given, named)
        return self._submit([tensor], self._reduce_to(options.root, tensor, tensor, options))

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], *given: Any, **named: Any
    ) -> Work:
        return self._reduce_each(self._comm.reduce_scatter, outputs, inputs, self._options(given, named))

    def reduce_scatter_single(self, output: Tensor, input: Tensor, *given: Any, **named: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], *given, **named)

    def reduce_scatter(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        output, parts, options = only(outputs), one_for_each(self._comm.size, inputs), self._options(given, named)
        require_alike(parts[self._comm.rank], output)
        if len({part.numel() for part in parts}) == 1:
            whole = torch.cat([part.detach().reshape(-1) for part in parts])
            return self._reduce_each(self._comm.reduce_scatter, [output], [whole], options)
        steps = [self._reduce_to(root, part.detach().clone(), output, options) for root, part in enumerate(parts)]
        return self._submit([output], lambda: [step() for step in steps])

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], *given: Any, **named: Any
    ) -> Work:
        timeout = self._options(given, named).timeout
        ends = list(zip(map(plain, inputs), map(plain, outputs), strict=True))
        return self._submit(outputs, lambda: [self._comm.allgather(own, out=out, timeout=timeout) for own, out in ends])

    def all_gather_single(self, output: Tensor, input: Tensor, *given: Any, **named: Any) -> Work:
        return self.all_gather_single_coalesced([output], [input], *given, **named)

    def _gather_into(self, outputs: Sequence[Tensor], input: Tensor, timeout: float | None) -> Callable[[], None]:
        comm, parts, own = self._comm, [plain(each) for each in one_for_each(self._comm.size, outputs)], plain(input)
        require_alike(own, parts[comm.rank])

        def evenly() -> None:
            for part, row in zip(parts, comm.allgather(own.reshape(1, own.numel()), timeout=timeout), strict=True):
                part.copy_(row.reshape(part.shape))

        def unevenly() -> None:
            parts[comm.rank].copy_(own.reshape(parts[comm.rank].shape))
            for root, part in enumerate(parts):
                comm.broadcast(part, root, timeout=timeout)

        return evenly if len({part.numel() for part in parts}) == 1 else unevenly

    def allgather(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        parts = one_for_each(self._comm.size, outputs)
        return self._submit(parts, self._gather_into(parts, only(inputs), self._options(given, named).timeout))

    def allgather_coalesced(self, outputs: list[list[Tensor]], inputs: list[Tensor], *given: Any, **named: Any) -> Work:
        """The outputs are by rank, and then by input."""
        if any(len(row) != len(inputs) for row in outputs):
            raise InputError(f"each rank's list needs an output for each of {len(inputs)} inputs")
        timeout = self._options(given, named).timeout
        steps = [self._gather_into([row[i] for row in outputs], own, timeout) for i, own in enumerate(inputs)]
        return self._submit([each for row in outputs for each in row], lambda: [step() for step in steps])

    def reduce_scatter_with_allgather(
        self, output: Tensor, input: Tensor, gathered: Tensor, own: Tensor, op: Any
    ) -> Work:
        how, part, whole = Reduction(op, input.dtype, self._comm.size), plain(own), plain(gathered)
        ends, timeout = _plain_ends(input, output), self._timeout

        def both(data: Tensor, op: Op, **more: Any) -> None:
            self._comm.reduce_scatter_with_allgather(data, part, op, gathered=whole, **more)

        return self._submit([output, gathered], lambda: how.run(both, *ends, timeout=timeout))

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], *given: Any, **named: Any) -> Work:
        timeout = self._options(given, named).timeout
        sources, targets = ([plain(each) for each in one_for_each(self._comm.size, side)] for side in (inputs, outputs))
        if len({each.dtype for each in (*inputs, *outputs)}) > 1:
            raise InputError("the tensors of an all_to_all must all have the same type")
        sent, received = [each.numel() for each in sources], [each.numel() for each in targets]

        def exchange() -> None:
            whole = torch.cat([each.reshape(-1) for each in sources])
            result = self._comm.alltoall(whole, send_counts=sent, receive_counts=received, timeout=timeout)
            for target, part in zip(targets, result.split(received), strict=True):
                target.copy_(part.reshape(target.shape))

        return self._submit(outputs, exchange)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_sizes: list[int], input_sizes: list[int], *given: Any, **named: Any
    ) -> Work:
        data, out, timeout = plain(input), plain(output), self._options(given, named).timeout
        sent, received = self._counts(data, input_sizes), self._counts(out, output_sizes)
        return self._submit(
            [output],
            lambda: self._comm.alltoall(data, out=out, send_counts=sent, receive_counts=received, timeout=timeout),
        )

    def _counts(self, tensor: Tensor, rows: list[int]) -> list[int]:
        ranks = self._comm.size
        parts = rows or [len(tensor) // ranks] * ranks
        if len(parts) != ranks or sum(parts) != len(tensor):
            raise InputError(f"{len(tensor)} rows cannot be split among {ranks} ranks as {parts}")
        return [part * tensor.shape[1:].numel() for part in parts]

    # What goes from one rank to another.

    def _exchange(
        self, sent: Mapping[int, Tensor], received: Mapping[int, Tensor], tag: int, timeout: float | None
    ) -> Work:
        """Both are by the other rank."""
        self._comm._require_owner()
        for peer in (*sent, *received):
            if not 0 <= peer < self._comm.size:
                raise InputError(f"there is no rank {peer}: the group has {self._comm.size}")
        sources, targets = ({peer: plain(each) for peer, each in side.items()} for side in (sent, received))
        written = {_memory_of(each) for each in received.values()}
        sources |= {peer: sources[peer].clone() for peer, each in sent.items() if _memory_of(each) in written}
        futures = [self._messages.send(each, peer, tag, timeout) for peer, each in sources.items()]
        futures += [self._messages.receive(each, peer, tag, timeout) for peer, each in targets.items()]
        return self._work(futures, list(received.values()))

    def send(self, tensors: list[Tensor], dstRank: int, tag: int = 0) -> Work:
        return self._exchange({dstRank: only(tensors)}, {}, _checked_tag(tag), self._timeout)

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int = 0) -> Work:
        return self._exchange({}, {srcRank: only(tensors)}, _checked_tag(tag), self._timeout)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Work:
        raise InputError("recv on the epic backend needs a source")

    def _by_rank(self, tensors: Any, root: int | None = None) -> dict[int, Tensor]:
        """With a root, only that rank has them."""
        return dict(enumerate(one_for_each(self._comm.size, tensors))) if root in (None, self._comm.rank) else {}

    def gather(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        _, root, timeout = self._options(given, named)
        return self._exchange({root: only(inputs)}, self._by_rank(outputs, root), COLLECTIVE_TAG, timeout)

    def scatter(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        _, root, timeout = self._options(given, named)
        return self._exchange(self._by_rank(inputs, root), {root: only(outputs)}, COLLECTIVE_TAG, timeout)

    # The names that other releases of torch, and its C++ side, use.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single


def _plain_ends(input: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
    data = plain(input)
    return data, data if output is input else plain(output)


def _memory_of(tensor: Tensor) -> int:
    inner: Tensor = getattr(tensor, "elem", tensor)  # The result of a functional collective wraps a tensor.
    return int(inner.untyped_storage().data_ptr())


def _checked_tag(tag: int) -> int:
    if not 0 <= tag < 1 << 31:
        raise InputError(f"a tag must be from 0 to 2^31 - 1, not {tag}")
    return tag
