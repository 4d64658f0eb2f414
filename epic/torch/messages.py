"""A rank's sends and receives. Each direction between two ranks has a line, formed when it is first used.

Both ends must form it. So that a receive from any rank knows whom to listen to, a rank that sends to another for the
first time says so in the group's store.
"""

from __future__ import annotations

import atexit
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from epic.runtime.buffers import view_of
from epic.runtime.communicator import Communicator
from epic.support.errors import CollectiveError, InputError
from epic.torch.lines import DESTROYED, Incoming, Line, Outgoing
from epic.torch.mailbox import Mailbox, Message, Request

COLLECTIVE_TAG = -1
"""Keeps the parts of a collective from matching a program's own messages."""
_LOOK_SECONDS = 0.02
_log = logging.getLogger(__name__)


class Messages:
    """Those between two ranks with the same tag are matched in order."""

    def __init__(self, comm: Communicator, store: Any = None) -> None:
        self._comm, self._store, self._lock = comm, store, threading.Lock()
        self._mailbox = Mailbox(comm.rank)
        self._outgoing: dict[int, Outgoing] = {}
        self._incoming: dict[int, Incoming] = {}
        self._owed: set[Future[int]] = set()
        """What other ranks count on: sends, and the parts of collectives."""
        self._told = {comm.rank}
        self._lookout: threading.Thread | None = None
        self._has_ended = threading.Event()

    def send(
        self, buffer: Any, destination: int, tag: int, timeout: float | None, prepare: Callable[[], None] | None = None
    ) -> Future[int]:
        request = self._request(buffer, self._comm.rank, tag, timeout)
        if destination == self._comm.rank:
            if prepare:
                prepare()
            self._mailbox.deliver(Message(destination, tag, request.description, request.as_bytes().copy()))
            request.future.set_result(destination)
            return request.future
        if tag != COLLECTIVE_TAG and destination not in self._told:
            self._tell(destination)
        request.prepare = prepare
        self._line_to(destination).post(request)
        return self._owe(request.future)

    def receive(self, buffer: Any, source: int | None, tag: int, timeout: float | None) -> Future[int]:
        request = self._request(buffer, source, tag, timeout)
        if source is None:
            self._start_lookout()
        elif source != self._comm.rank:
            self._line_from(source)
        self._mailbox.post(request)
        return self._owe(request.future) if tag == COLLECTIVE_TAG else request.future

    def connect(self, sender: int, receiver: int) -> None:
        """Forms their group now, if it is not there yet. Both call it."""
        (self._line_to(receiver) if sender == self._comm.rank else self._line_from(sender)).formed.result()

    def abort(self) -> None:
        self._end(self._stop(), "the process group was aborted")

    def close(self) -> None:
        """Receives that are still waiting fail."""
        lines = self._stop()
        wait(self._owed.copy())
        self._end(lines, DESTROYED)  # They then close side by side.
        for line in lines:
            line.close()
        self._stop_lookout()
        self._store = None  # On rank 0 it holds the port of the store's server.

    def _request(self, buffer: Any, source: int | None, tag: int, timeout: float | None) -> Request:
        self._require_open()
        view = view_of(buffer, writable=False)
        return Request(source, tag, f"{view.type_name}[{view.array.size}]", view.array, timeout or self._comm._timeout)

    def _owe(self, future: Future[int]) -> Future[int]:
        self._owed.add(future)
        future.add_done_callback(self._owed.discard)
        return future

    def _require_open(self) -> None:
        if self._has_ended.is_set():
            raise InputError("the process group has been destroyed or aborted")

    def _stop(self) -> list[Line]:
        with self._lock:
            self._has_ended.set()
            return [*self._outgoing.values(), *self._incoming.values()]

    def _end(self, lines: list[Line], reason: str) -> None:
        for line in lines:
            line.end(reason)
        for source in (None, self._comm.rank):
            self._mailbox.end(source, CollectiveError(reason))

    def _line_to(self, receiver: int) -> Outgoing:
        with self._lock:
            self._require_open()
            if receiver not in self._outgoing:
                self._outgoing[receiver] = Outgoing(self._comm, receiver)
            return self._outgoing[receiver]

    def _line_from(self, sender: int) -> Incoming:
        with self._lock:
            self._require_open()
            if sender not in self._incoming:
                self._incoming[sender] = Incoming(self._comm, sender, self._mailbox)
            return self._incoming[sender]

    # Finding the senders, for receives from any rank.

    def _tell(self, receiver: int) -> None:
        self._told.add(receiver)
        if self._store is None:
            return
        try:
            self._store.set(f"senders/{receiver}/{self._store.add(f'senders/{receiver}', 1)}", str(self._comm.rank))
        except RuntimeError as error:  # Rank 0 may have left with the store. A receive that names us needs none.
            _log.warning("rank %d will not find this rank's messages by receiving from any rank: %s", receiver, error)

    def _start_lookout(self) -> None:
        if self._store is None:
            raise InputError("a receive from any rank needs the store of init_process_group: name the source")
        with self._lock:
            if not self._lookout:
                self._lookout = threading.Thread(target=self._look_for_senders, name="epic-lookout", daemon=True)
                self._lookout.start()
                atexit.register(self._stop_lookout)  # A thread that is in the store as Python ends aborts the process.

    def _stop_lookout(self) -> None:
        if self._lookout and not self._comm._is_inherited:
            self._has_ended.set()
            self._lookout.join()
            atexit.unregister(self._stop_lookout)

    def _look_for_senders(self) -> None:
        found = 0
        try:
            while len(self._incoming) < self._comm.size - 1 and not self._has_ended.is_set():
                key = f"senders/{self._comm.rank}/{found + 1}"
                if self._mailbox.wants_any_source and self._store.check([key]):
                    self._line_from(int(self._store.get(key)))
                    found += 1
                else:
                    self._has_ended.wait(_LOOK_SECONDS)
        except (RuntimeError, InputError) as error:
            if not self._has_ended.is_set():
                self._mailbox.end(None, CollectiveError(f"a receive from any rank cannot read the store: {error}"))
