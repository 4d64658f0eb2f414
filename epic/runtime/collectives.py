"""The calls of one rank of one group, on users' buffers."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal, ParamSpec, TypeVar

from epic.control.client.session import Membership
from epic.control.messages import Calls
from epic.ir.host import Call, Counters
from epic.ir.types import Algorithm, DType, Kind, Operator
from epic.runtime.arguments import checked_timeout, counts_of
from epic.runtime.arrays import address_of
from epic.runtime.buffers import empty_like, empty_part, empty_whole, view_of
from epic.runtime.comm import Comm
from epic.runtime.staging import Staged, stage, stage_uneven
from epic.support.errors import CollectiveError, EpicError, InputError

B = TypeVar("B")
C = TypeVar("C", bound="Collectives")
T = TypeVar("T")
P = ParamSpec("P")
Op = Literal["sum", "avg", "min", "max", "prod", "and", "or", "xor"]
_BARRIER = Call(Kind.BARRIER, DType.UINT8, Operator.SUM, 0, Algorithm.AUTO, 0, 0)


def open_comm(membership: Membership, record_flags: int) -> Comm:
    try:
        comm = Comm(membership.config, membership.member.rank, membership.options, record_flags)
    except BaseException:
        membership.leave()
        raise
    membership.follow(comm)
    return comm


def close_comm(comm: Comm, membership: Membership) -> None:
    membership.stop_following()
    comm.close()
    membership.leave()


class Collectives:
    """A communicator without subgroups or migration, and so what a migration itself is built on."""

    rank: int
    size: int

    def __init__(self, membership: Membership, *, record_flags: int = 0) -> None:
        self.rank, self.size = membership.member.rank, membership.config.ranks
        self._membership, self._timeout = membership, membership.options.timeout_ns / 1e9
        self._comm = open_comm(membership, record_flags)
        self._worker = ThreadPoolExecutor(1, "epic", self._mark_worker)
        self._worker_id = self._failed = 0
        self._latest: Future[Any] | None = None
        self._lock, self._is_closed, self._owner = threading.Lock(), False, os.getpid()
        atexit.register(self.close)

    def allreduce(
        self,
        data: B,
        op: Op = "sum",
        *,
        out: B | None = None,
        timeout: float | None = None,
        tolerance: str | None = None,
    ) -> B:
        return self._run(Kind.ALLREDUCE, data, data if out is None else out, op, 0, timeout, tolerance)

    def reduce(
        self,
        data: B,
        op: Op = "sum",
        root: int = 0,
        *,
        out: B | None = None,
        timeout: float | None = None,
        tolerance: str | None = None,
    ) -> B:
        """Only the root's buffer changes."""
        return self._run(Kind.REDUCE, data, data if out is None else out, op, root, timeout, tolerance)

    def broadcast(self, data: B, root: int = 0, *, out: B | None = None, timeout: float | None = None) -> B:
        return self._run(Kind.BROADCAST, data, data if out is None else out, "sum", root, timeout)

    def reduce_scatter(
        self,
        data: B,
        op: Op = "sum",
        *,
        out: B | None = None,
        timeout: float | None = None,
        tolerance: str | None = None,
    ) -> B:
        """Rank r gets the r-th of equal parts. Without `out` it is new, and split along the first axis if it can be."""
        out = empty_part(data, self.size) if out is None else out
        return self._run(Kind.REDUCE_SCATTER, data, out, op, 0, timeout, tolerance)

    def allgather(self, data: B, *, out: B | None = None, timeout: float | None = None) -> B:
        """All ranks' data in rank order. Without `out` it is a new array, joined along the first axis."""
        return self._run(Kind.ALLGATHER, data, empty_whole(data, self.size) if out is None else out, "sum", 0, timeout)

    def reduce_scatter_with_allgather(
        self,
        data: B,
        own: T,
        op: Op = "sum",
        *,
        out: B | None = None,
        gathered: T | None = None,
        timeout: float | None = None,
        tolerance: str | None = None,
    ) -> tuple[B, T]:
        """`reduce_scatter(data, op, out=out)` and `allgather(own, out=gathered)`, both in flight at once."""
        self._await_submitted()
        out = empty_part(data, self.size) if out is None else out
        gathered = empty_whole(own, self.size) if gathered is None else gathered
        scatter = stage(self.rank, self.size, Kind.REDUCE_SCATTER, data, out, op, 0, tolerance)
        gather = stage(self.rank, self.size, Kind.ALLGATHER, own, gathered, "sum", 0, None)
        call = replace(
            scatter.call,
            gather_type=gather.call.type,
            gather_count=gather.call.count,
            gather_input=address_of(gather.input),
            gather_output=address_of(gather.output),
        )
        self._execute(call, address_of(scatter.input), address_of(scatter.output), timeout)
        scatter.write_back()
        gather.write_back()
        return out, gathered

    def alltoall(
        self,
        data: B,
        *,
        out: B | None = None,
        send_counts: Sequence[int] | None = None,
        receive_counts: Sequence[int] | None = None,
        timeout: float | None = None,
    ) -> B:
        """Rank r gets the r-th part of every rank's data, in rank order. Without `out` the result is new.

        The parts are equal, unless the counts say how many elements go to each rank, and come from each.
        """
        if send_counts is None and receive_counts is None:
            out = empty_like(data, view_of(data, writable=False).array.shape) if out is None else out
            return self._run(Kind.ALLTOALL, data, out, "sum", 0, timeout)
        self._await_submitted()
        sent = counts_of(send_counts, self.size, "send_counts")
        received = counts_of(receive_counts, self.size, "receive_counts")
        out = empty_like(data, (sum(received),)) if out is None else out
        self._carry_out(stage_uneven(data, out, sent, received), timeout)
        return out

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
    def calls(self) -> tuple[Calls, ...]:
        """This rank's calls so far, added up by collective, type and path, with why any stayed on the hosts."""
        self._require_owner()
        return self._comm.calls()

    @property
    def uses_switches(self) -> bool:
        """Whether a large float32 allreduce would now go through switches. Not if they refused the group, or failed."""
        call = Call(Kind.ALLREDUCE, DType.FLOAT32, Operator.SUM, 0, Algorithm.AUTO, 0, 1 << 20)
        self._require_owner()
        with self._lock:
            return not self._is_closed and self._comm.algorithm_for(call).uses_switches

    @property
    def transport(self) -> str:
        """How its packets travel: by `verbs`, or in `software`."""
        return "verbs" if self._membership.uses_verbs else "software"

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
                close_comm(self._comm, self._membership)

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

    def _run(
        self, kind: Kind, data: Any, out: B, op: str, root: int, timeout: float | None, tolerance: str | None = None
    ) -> B:
        self._await_submitted()
        self._carry_out(stage(self.rank, self.size, kind, data, out, op, root, tolerance), timeout)
        return out

    def _carry_out(self, staged: Staged, timeout: float | None) -> None:
        address = address_of(staged.input)
        self._execute(
            staged.call, address, address if staged.output is staged.input else address_of(staged.output), timeout
        )
        staged.write_back()

    def _execute(self, call: Call, input_address: int, output_address: int, timeout: float | None) -> None:
        with self._lock:
            seconds = self._timeout if timeout is None else checked_timeout(timeout)
            self._comm.set_timeout(seconds)
            if self._membership.may_take_turns:
                with ExitStack() as turn:
                    self._call(self._in_turn(turn, call, seconds), input_address, output_address)
            else:
                self._call(call, input_address, output_address)
            if self._comm.failed != self._failed:
                self._failed = self._comm.failed
                self._membership.follower.look()

    def _call(self, call: Call, input_address: int, output_address: int) -> None:
        try:
            self._comm.execute(call, input_address, output_address)
        except CollectiveError as error:
            if not self._membership.is_aborted and (loss := self._membership.loss()):
                raise CollectiveError(loss) from error
            raise

    def _in_turn(self, turn: ExitStack, call: Call, seconds: float) -> Call:
        """The call as it may run, once the manager has been asked for any turn that it needs."""
        generation = self._comm.next_generation()
        if not (self._membership.follower.takes_turns(generation) and self._comm.planned_algorithm(call).uses_switches):
            return call
        try:
            is_granted = turn.enter_context(self._membership.turn(generation, seconds))
            return call if is_granted else replace(call, algorithm=Algorithm.AUTO_ON_HOSTS)
        except BaseException as error:
            self.abort()  # This rank no longer knows what the others were told.
            raise CollectiveError(str(error)) if isinstance(error, EpicError) else error from None
