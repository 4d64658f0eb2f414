"""Keeps a switch that somebody else started equal to what is wanted of it, whatever happens to it or to the line."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from epic.ir.entries import SwitchEntries
from epic.support.errors import EpicError
from epic.targets.connection import Connection, Disconnected

_LOOK_SECONDS, _AUDIT_SECONDS = 0.5, 10.0
_log = logging.getLogger(__name__)


class Keeper:
    """While the switch cannot be reached, changes are only noted."""

    def __init__(self, name: str, connect: Callable[[], Connection], base: SwitchEntries) -> None:
        self._name, self._connect, self._base = name, connect, base
        self._trees: list[SwitchEntries] = []
        self._lock, self._is_settled, self.fault = threading.RLock(), False, ""
        self._is_closed = threading.Event()
        self._pooled = self._last_reading = 0
        connection = connect()
        try:
            connection.hold([base], only=False)  # An earlier agent's trees may be in use.
            self._last_reading = connection.pooled_packets()
        except BaseException:
            connection.close()
            raise
        self._connection: Connection | None = connection
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        """The switch keeps what it has."""
        with self._lock:
            self._is_closed.set()
            self._disconnect()

    def install(self, entries: SwitchEntries) -> None:
        with self._lock:
            if self._connection and self._is_settled:
                with self._noting_loss():
                    self._connection.install(entries)
            self._trees.append(entries)

    def remove(self, entries: SwitchEntries) -> None:
        with self._lock:
            if self._connection:
                with self._noting_loss():
                    self._connection.remove(entries)
            self._trees = [each for each in self._trees if each != entries]

    def settle(self) -> None:
        """All that is wanted has been installed, so whatever else an earlier agent left can go."""
        with self._lock:
            self._is_settled = True
            self._audit()

    def hits(self, entries: SwitchEntries) -> int:
        with self._lock, self._noting_loss():
            return self._connection.hits(entries) if self._connection else 0
        return 0

    def pooled_packets(self) -> int:
        """Since the agent started. It never falls, though a switch that restarts counts from 0 again."""
        with self._lock, self._noting_loss():
            if self._connection:
                reading = self._connection.pooled_packets()
                self._pooled += reading - self._last_reading if reading >= self._last_reading else reading
                self._last_reading = reading
        return self._pooled

    def counts(self, wanted: Mapping[str, Sequence[int]]) -> dict[str, dict[int, int]]:
        with self._lock:
            if not self._connection:
                raise Disconnected(self.fault)
            return self._connection.counts(wanted)

    def _audit(self) -> None:
        if self._connection:
            with self._noting_loss(EpicError):
                # Until it is settled, an earlier agent's tree may still have the place of a new one.
                trees = self._trees if self._is_settled else []
                self._connection.hold([self._base, *trees], only=self._is_settled)
                if self.fault:
                    _log.warning("%s is as it should be again", self._name)
                self.fault = ""

    @contextmanager
    def _noting_loss(self, kind: type[EpicError] = Disconnected) -> Iterator[None]:
        """A write may or may not have happened, so the next connection starts by reading."""
        try:
            yield
        except kind as error:
            if str(error) != self.fault:
                _log.warning("%s: %s", self._name, error)
            self.fault = str(error)
            self._disconnect()

    def _disconnect(self) -> None:
        with self._lock:
            lost, self._connection = self._connection, None
        if lost:
            with suppress(EpicError):  # It is of no more use either way.
                lost.close()

    def _watch(self) -> None:
        audited = time.monotonic()
        while not self._is_closed.wait(_LOOK_SECONDS):
            with self._noting_loss(EpicError):
                if not (connection := self._connection):
                    self._adopt(self._connect())  # Without the lock, since it may take long.
                    audited = time.monotonic()
                elif not connection.is_open:
                    raise Disconnected("the connection is lost, or another controller has taken over")
                elif time.monotonic() - audited >= _AUDIT_SECONDS:
                    with self._lock:
                        self._audit()
                    audited = time.monotonic()

    def _adopt(self, connection: Connection) -> None:
        with self._lock:
            self._connection = connection
            if self._is_closed.is_set():
                self._disconnect()
            self.pooled_packets()  # Before any new packet hides that the switch has restarted.
            self._audit()
