"""Matches the messages that reach a rank with its receives. Each takes the oldest of the other kind that fits it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from epic.runtime.arrays import Array
from epic.support.errors import CollectiveError


class Message(NamedTuple):
    source: int
    tag: int
    description: str
    payload: Array


@dataclass(eq=False)
class Request:
    """A send or a receive. Its future's result is the rank that sent the message."""

    source: int | None
    """None for a receive from any rank."""
    tag: int
    description: str
    array: Array
    timeout: float
    prepare: Callable[[], None] | None = None
    """Fills the array of a send, just before it goes."""
    future: Future[int] = field(default_factory=Future)

    def as_bytes(self) -> Array:
        """A copy only if the array is strided."""
        return np.ascontiguousarray(self.array).reshape(-1).view(np.uint8)

    def takes(self, source: int, tag: int) -> bool:
        return self.tag == tag and self.source in (None, source)

    def fill(self, message: Message) -> None:
        if message.description != self.description:
            reason = f"a message of {message.description} came for a receive of {self.description}"
            return self.future.set_exception(CollectiveError(reason))
        if not np.may_share_memory(message.payload, self.array):
            self.array[...] = message.payload.view(self.array.dtype).reshape(self.array.shape)
        self.future.set_result(message.source)


class Mailbox:
    def __init__(self, rank: int) -> None:
        self._rank, self._changed = rank, threading.Condition()
        self._posted: list[Request] = []
        self._early: list[Message] = []
        self._ends: dict[int | None, CollectiveError] = {}
        """By source, why nothing more will come from it."""
        self._unbounded: set[int] = set()
        """The sources whose lines wait without a timeout."""

    def post(self, request: Request) -> None:
        with self._changed:
            index = next((i for i, each in enumerate(self._early) if request.takes(each.source, each.tag)), None)
            message, end = None if index is None else self._early.pop(index), self._ends.get(request.source)
            if message is None and end is None:
                self._posted.append(request)
                self._changed.notify_all()
                if request.source in (None, self._rank, *self._unbounded):
                    self._start_timer(request)
        if message:
            request.fill(message)
        elif end:
            request.future.set_exception(end)

    def claim(self, source: int, tag: int) -> Request | None:
        """The receive for a message that is on its way. The caller must then complete it."""
        with self._changed:
            request = next((each for each in self._posted if each.takes(source, tag)), None)
            if request:
                self._posted.remove(request)
            return request

    def deliver(self, message: Message) -> None:
        with self._changed:
            if not (request := self.claim(message.source, message.tag)):
                self._early.append(message)
        if request:
            request.fill(message)

    def await_demand(self, source: int) -> Request | None:
        """Waits for a receive that this source could answer, or for its end. One that names it comes first."""

        def demands() -> list[Request]:
            return [each for wanted in (source, None) for each in self._posted if each.source == wanted]

        with self._changed:
            self._unbounded.discard(source)
            self._changed.wait_for(lambda: source in self._ends or demands())
            request = None if source in self._ends else demands()[0]
            if request and request.source is None:
                self._unbounded.add(source)
            return request

    @property
    def wants_any_source(self) -> bool:
        with self._changed:
            return any(each.source is None for each in self._posted)

    def end(self, source: int | None, error: CollectiveError) -> None:
        """Fails the receives that name this source, now and later."""
        with self._changed:
            error = self._ends.setdefault(source, error)
            failed = [each for each in self._posted if each.source == source]
            self._posted = [each for each in self._posted if each.source != source]
            self._changed.notify_all()
        for request in failed:
            request.future.set_exception(error)

    def _start_timer(self, request: Request) -> None:
        """For a receive whose timeout no line watches."""
        timer = threading.Timer(request.timeout, self._expire, [request])
        timer.daemon = True
        timer.start()
        request.future.add_done_callback(lambda _: timer.cancel())

    def _expire(self, request: Request) -> None:
        with self._changed:
            if request not in self._posted:
                return
            self._posted.remove(request)
        source = {None: "any rank", self._rank: "this rank itself"}.get(request.source, f"rank {request.source}")
        request.future.set_exception(CollectiveError(f"a receive from {source} timed out after {request.timeout:g} s"))
