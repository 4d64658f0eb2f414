"""An `epic_comm` of the C library: one rank of one group."""

from __future__ import annotations

import threading
from functools import lru_cache

from epic.ir.host import Call, Counters, GroupConfig, Options
from epic.ir.types import Algorithm
from epic.runtime.binding import failure, library, own_sizes
from epic.support.errors import EpicError
from epic.support.headers import CData

_WAIT_NS = 100_000_000  # Between waits, Python sees Ctrl-C.


@lru_cache(maxsize=1024)
def _c_call(call: Call) -> CData:
    return library().new("epic_call", call)


class Comm:
    """One thread at a time may use it, but any thread may call `abort` at any time."""

    def __init__(self, config: GroupConfig, rank: int, options: Options, record_flags: int = 0) -> None:
        self._c, self._ffi = library().c, library().ffi
        self._group, self._timeout = library().new("epic_group", config), 0.0
        self._last: tuple[Call | None, CData] = None, None  # Hashing a call is a tenth of a barrier's time.
        self._closing = threading.RLock()  # Reentrant, since a signal handler may abort.
        c_options, opened = library().new("epic_options", options), self._ffi.new("epic_comm **")
        self._c.epic_flag_records(record_flags)
        try:
            status = self._c.epic_open_sized(self._group, rank, c_options, opened, own_sizes())
        finally:
            self._c.epic_flag_records(0)
        self._handle = opened[0]
        if status:
            error = self._failure(status)
            self.close()
            raise error
        self._fallback = self._c.comm_fallback_flag(self._handle)

    @property
    def has_fallen_back(self) -> bool:
        return bool(self._fallback[0])

    def execute(self, call: Call, input_address: int, output_address: int) -> None:
        """Returns when this rank has its result. Other Python threads run meanwhile."""
        if call is not self._last[0]:
            self._last = call, _c_call(call)
        try:
            status = self._c.comm_run(self._handle, self._last[1], input_address, output_address, _WAIT_NS)
            while status and status == self._c.EPIC_PENDING:
                status = self._c.epic_wait(self._handle, _WAIT_NS)
        except BaseException:
            self.abort()  # The buffers may be freed once this returns.
            raise
        if status:
            raise self._failure(status)

    def algorithm_for(self, call: Call) -> Algorithm:
        number: int = self._c.epic_algorithm_for_sized(self._handle, _c_call(call), self._ffi.sizeof("epic_call"))
        return list(Algorithm)[number]

    def planned_algorithm(self, call: Call) -> Algorithm:
        """Unlike `algorithm_for`, it is the same on all ranks also while they give up their switches."""
        return list(Algorithm)[int(self._c.comm_planned_algorithm(self._handle, _c_call(call)))]

    def set_timeout(self, seconds: float) -> None:
        if seconds != self._timeout:
            self._c.epic_set_timeout(self._handle, max(1, round(seconds * 1e9)))
            self._timeout = seconds

    def counters(self) -> Counters:
        counters = self._ffi.new("epic_counters *")
        self._c.epic_read_counters_sized(self._handle, counters, self._ffi.sizeof("epic_counters"))
        return Counters(**library().as_dict(counters))

    def abort(self) -> None:
        with self._closing:
            self._c.epic_abort(self._handle)

    def close(self) -> None:
        with self._closing:  # An abort that has begun ends first, and a later one finds no handle.
            handle, self._handle = self._handle, self._ffi.NULL
        self._fallback = [False]
        self._c.epic_close(handle)

    def _failure(self, status: int) -> EpicError:
        message = library().text(self._c.epic_error(self._handle)) if self._handle else "the communicator is closed"
        return failure(status, message)
