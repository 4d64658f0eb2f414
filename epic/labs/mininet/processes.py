"""The processes of a lab: objects that live in a node's network namespace, and answer calls from outside it."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import IO, Any

from epic.support.errors import EpicError, ToolError

_CLONE_NEWNET = 0x40000000
START_SECONDS = 120


def serve(connection: Connection, make: Callable[[], Any]) -> None:
    """Makes an object, then calls its methods as asked. Each of these has one reply.

    In between, an object that has the method `work_until` works until the descriptor that it is given is readable.
    """

    def attempt(action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except EpicError as error:
            return error

    target = attempt(make)
    connection.send(target if isinstance(target, EpicError) else None)
    while True:
        if hasattr(target, "work_until") and (failure := attempt(target.work_until, connection.fileno())):
            connection.send(failure)
        method, arguments = connection.recv()
        connection.send(attempt(getattr(target, method), *arguments))


def _enter(namespace: IO[str]) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise ToolError(f"cannot enter a node's namespace: {os.strerror(ctypes.get_errno())}")


def enter_network(pid: int) -> None:
    with open(f"/proc/{pid}/ns/net") as namespace:
        _enter(namespace)


@contextmanager
def visiting_network(pid: int) -> Iterator[None]:
    with open("/proc/self/ns/net") as home:
        enter_network(pid)
        try:
            yield
        finally:
            _enter(home)


class Remote:
    """The near end of `serve`."""

    def __init__(self, name: str, connection: Connection, pid: int = 0) -> None:
        self.name, self.connection, self.pid = name, connection, pid

    @classmethod
    def fork(cls, name: str, namespace_pid: int, make: Callable[[], Any]) -> Remote:
        near, far = multiprocessing.Pipe()

        def make_inside() -> Any:
            enter_network(namespace_pid)
            return make()

        process = multiprocessing.get_context("fork").Process(target=serve, args=(far, make_inside))
        process.start()
        far.close()
        return cls(name, near, process.pid or 0)

    def ask(self, method: str, *arguments: Any) -> None:
        try:
            self.connection.send((method, arguments))
        except OSError:
            raise ToolError(f"{self.name} has died") from None

    def call(self, method: str, *arguments: Any) -> Any:
        self.ask(method, *arguments)
        return gather([self], START_SECONDS)[0]

    def reply(self) -> Any:
        try:
            answer = self.connection.recv()
        except (EOFError, OSError):
            raise ToolError(f"{self.name} has died") from None
        if isinstance(answer, EpicError):
            raise answer
        return answer


def gather(remotes: Sequence[Remote], seconds: float | None, services: Sequence[Remote] = ()) -> list[Any]:
    """One reply from each, within a time unless they keep their own. A service replies only by failing."""
    deadline = None if seconds is None else time.monotonic() + seconds
    replies: dict[Remote, Any] = {}
    while pending := [remote for remote in remotes if remote not in replies]:
        watched: dict[Any, Remote] = {remote.connection: remote for remote in (*services, *pending)}
        ready = wait(list(watched), None if deadline is None else max(0.0, deadline - time.monotonic()))
        if not ready:
            raise ToolError(f"{pending[0].name} did not answer within {seconds:g} s")
        replies |= {watched[connection]: watched[connection].reply() for connection in ready}
    return [replies[remote] for remote in remotes]


def cpu_seconds(pid: int) -> float:
    """User and system time of a process's threads, from the scheduler's exact count."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
