"""The processes of a lab: objects that live in a node's network namespace, and answer calls from outside it."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import IO, Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from epic.support.errors import EpicError, ToolError
from epic.support.proxies import Proxy

T = TypeVar("T", covariant=True)
P = ParamSpec("P")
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
        method, arguments, keywords = connection.recv()
        connection.send(attempt(partial(getattr(target, method), **keywords), *arguments))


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


class Remote(Generic[T]):
    """The near end of `serve`, for an object of type T."""

    def __init__(self, name: str, connection: Connection, pid: int = 0) -> None:
        self.name, self.connection, self.pid = name, connection, pid

    @classmethod
    def fork(cls, name: str, namespace_pid: int, make: Callable[[], T]) -> Remote[T]:
        near, far = multiprocessing.Pipe()

        def make_inside() -> Any:
            enter_network(namespace_pid)
            return make()

        process = multiprocessing.get_context("fork").Process(target=serve, args=(far, make_inside))
        process.start()
        far.close()
        return cls(name, near, process.pid or 0)

    @property
    def proxy(self) -> T:
        """The object, with methods that wait for their replies."""
        return cast(T, Proxy(self._call))

    def ask(self, method: Callable[Concatenate[T, P], object], *arguments: P.args, **keywords: P.kwargs) -> None:
        """Starts a method, whose reply is for `gather`."""
        self._send(method.__name__, arguments, keywords)

    def _call(self, method: str, *arguments: object) -> Any:
        self._send(method, arguments, {})
        return gather([self], START_SECONDS)[0]

    def _send(self, *request: object) -> None:
        try:
            self.connection.send(request)
        except OSError:
            raise ToolError(f"{self.name} has died") from None

    def reply(self) -> Any:
        try:
            answer = self.connection.recv()
        except (EOFError, OSError):
            raise ToolError(f"{self.name} has died") from None
        if isinstance(answer, EpicError):
            raise answer
        return answer


def gather(
    remotes: Sequence[Remote[object]], seconds: float | None, services: Sequence[Remote[object]] = ()
) -> list[Any]:
    """One reply from each, within a time unless they keep their own. A service replies only by failing."""
    deadline = None if seconds is None else time.monotonic() + seconds
    replies: dict[Remote[object], Any] = {}
    while pending := [remote for remote in remotes if remote not in replies]:
        watched: dict[Any, Remote[object]] = {remote.connection: remote for remote in (*services, *pending)}
        ready = wait(list(watched), None if deadline is None else max(0.0, deadline - time.monotonic()))
        if not ready:
            raise ToolError(f"{pending[0].name} did not answer within {seconds:g} s")
        replies |= {watched[connection]: watched[connection].reply() for connection in ready}
    return [replies[remote] for remote in remotes]


def cpu_seconds(pid: int) -> float:
    """User and system time of a process's threads, from the scheduler's exact count."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
