"""Messages from one rank to another. Each direction is a group of two without a tree, formed when it is first used.

A message is a header and then its bytes. One that has come before its receive waits in memory, so that it does not
hold up those with other tags.
"""

from __future__ import annotations

import atexit
import struct
import threading
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from epic.control.client.session import DEFAULT_TIMEOUT
from epic.runtime.arrays import Array
from epic.runtime.buffers import view_of
from epic.runtime.communicator import Communicator
from epic.support.errors import CollectiveError, InputError

COLLECTIVE_TAG = -1
"""Keeps the parts of a collective from matching a program's own messages."""
_HEADER = struct.Struct("!qQ48s")
_DESTROYED = "the process group was destroyed"


class _Message(NamedTuple):
    tag: int
    description: str
    payload: Array


@dataclass(eq=False)
class _Request:
    tag: int
    description: str
    array: Array
    timeout: float | None
    future: Future[None] = field(default_factory=Future)

    def as_bytes(self) -> Array:
        """A copy only if the array is strided."""
        return np.ascontiguousarray(self.array).reshape(-1).view(np.uint8)

    def fill(self, message: _Message) -> None:
        if message.description != self.description:
            reason = f"a message of {message.description} came for a receive of {self.description}"
            return self.future.set_exception(CollectiveError(reason))
        if not np.may_share_memory(message.payload, self.array):
            self.array[...] = message.payload.view(self.array.dtype).reshape(self.array.shape)
        self.future.set_result(None)


class _Line:
    """One rank's end of one direction. `_requests` are its sends or its receives; on a line to itself, the latter."""

    def __init__(self, comm: Communicator, sender: int, receiver: int) -> None:
        self._comm, self._ranks = comm, (sender, receiver)
        self._is_sending = comm.rank != receiver
        self._changed = threading.Condition()
        self._requests: list[_Request] = []
        self._early: list[_Message] = []
        self._pair: Communicator | None = None
        self._end: CollectiveError | None = None
        self.formed: Future[None] = Future()
        # A daemon, so that a receive which nobody answers does not keep the process from ending.
        self._thread = threading.Thread(target=self._serve, name="epic-line", daemon=True)
        if sender != receiver:
            self._thread.start()

    def post(self, request: _Request) -> Future[None]:
        with self._changed:
            index = next((i for i, message in enumerate(self._early) if message.tag == request.tag), None)
            message = None if index is None else self._early.pop(index)
            if message is None and self._end:
                request.future.set_exception(self._end)
            elif message is None:
                self._requests.append(request)
                self._changed.notify()
        if message:
            request.fill(message)
        return request.future

    def deliver(self, message: _Message) -> None:
        with self._changed:
            if request := self._first_for(message.tag):
                self._requests.remove(request)
            else:
                self._early.append(message)
        if request:
            request.fill(message)

    def finish(self) -> None:
        """Waits for what other ranks count on: sends, and the parts of collectives."""
        with self._changed:
            owed = [each.future for each in self._requests if self._is_sending or each.tag == COLLECTIVE_TAG]
        wait(owed)

    def end(self, reason: str) -> None:
        with self._changed:
            self._end, pair, is_busy = self._end or CollectiveError(reason), self._pair, bool(self._requests)
            self._changed.notify()
            if pair and is_busy:
                pair.abort()  # The thread fails the requests, once nothing touches their memory.
        if not pair:
            self._fail_requests()

    def close(self) -> None:
        if self._comm._is_inherited:
            return
        self.end(_DESTROYED)
        if self._pair:
            self._thread.join()

    def _first_for(self, tag: int) -> _Request | None:
        return next((each for each in self._requests if each.tag == tag), None)

    def _fail_requests(self) -> None:
        with self._changed:
            requests, self._requests = self._requests, []
        for request in requests:
            request.future.set_exception(self._end)

    def _serve(self) -> None:
        try:
            pair = self._pair = self._comm.subgroup(self._ranks, use_switches=False)
            atexit.register(self.close)  # It runs before the pair's own, which would wait for the current call.
            self.formed.set_result(None)
            while request := self._next_request():
                (self._send if self._is_sending else self._receive)(pair, request)
        except Exception as error:
            name = "a send from rank {} to rank {}".format(*self._ranks)
            with self._changed:
                reason = f"{name} failed. In their own group they are ranks 0 and 1: {error}"
                self._end = self._end or CollectiveError(reason)
            if not self._pair:
                self.formed.set_exception(self._end)
        self._fail_requests()
        if self._pair:
            self._pair.close()
            atexit.unregister(self.close)

    def _next_request(self) -> _Request | None:
        with self._changed:
            self._changed.wait_for(lambda: self._end or self._requests)
            return None if self._end else self._requests[0]

    def _send(self, pair: Communicator, request: _Request) -> None:
        payload = request.as_bytes()
        pair.broadcast(_HEADER.pack(request.tag, payload.size, request.description.encode()), timeout=request.timeout)
        pair.broadcast(payload, timeout=request.timeout)
        with self._changed:
            self._requests.remove(request)
        request.future.set_result(None)

    def _receive(self, pair: Communicator, oldest: _Request) -> None:
        tag, size, text = _HEADER.unpack(pair.broadcast(bytearray(_HEADER.size), timeout=oldest.timeout))
        description = text.rstrip(b"\0").decode()
        with self._changed:
            request = self._first_for(tag)
        is_direct = request and request.description == description and request.array.flags.c_contiguous
        payload = request.as_bytes() if request and is_direct else np.empty(size, np.uint8)
        self.deliver(_Message(tag, description, pair.broadcast(payload, timeout=oldest.timeout)))


