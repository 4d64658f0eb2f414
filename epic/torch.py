"""Importing this registers the `epic` backend of torch.distributed. It takes CPU tensors only."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from epic.control.client import Membership
from epic.errors import CollectiveError, InputError
from epic.runtime.buffers import view_of
from epic.runtime.collectives import Op, checked_timeout
from epic.runtime.communicator import Communicator

Tensor = Any
_NAME = "epic"
_OPERATORS: dict[str, Op] = {"SUM": "sum", "AVG": "avg", "MIN": "min", "MAX": "max", "PRODUCT": "prod"}
_OPERATORS |= {"BAND": "and", "BOR": "or", "BXOR": "xor"}
_lent: list[Communicator] = []
"""That of `process_group`, while its block runs."""


def _operator(options: Any) -> Op:
    name = (
        "SUM"
        if options is None
        else options.reduceOp.op.name
        if hasattr(options, "reduceOp")
        else dist.ReduceOp(options).op.name
    )
    if name not in _OPERATORS:
        raise InputError(f"the epic backend has no {name} operator")
    return _OPERATORS[name]


class Work(dist.Work):  # type: ignore[misc]
    """Not torch's own wrapper of a future, whose `wait` returns quietly after a failure."""

    def __init__(self, futures: Sequence[Future[Any]], outputs: list[Tensor]) -> None:
        super().__init__()
        self._futures, self._outputs = futures, outputs

    def wait(self, timeout: timedelta | None = None) -> bool:
        for future in self._futures:
            future.result(timeout.total_seconds() if timeout else None)
        return True

    def is_completed(self) -> bool:
        return all(future.done() for future in self._futures)

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> Any:
        done, waiting = torch.futures.Future(), iter(self._futures)

        def advance(_: object = None) -> None:
            if following := next((future for future in waiting if not future.done()), None):
                following.add_done_callback(advance)
            else:
                done.set_result(None)

        # Only an error that is raised in a callback reaches the C++ side of torch.
        concluded = done.then(lambda _: self.result())
        advance()
        return concluded


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def _copy(destination: Tensor, source: Tensor) -> None:
    destination.detach().copy_(source.detach().reshape(destination.shape))


class _Pair:
    """One direction between two ranks: a group of two without a tree, formed when it is first used."""

    def __init__(self, comm: Communicator, sender: int, receiver: int) -> None:
        self._name, self._thread = f"a send from rank {sender} to rank {receiver}", ThreadPoolExecutor(1, "epic-pair")
        self._pair = self._thread.submit(comm.subgroup, (sender, receiver), use_switches=False)

    def carry(self, tensor: Tensor) -> Future[Any]:
        view_of(tensor, writable=False)
        return self._thread.submit(self._broadcast, tensor)

    def _broadcast(self, tensor: Tensor) -> None:
        try:
            self._pair.result().broadcast(tensor)
        except CollectiveError as error:
            raise CollectiveError(f"{self._name} failed. In their own group they are ranks 0 and 1: {error}") from None

    def abort(self) -> None:
        self._pair.add_done_callback(lambda pair: None if pair.exception() else pair.result().abort())

    def close(self) -> None:
        self._thread.shutdown()
        if not self._pair.exception():
            self._pair.result().close()


