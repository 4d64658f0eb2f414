"""A call in the background, as torch.distributed hands it to its users."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from epic.support.errors import CollectiveError, InputError
from epic.torch.arguments import Tensor, seconds_of
from epic.torch.tracing import untraced


# A callback may wait for a call of its own, as PowerSGD's do, so it cannot run on the thread that makes the calls.
@cache
def _callbacks(process: int) -> ThreadPoolExecutor:
    """Each process has its own, since a forked child would count on its parent's idle threads."""
    return ThreadPoolExecutor(1024, "epic-callback")


def after(futures: Sequence[Future[Any]], action: Callable[[], object], *, apart: bool) -> Future[None]:
    """Runs the action when all have finished: on a thread `apart`, or else on that which finished the last."""
    outcome: Future[None] = Future()
    waiting = iter(futures)

    def act() -> None:
        try:
            action()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    def advance(_: object = None) -> None:
        if following := next((future for future in waiting if not future.done()), None):
            following.add_done_callback(advance)
        elif apart and threading.main_thread().is_alive():  # Once Python is ending, a pool takes no more.
            _callbacks(os.getpid()).submit(act)
        else:
            act()

    advance()
    return outcome


def _is_timeout(error: BaseException) -> bool:
    return "timed out" in str(error)


class BackendError(CollectiveError, dist.DistBackendError):  # type: ignore[misc]
    """Programs written for other backends catch RuntimeError."""


@untraced
class Work(dist.Work):  # type: ignore[misc]
    """Not torch's own wrapper of a future, whose `wait` returns quietly after a failure."""

    def __init__(
        self,
        futures: Sequence[Future[Any]],
        outputs: Sequence[Tensor],
        device: Any = None,
        sender: Future[int] | None = None,
    ) -> None:
        super().__init__()
        self.device, self._sender = device, sender
        self.futures, self.outputs, self._owner = futures, list(outputs), os.getpid()

    def wait(self, timeout: timedelta | None = None) -> bool:
        unfinished = not self.is_completed() and wait(self.futures, seconds_of(timeout), FIRST_EXCEPTION).not_done
        if error := self.exception():
            raise error
        if unfinished:
            raise BackendError(f"the wait timed out after {seconds_of(timeout):g} s; the call goes on")
        return True

    def is_completed(self) -> bool:
        """Every way of waiting asks this first. In a forked child the answer would never change."""
        is_completed = all(future.done() for future in self.futures)
        if not is_completed and os.getpid() != self._owner:
            raise InputError(f"this call belongs to process {self._owner}, and a forked child cannot wait for it")
        return is_completed

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        error = next(filter(None, (future.exception() for future in self.futures if future.done())), None)
        if not isinstance(error, CollectiveError):
            return error
        advice = ". If no rank is at fault, give the process group a longer timeout than that"
        return BackendError(f"{error}{advice if _is_timeout(error) else ''}")

    def result(self) -> list[Tensor]:
        self.wait()
        return self.outputs

    def synchronize(self) -> None:
        """A call that has completed has left its result on the device, so no stream has anything to wait for."""
        self.wait()

    block_current_stream = synchronize

    def _source_rank(self) -> int:
        if self._sender is None:
            raise InputError("only a receive has a source")
        self.wait()
        return self._sender.result()

    source_rank = _source_rank

    def get_future(self) -> Any:
        return self._future_of(self.result)

    def get_future_result(self) -> Any:
        """Its value is that of a `WorkResult`."""
        return self._future_of(self._outcome)

    def _outcome(self) -> int:
        results, error = torch._C._distributed_c10d.WorkResult, self.exception()
        return int(results.SUCCESS if error is None else results.TIMEOUT if _is_timeout(error) else results.COMM_ERROR)

    def _future_of(self, value: Callable[[], object]) -> Any:
        # One that knows its device orders the kernels of its callbacks before those of whoever waits for it.
        done = torch.futures.Future(devices=[self.device] if self.device else None)
        # Only an error that is raised in a callback reaches the C++ side of torch.
        concluded = done.then(lambda _: value())
        if self.is_completed():
            done.set_result(None)
        else:
            after(self.futures, lambda: done.set_result(None), apart=True)
        return concluded