class Messages:
    """Those between two ranks with the same tag are matched in order."""

    def __init__(self, comm: Communicator) -> None:
        self._comm, self._lock = comm, threading.Lock()
        self._lines: dict[tuple[int, int], _Line] = {}
        self._has_ended = False

    def send(self, buffer: Any, destination: int, tag: int, timeout: float | None) -> Future[None]:
        request, line = _request(buffer, tag, timeout), self._line(self._comm.rank, destination)
        if destination != self._comm.rank:
            return line.post(request)
        line.deliver(_Message(tag, request.description, request.as_bytes().copy()))
        request.future.set_result(None)
        return request.future

    def receive(self, buffer: Any, source: int, tag: int, timeout: float | None) -> Future[None]:
        line = self._line(source, self._comm.rank)
        future = line.post(_request(buffer, tag, timeout))
        if source == self._comm.rank and not future.done():
            timer = threading.Timer(timeout or DEFAULT_TIMEOUT, line.end, ["a receive from this rank itself timed out"])
            timer.daemon = True
            timer.start()
            future.add_done_callback(lambda _: timer.cancel())
        return future

    def connect(self, sender: int, receiver: int) -> None:
        """Forms their group now, if it is not there yet. Both call it."""
        self._line(sender, receiver).formed.result()

    def abort(self) -> None:
        for line in self._end():
            line.end("the process group was aborted")

    def close(self) -> None:
        """Receives that are still waiting fail."""
        lines = self._end()
        for line in lines:
            line.finish()
        for line in lines:
            line.end(_DESTROYED)  # They then close side by side.
        for line in lines:
            line.close()

    def _end(self) -> list[_Line]:
        with self._lock:
            self._has_ended = True
            return list(self._lines.values())

    def _line(self, sender: int, receiver: int) -> _Line:
        with self._lock:
            if self._has_ended:
                raise InputError("the process group has been destroyed or aborted")
            if (sender, receiver) not in self._lines:
                self._lines[sender, receiver] = _Line(self._comm, sender, receiver)
            return self._lines[sender, receiver]


def _request(buffer: Any, tag: int, timeout: float | None) -> _Request:
    view = view_of(buffer, writable=False)
    return _Request(tag, f"{view.type_name}[{view.array.size}]", view.array, timeout)
