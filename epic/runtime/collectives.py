"""The calls of one rank of one group, on users' buffers."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, ParamSpec, TypeVar

import numpy as np

from epic.control.client.session import Membership
from epic.ir.host import Call, Counters
from epic.ir.types import Algorithm, DType, Kind, Operator
from epic.runtime.arguments import checked_timeout, whole_number
from epic.runtime.arrays import Array, address_of
from epic.runtime.buffers import View, empty_like, view_of
from epic.runtime.comm import Comm
from epic.support.errors import CollectiveError, EpicError, InputError, suggest

B = TypeVar("B")
C = TypeVar("C", bound="Collectives")
T = TypeVar("T")
P = ParamSpec("P")
Op = Literal["sum", "avg", "min", "max", "prod", "and", "or", "xor"]
_ON_BOOLEANS = {Operator.SUM: Operator.OR, Operator.PROD: Operator.AND, Operator.AVG: None}
_BARRIER = Call(Kind.BARRIER, DType.UINT8, Operator.SUM, 0, Algorithm.AUTO, 0, 0)
_interned_call = lru_cache(maxsize=1024)(Call)


def open_comm(membership: Membership, record_flags: int) -> Comm:
    try:
        return Comm(membership.config, membership.member.rank, membership.options, record_flags)
    except BaseException:
        membership.leave()
        raise


class Collectives:
    """A communicator without subgroups or migration, and so what a migration itself is built on."""

    rank: int
    size: int

    def __init__(self, membership: Membership, *, record_flags: int = 0) -> None:
        self.rank, self.size = membership.member.rank, membership.config.ranks
        self._membership, self._timeout = membership, membership.options.timeout_ns / 1e9
        self._comm = open_comm(membership, record_flags)
        self._worker = ThreadPoolExecutor(1, "epic", self._mark_worker)
        self._worker_id = 0
        self._latest: Future[Any] | None = None
        self._lock, self._is_closed, self._owner = threading.Lock(), False, os.getpid()
        atexit.register(self.close)

    def allreduce(self, data: B, op: Op = "sum", *, out: B | None = None, timeout: float | None = None) -> B:
        return self._run(Kind.ALLREDUCE, data, data if out is None else out, op, 0, timeout)

    def reduce(
        self, data: B, op: Op = "sum", root: int = 0, *, out: B | None = None, timeout: float | None = None
    ) -> B:
        """Only the root's buffer changes."""
        return self._run(Kind.REDUCE, data, data if out is None else out, op, root, timeout)

    def broadcast(self, data: B, root: int = 0, *, out: B | None = None, timeout: float | None = None) -> B:
        return self._run(Kind.BROADCAST, data, data if out is None else out, "sum", root, timeout)

    def reduce_scatter(self, data: B, op: Op = "sum", *, out: B | None = None, timeout: float | None = None) -> B:
        """Rank r gets the r-th of equal parts. Without `out` it is new, and split along the first axis if it can be."""
        if out is None:
            array = view_of(data, writable=False).array
            shape = array.shape if array.ndim and array.shape[0] % self.size == 0 else (array.size,)
            out = empty_like(data, (shape[0] // self.size, *shape[1:]))
        return self._run(Kind.REDUCE_SCATTER, data, out, op, 0, timeout)

    def allgather(self, data: B, *, out: B | None = None, timeout: float | None = None) -> B:
        """All ranks' data in rank order. Without `out` it is a new array, joined along the first axis."""
        if out is None:
            shape = view_of(data, writable=False).array.shape or (1,)
            out = empty_like(data, (shape[0] * self.size, *shape[1:]))
        return self._run(Kind.ALLGATHER, data, out, "sum", 0, timeout)

    def barrier(self, *, timeout: float | None = None) -> None:
        self._await_submitted()
        self._execute(_BARRIER, 0, 0, timeout)

    def submit(self, function: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> Future[T]:
        """Makes calls in the background, in order: `comm.submit(comm.allreduce, array)`. Blocking calls queue too."""
        self._require_owner()
        if self._is_closed:
            raise InputError("the communicator is closed")
        self._latest = future = self._worker.submit(function, *arguments, **keywords)
        return future

    @property
    def hosts(self) -> tuple[str, ...]:
        """Each rank's host, by its name in the fabric."""
        return self._membership.hosts

    @property
    def counters(self) -> Counters:
        self._require_owner()
        with self._lock:
            return self._comm.counters()

    @property
    def uses_switches(self) -> bool:
        """Whether a large float32 allreduce would now go through switches. Not if they refused the group, or failed."""
        call = Call(Kind.ALLREDUCE, DType.FLOAT32, Operator.SUM, 0, Algorithm.AUTO, 0, 1 << 20)
        self._require_owner()
        with self._lock:
            return not self._is_closed and self._comm.algorithm_for(call).uses_switches

    @property
    def _is_inherited(self) -> bool:
        return os.getpid() != self._owner

    def _require_owner(self) -> None:
        """Before any lock is taken, since one that was held at the fork stays so in the child."""
        if os.getpid() != self._owner:
            raise InputError(f"this communicator belongs to process {self._owner}, and a forked child cannot use it")

    def abort(self) -> None:
        """Makes the current call and all later ones fail. Any thread may call it."""
        if not self._is_closed and not self._is_inherited:
            self._membership.is_aborted = True
            self._comm.abort()

    def close(self) -> None:
        """Waits for submitted calls, and leaves the group. In a forked child it does nothing."""
        if not self._is_closed and not self._is_inherited:
            self._is_closed = True
            atexit.unregister(self.close)
            self._worker.shutdown(wait=threading.get_ident() != self._worker_id)
            with self._lock:
                if self._comm.has_fallen_back:
                    self._membership.fall_back()
                self._comm.close()
            self._membership.leave()

    def __enter__(self: C) -> C:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type and not self._is_inherited and self._latest and not self._latest.done():
            self.abort()
        self.close()

    def _mark_worker(self) -> None:
        self._worker_id = threading.get_ident()

    def _await_submitted(self) -> None:
        self._require_owner()
        if self._latest and threading.get_ident() != self._worker_id:
            wait([self._latest])

    def _run(self, kind: Kind, data: Any, out: B, op: str, root: int, timeout: float | None) -> B:
        self._await_submitted()
        root = root if type(root) is int else whole_number(root, "the root")
        gets_result = not kind.ends_at_root or self.rank == root
        is_untouched = kind.starts_at_root and self.rank == root and out is data
        is_written = gets_result and not is_untouched
        source = view_of(data, writable=is_written and out is data)
        target = source if out is data else view_of(out, writable=is_written)
        call = self._describe(kind, source, target, op, root)
        input = source.staged()
        output = input if out is data or is_untouched else target.staged()
        if is_untouched and not output.flags.writeable:
            output = output.copy()
        elif output is not input and not self._is_in_place(kind, input, output):
            input = input.copy() if np.may_share_memory(input, output) else input
        address = address_of(input)
        self._execute(call, address, address if output is input else address_of(output), timeout)
        if output is not target.array and is_written:
            target.array[...] = output
        return out

    def _execute(self, call: Call, input_address: int, output_address: int, timeout: float | None) -> None:
        with self._lock:
            seconds = self._timeout if timeout is None else checked_timeout(timeout)
            self._comm.set_timeout(seconds)
            if self._membership.takes_turns and self._comm.planned_algorithm(call).uses_switches:
                with ExitStack() as turn:
                    chosen = (
                        call if self._begin_turn(turn, seconds) else replace(call, algorithm=Algorithm.AUTO_ON_HOSTS)
                    )
                    self._call(chosen, input_address, output_address)
            else:
                self._call(call, input_address, output_address)
            if self._comm.has_fallen_back:
                self._membership.fall_back()

    def _call(self, call: Call, input_address: int, output_address: int) -> None:
        try:
            self._comm.execute(call, input_address, output_address)
        except CollectiveError as error:
            if not self._membership.is_aborted and (loss := self._membership.loss()):
                raise CollectiveError(loss) from error
            raise

    def _begin_turn(self, turn: ExitStack, seconds: float) -> bool:
        try:
            return turn.enter_context(self._membership.turn(seconds))
        except BaseException as error:
            self.abort()  # This rank no longer knows what the others were told.
            raise CollectiveError(str(error)) if isinstance(error, EpicError) else error from None

    def _is_in_place(self, kind: Kind, input: Array, output: Array) -> bool:
        part, whole = (input, output) if kind.gathers else (output, input)
        offset = self.rank * part.nbytes if kind.scatters or kind.gathers else 0
        return address_of(part) == address_of(whole) + offset

    def _describe(self, kind: Kind, source: View, target: View, op: str, root: int) -> Call:
        length, dtype = source.array.size, source.dtype
        if kind.scatters and length % self.size:
            raise InputError(f"{length} elements cannot be split among {self.size} ranks")
        if (target.type_name, target.array.size) != (source.type_name, kind.output_length(length, self.size)):
            needed = f"{source.type_name}[{kind.output_length(length, self.size)}]"
            raise InputError(f"the output is {target.type_name}[{target.array.size}], but {kind} gives {needed}")
        if not 0 <= root < self.size:
            raise InputError(f"there is no rank {root} to be the root: the group has {self.size}")
        try:
            operator: Operator | None = Operator(op)
        except ValueError:
            raise InputError(f"unknown operator {op!r}: {suggest(str(op), map(str, Operator))}") from None
        if dtype is None and not kind.reduces:
            dtype, length = DType.UINT8, source.array.nbytes
        elif source.type_name == "bool":
            dtype, operator = DType.UINT8, _ON_BOOLEANS.get(Operator(op), operator)
        if dtype is None or operator is None:
            raise InputError(f"{op} is not defined on {source.type_name}")
        return _interned_call(kind, dtype, operator, root, Algorithm.AUTO, 0, length)
