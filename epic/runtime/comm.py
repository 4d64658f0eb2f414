"""An `epic_comm` of the C library: one rank of one group."""

from __future__ import annotations

import threading
from functools import lru_cache
from ipaddress import IPv4Address

from epic.control.client.carrier import Standing, tallied
from epic.control.messages import Calls
from epic.ir.host import Call, Counters, GroupConfig, Options
from epic.ir.types import Algorithm
from epic.runtime.binding import failure, library, own_sizes
from epic.support.errors import EpicError, ToolError
from epic.support.headers import CData

_WAIT_NS = 100_000_000  # Between waits, Python sees Ctrl-C.


@lru_cache(maxsize=1024)
def _c_call(call: Call) -> CData:
    return library().new("epic_call", call)


class OwnNics:
    """Makes queue pairs in this process."""

    def reserve(self, address: str, ranks: int, paths: int) -> dict[int, int]:
        c, ffi = library().c, library().ffi
        qpns, error = ffi.new("uint32_t[]", c.WIRE_GROUP_QPNS), ffi.new("char[]", c.NETWORK_ERROR_SIZE)
        if not c.comm_reserve_pairs(int(IPv4Address(address)), ranks, paths, qpns, error):
            raise ToolError(library().text(error))
        return {index: qpn for index, qpn in enumerate(qpns) if qpn}

    def release(self, address: str, pairs: dict[int, int]) -> None:
        library().c.comm_release_pairs(int(IPv4Address(address)), pairs[0])


class Comm:
    """One thread at a time may use it, but any thread may call `abort` at any time."""

    def __init__(self, config: GroupConfig, rank: int, options: Options, record_flags: int = 0) -> None:
        self._c, self._ffi = library().c, library().ffi
        self._group, self._timeout = library().new("epic_group", config), 0.0
        self._last: tuple[Call | None, CData] = None, None  # Hashing a call is a tenth of a barrier's time.
        self._closing = threading.RLock()  # Reentrant, since a signal handler may abort.
        self._last_calls: tuple[Calls, ...] = ()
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
        self._report = self._c.comm_report_of(self._handle)

    @property
    def failed(self) -> int:
        """It changes whenever the group gives up its switches, unless it has stripes."""
        return int(self._report.failed)

    def standing(self, part: int) -> Standing:
        report = self._c.comm_report_of(self._c.comm_part(self._handle, part))
        return Standing(report.generation, report.failed, report.retransmissions)

    def calls(self) -> tuple[Calls, ...]:
        """Any thread may call it, also after `close`."""
        with self._closing:
            found, tally = [], self._ffi.NULL
            while tally := self._c.epic_next_tally(self._handle, tally):
                why = library().text(tally.why_on_hosts)
                found.append(tallied(tally.kind, tally.type, tally.calls, tally.bytes, why))
            return tuple(found) if self._handle else self._last_calls

    def offer(self, part: int, config: GroupConfig, takes_turns: bool) -> None:
        group, error = library().new("epic_group", config), self._ffi.new("char[]", self._c.NETWORK_ERROR_SIZE)
        if not self._c.comm_offer(self._c.comm_part(self._handle, part), group, takes_turns, error):
            raise ToolError(library().text(error))

    def next_generation(self) -> int:
        """That in which the next call will run."""
        return int(self._c.comm_next_generation(self._handle))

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
            self._last_calls = self.calls()
            handle, self._handle = self._handle, self._ffi.NULL
        self._report = self._ffi.new("comm_report *")
        self._c.epic_close(handle)

    def _failure(self, status: int) -> EpicError:
        message = library().text(self._c.epic_error(self._handle)) if self._handle else "the communicator is closed"
        return failure(status, message)
