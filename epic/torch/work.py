"""A call in the background, as torch.distributed hands it to its users."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from epic.support.errors import CollectiveError, InputError
from epic.torch.arguments import Tensor, seconds_of


# A callback may wait for a call of its own, as PowerSGD's do, so it cannot run on the thread that makes the calls.
@cache
def _callbacks(process: int) -> ThreadPoolExecutor:
    """Each process has its own, since a forked child would count on its parent's idle threads."""
    return ThreadPoolExecutor(1024, "epic-callback")


class BackendError(CollectiveError, dist.DistBackendError):  # type: ignore[misc]
    """Programs written for other backends catch RuntimeError."""


class Work(dist.Work):  # type: ignore[misc]
    """Not torch's own wrapper of a future, whose `wait` returns quietly after a failure."""

    def __init__(self, futures: Sequence[Future[Any]], outputs: Sequence[Tensor]) -> None:
        super().__init__()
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
        return BackendError(str(error)) if isinstance(error, CollectiveError) else error

    def result(self) -> list[Tensor]:
        self.wait()
        return self.outputs

    def get_future(self) -> Any:
        done, waiting = torch.futures.Future(), iter(self.futures)
        # Only an error that is raised in a callback reaches the C++ side of torch.
        concluded = done.then(lambda _: self.result())

        def advance(_: object = None) -> None:
            if following := next((future for future in waiting if not future.done()), None):
                following.add_done_callback(advance)
            else:
                _callbacks(self._owner).submit(done.set_result, None)

        if self.is_completed():
            done.set_result(None)
        else:
            advance()
        return concluded
