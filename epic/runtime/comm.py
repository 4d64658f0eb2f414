"""An `epic_comm` of the C library: one rank of one group."""

from __future__ import annotations

import ctypes
from functools import lru_cache

from epic.ir.host import Call, Counters, GroupConfig, Options
from epic.ir.types import Algorithm
from epic.runtime import binding
from epic.support.errors import EpicError

_PENDING = 7
_WAIT_NS = 100_000_000  # Between waits, Python sees Ctrl-C.
_c_call = lru_cache(maxsize=1024)(binding.to_c)


class Comm:
    def __init__(self, config: GroupConfig, rank: int, options: Options, record_flags: int = 0) -> None:
        self._library = binding.library()
        self._group = binding.to_c(config)
        self._handle, self._timeout = binding.POINTER(), 0.0
        self._last: tuple[Call | None, object] = None, None  # Hashing a call is a tenth of a barrier's time.
        c_options = ctypes.byref(binding.to_c(options))
        self._library.epic_flag_records(ctypes.c_uint32(record_flags))
        try:
            status = self._library.epic_open(ctypes.byref(self._group), rank, c_options, ctypes.byref(self._handle))
        finally:
            self._library.epic_flag_records(ctypes.c_uint32(0))
        if status:
            error = self._failure(status)
            self.close()
            raise error
        self._fallback = self._library.comm_fallback_flag(self._handle).contents

    @property
    def has_fallen_back(self) -> bool:
        return bool(self._fallback.value)

    def execute(self, call: Call, input_address: int, output_address: int) -> None:
        """Returns when this rank has its result. Other Python threads run meanwhile."""
        last_call, pointer = self._last
        if call is not last_call:
            _, pointer = self._last = call, ctypes.byref(_c_call(call))
        try:
            status = self._library.comm_run(self._handle, pointer, input_address, output_address, _WAIT_NS)
            while status == _PENDING:
                status = self._library.epic_wait(self._handle, _WAIT_NS)
        except BaseException:
            self.abort()  # The buffers may be freed once this returns.
            raise
        if status:
            raise self._failure(status)

    def algorithm_for(self, call: Call) -> Algorithm:
        return list(Algorithm)[int(self._library.epic_algorithm_for(self._handle, ctypes.byref(_c_call(call))))]

    def planned_algorithm(self, call: Call) -> Algorithm:
        """Unlike `algorithm_for`, it is the same on all ranks also while they give up their switches."""
        return list(Algorithm)[int(self._library.comm_planned_algorithm(self._handle, ctypes.byref(_c_call(call))))]

    def set_timeout(self, seconds: float) -> None:
        if seconds != self._timeout:
            self._library.epic_set_timeout(self._handle, max(1, round(seconds * 1e9)))
            self._timeout = seconds

    def counters(self) -> Counters:
        struct = binding.to_c(Counters())
        self._library.epic_read_counters(self._handle, ctypes.byref(struct))
        return Counters(**binding.as_dict(struct))

    def abort(self) -> None:
        self._library.epic_abort(self._handle)

    def close(self) -> None:
        handle, self._handle = self._handle, binding.POINTER()
        self._fallback = ctypes.c_bool()
        self._library.epic_close(handle)

    def _failure(self, status: int) -> EpicError:
        message = self._library.epic_error(self._handle).decode() if self._handle else "the communicator is closed"
        return binding.failure(status, message)
