"""A switch's processor on the real clock, to which groups come and go."""

from __future__ import annotations

import ctypes
from typing import Any

from epic.ir.processor import ProcessorConfig
from epic.labs.library import library
from epic.runtime.binding import to_c
from epic.support.errors import ToolError


class Processors:
    def __init__(self, first: int, min_timeout_ns: int) -> None:
        """`first` is an idle `epic_processor`, through which drivers reach the others."""
        self.first, self._min_timeout_ns = first, min_timeout_ns
        self._attached: dict[int, tuple[int, Any]] = {}

    def attach(self, key: int, config: ProcessorConfig) -> None:
        lab, struct = library(), to_c(config)
        timeout = lab.port_retransmit_ns(config.longest_timeout_ns, self._min_timeout_ns)
        processor = lab.processor_create(ctypes.byref(struct), timeout)
        if not processor or not self.first:
            raise ToolError("there is not enough memory for a switch's processor")
        self._attached[key] = processor, struct
        lab.processor_attach(self.first, processor)

    def detach(self, key: int) -> None:
        processor, _ = self._attached.pop(key)
        library().processor_detach(self.first, processor)
        library().processor_destroy(processor)

    def packets(self, key: int) -> int:
        return int(library().processor_packets(self._attached[key][0]))
