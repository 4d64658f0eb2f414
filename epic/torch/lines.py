"""The way from one rank to another: a group of two without a tree, and a thread at each end.

A message is a header and then its bytes. One that has come before its receive waits in memory, so that it does not
hold up those with other tags.
"""

from __future__ import annotations

import atexit
import math
import struct
import threading
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import Future

import numpy as np

from epic.runtime.communicator import Communicator
from epic.support.errors import CollectiveError
from epic.torch.mailbox import Mailbox, Message, Request

DESTROYED = "the process group was destroyed"
_HEADER = struct.Struct("!qQ48s")


class Line(ABC):
    """One rank's end of it."""

    def __init__(self, comm: Communicator, sender: int, receiver: int) -> None:
        self._comm, self._sender, self._receiver = comm, sender, receiver
        self._changed = threading.Condition()
        self._pair: Communicator | None = None
        self._current: Request | None = None
        """The request that the thread has taken, and must complete."""
        self._end: CollectiveError | None = None
        self._is_busy = False
        self.formed: Future[None] = Future()
        # A daemon, so that a receive which nobody answers does not keep the process from ending.
        self._thread = threading.Thread(target=self._serve, name="epic-line", daemon=True)
        self._thread.start()

    def end(self, reason: str) -> None:
        with self._changed:
            self._end = self._end or CollectiveError(reason)
            if self._pair and self._is_busy:
                self._pair.abort()  # The thread fails its own request, once nothing touches that memory.
        self._fail_waiting(self._end)

    def close(self) -> None:
        if self._comm._is_inherited:
            return
        self.end(DESTROYED)
        if self._pair:
            self._thread.join()

    @abstractmethod
    def _await_request(self) -> Request | None:
        """None once the line has ended."""

    @abstractmethod
    def _carry(self, pair: Communicator, request: Request) -> None: ...

    @abstractmethod
    def _fail_waiting(self, error: CollectiveError) -> None: ...

    def _take_current(self) -> Request | None:
        """Before its future completes, since its owner may then end the line, which would abort a busy one."""
        with self._changed:
            request, self._current, self._is_busy = self._current, None, False
        return request

    def _serve(self) -> None:
        try:
            pair = self._pair = self._comm.subgroup((self._sender, self._receiver), use_switches=False)
            atexit.register(self.close)  # It runs before the pair's own, which would wait for the current call.
            self.formed.set_result(None)
            while request := self._await_request():
                with self._changed:
                    if self._end:
                        break
                    self._is_busy = True
                self._carry(pair, request)
        except Exception as error:
            name = f"a send from rank {self._sender} to rank {self._receiver}"
            self.end(f"{name} failed. In their own group they are ranks 0 and 1: {error}")
            if not self._pair:
                self.formed.set_exception(self._end)
        if request := self._take_current():
            request.future.set_exception(self._end)
        if self._pair:
            self._pair.close()
            atexit.unregister(self.close)


class Outgoing(Line):
    def __init__(self, comm: Communicator, receiver: int) -> None:
        self._queue: deque[Request] = deque()
        super().__init__(comm, comm.rank, receiver)

    def post(self, request: Request) -> None:
        with self._changed:
            if not (end := self._end):
                self._queue.append(request)
                self._changed.notify()
        if end:
            request.future.set_exception(end)

    def _await_request(self) -> Request | None:
        with self._changed:
            self._changed.wait_for(lambda: self._end or self._queue)
            self._current = None if self._end else self._queue.popleft()
            return self._current

    def _carry(self, pair: Communicator, request: Request) -> None:
        if request.prepare:
            request.prepare()
        payload = request.as_bytes()
        pair.broadcast(_HEADER.pack(request.tag, payload.size, request.description.encode()), timeout=request.timeout)
        pair.broadcast(payload, timeout=request.timeout)
        self._take_current()
        request.future.set_result(self._sender)

    def _fail_waiting(self, error: CollectiveError) -> None:
        with self._changed:
            requests, self._queue = self._queue, deque()
            self._changed.notify()
        for request in requests:
            request.future.set_exception(error)


class Incoming(Line):
    def __init__(self, comm: Communicator, sender: int, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        super().__init__(comm, sender, comm.rank)

    def _await_request(self) -> Request | None:
        return self._mailbox.await_demand(self._sender)

    def _carry(self, pair: Communicator, request: Request) -> None:
        # Another rank may answer a receive from any, and this one's silence is then no fault.
        patience = math.inf if request.source is None else request.timeout
        tag, size, text = _HEADER.unpack(pair.broadcast(bytearray(_HEADER.size), timeout=patience))
        description = text.rstrip(b"\0").decode()
        taker = self._current = self._mailbox.claim(self._sender, tag)
        is_direct = taker and taker.description == description and taker.array.flags.c_contiguous
        payload = taker.as_bytes() if taker and is_direct else np.empty(size, np.uint8)
        if taker or request.source is None:  # A receive from any rank may be long gone.
            patience = taker.timeout if taker else self._comm._timeout
        message = Message(self._sender, tag, description, pair.broadcast(payload, timeout=patience))
        self._take_current()
        if taker:
            taker.fill(message)
        else:
            self._mailbox.deliver(message)

    def _fail_waiting(self, error: CollectiveError) -> None:
        self._mailbox.end(self._sender, error)
