"""A thread that forwards packets in C, and makes other threads' calls in between."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from epic.support.errors import ToolError

_CALL_SECONDS = 30


class Turns:
    def __init__(self, name: str, work_until: Callable[[int], object]) -> None:
        """`work_until` returns when the descriptor that it is given is readable."""
        self._name, self._work_until = name, work_until
        self._calls: queue.SimpleQueue[tuple[Future[Any], Any, tuple[Any, ...]] | None] = queue.SimpleQueue()
        self._wake = os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_CLOEXEC)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def call(self, function: Any, *arguments: Any) -> Any:
        result: Future[Any] = Future()
        self._calls.put((result, function, arguments))
        os.eventfd_write(self._wake, 1)
        if not wait([result], _CALL_SECONDS).done:
            raise ToolError(f"{self._name} has stopped")
        return result.result()

    def stop(self) -> None:
        self._calls.put(None)
        os.eventfd_write(self._wake, 1)
        self._thread.join()

    def _serve(self) -> None:
        while True:
            self._work_until(self._wake)
            os.eventfd_read(self._wake)
            if (call := self._calls.get()) is None:
                return
            result, function, arguments = call
            try:
                result.set_result(function(*arguments))
            except Exception as error:
                result.set_exception(error)