class ProcessGroupEpic(dist.ProcessGroup):  # type: ignore[misc]
    """The methods are those that torch.distributed calls. Each returns at once, and works in the background."""

    def __init__(self, comm: Communicator) -> None:
        super().__init__(comm.rank, comm.size)
        self._comm, self._name, self._description = comm, "", ""
        self._pairs: dict[tuple[int, int], _Pair] = {}

    def getBackendName(self) -> str:
        return _NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def shutdown(self) -> None:
        for pair in self._pairs.values():
            pair.close()
        if self._comm in _lent:
            self._comm.submit(lambda: None).result()
        else:
            self._comm.close()

    def abort(self) -> None:
        for pair in self._pairs.values():
            pair.abort()
        self._comm.abort()

    def _submit(self, outputs: list[Tensor], inputs: Sequence[Tensor], action: Callable[[], object]) -> Work:
        for tensor in (*inputs, *outputs):
            view_of(tensor, writable=False)  # A tensor that we cannot take is refused at the call.
        return Work([self._comm.submit(action)], outputs)

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> Work:
        op = _operator(opts)
        return self._submit(tensors, (), lambda: [self._comm.allreduce(tensor, op) for tensor in tensors])

    def reduce(self, tensors: list[Tensor], opts: Any) -> Work:
        op, root = _operator(opts), opts.rootRank
        return self._submit(tensors, (), lambda: [self._comm.reduce(tensor, op, root) for tensor in tensors])

    def broadcast(self, tensors: list[Tensor], opts: Any) -> Work:
        root = opts.rootRank
        return self._submit(tensors, (), lambda: [self._comm.broadcast(tensor, root) for tensor in tensors])

    def barrier(self, opts: Any = None) -> Work:
        return self._submit([], (), self._comm.barrier)

    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        pairs = list(zip(inputs, outputs, strict=True))
        return self._submit(outputs, inputs, lambda: [self._comm.allgather(part, out=out) for part, out in pairs])

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input])

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Work:
        def gather() -> None:
            for parts, own in zip(outputs, inputs, strict=True):
                if len({part.numel() for part in parts}) > 1:
                    _copy(parts[self._comm.rank], own)
                    for root, part in enumerate(parts):
                        self._comm.broadcast(part, root)
                    continue
                for part, row in zip(parts, self._comm.allgather(own.detach().reshape(1, own.numel())), strict=True):
                    _copy(part, row)

        return self._submit([part for parts in outputs for part in parts], inputs, gather)

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        op, pairs = _operator(opts), list(zip(inputs, outputs, strict=True))
        return self._submit(
            outputs, inputs, lambda: [self._comm.reduce_scatter(whole, op, out=out) for whole, out in pairs]
        )

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None) -> Work:
        if any(len({part.numel() for part in parts}) > 1 for parts in inputs):
            raise InputError("reduce_scatter on the epic backend needs parts of equal size")
        return self.reduce_scatter_single_coalesced(outputs, list(map(_flatten, inputs)), opts)

    def _carry(self, tensor: Tensor, sender: int, receiver: int) -> Future[Any]:
        if (sender, receiver) not in self._pairs:
            self._pairs[sender, receiver] = _Pair(self._comm, sender, receiver)
        return self._pairs[sender, receiver].carry(tensor)

    def _exchange(self, sent: dict[int, Tensor], received: dict[int, Tensor]) -> Work:
        """Both are by the other rank."""
        rank, outputs = self._comm.rank, list(received.values())
        if rank in sent and rank in received:
            _copy(received.pop(rank), sent.pop(rank))
        futures = [self._carry(tensor, rank, peer) for peer, tensor in sent.items()]
        return Work(futures + [self._carry(tensor, peer, rank) for peer, tensor in received.items()], outputs)

    def send(self, tensors: list[Tensor], destination: int, tag: int = 0) -> Work:
        return self._exchange({destination: _only(tensors, tag)}, {})

    def recv(self, tensors: list[Tensor], source: int, tag: int = 0) -> Work:
        return self._exchange({}, {source: _only(tensors, tag)})

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Work:
        raise InputError("recv on the epic backend needs a source")

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work:
        return self._exchange({opts.rootRank: _only(inputs)}, dict(enumerate(outputs[0] if outputs else ())))

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        return self._exchange(dict(enumerate(inputs[0] if inputs else ())), {opts.rootRank: _only(outputs)})

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        return self._exchange(dict(enumerate(inputs)), dict(enumerate(outputs)))

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_sizes: list[int], input_sizes: list[int], opts: Any = None
    ) -> Work:
        def split(tensor: Tensor, sizes: list[int]) -> list[Tensor]:
            if not sizes and len(tensor) % self._comm.size:
                raise InputError(f"{len(tensor)} rows cannot be split among {self._comm.size} ranks")
            return list(tensor.detach().split(sizes or [len(tensor) // self._comm.size] * self._comm.size))

        return self.alltoall(split(output, output_sizes), split(input, input_sizes))

    # The names that other releases of torch, and its C++ side, use.
    allreduce_coalesced = allreduce
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single


def _only(tensors: list[Tensor], tag: int = 0) -> Tensor:
    """Messages are matched by their order alone, so a tag could not be honoured."""
    if len(tensors) != 1 or tag:
        raise InputError("the epic backend takes one tensor at a time, and no tag but 0")
    return tensors[0]


@contextmanager
def process_group(comm: Communicator) -> Iterator[None]:
    """Runs torch.distributed on a communicator, which stays open afterwards and can then migrate.

    It needs no store, so it does not depend on the host of rank 0.
    """
    if dist.is_initialized():
        raise InputError("torch.distributed is already initialized: use this in place of init_process_group")
    _lent.append(comm)
    try:
        dist.init_process_group(_NAME, store=dist.HashStore(), rank=comm.rank, world_size=comm.size)
        yield
    except BaseException:
        if dist.is_initialized():
            dist.group.WORLD.abort()  # Or its end would wait for calls that the others will never make.
        raise
    finally:
        try:
            if dist.is_initialized():
                dist.destroy_process_group()
        finally:
            _lent.clear()


def _create(options: Any, _: object) -> ProcessGroupEpic:
    rank, size, ranks = options.group_rank, options.group_size, options.global_ranks_in_group
    if _lent:
        return ProcessGroupEpic(_lent[0].subgroup(ranks) if dist.is_initialized() else _lent[0])
    # A restarted job finds its last group's name in the store, so each start counts its way to a new key.
    key = f"{_NAME}/{(options.store.add(f'{_NAME}/arrivals', 1) - 1) // size}"
    if rank == 0:
        options.store.set(key, uuid.uuid4().hex)
    name, timeout = options.store.get(key).decode(), checked_timeout(options.timeout.total_seconds())
    return ProcessGroupEpic(
        Communicator(Membership(name, rank, size, place=ranks[rank] if ranks else rank, timeout=timeout))
    )


dist.Backend.register_backend(_NAME, _create, extended_api=True, devices=["cpu"])
