"""The C runtime's inner functions and structs, which only tests use from Python."""

from functools import cache

from epic.runtime.binding import library_path, runtime_includes
from epic.support.headers import Library


@cache
def internals():
    headers = ["soft_host.h", "packet_port.h", "offloads.h", "roce_port.h", "crc32.h", "probe.h", "call.h"]
    return Library(library_path(), headers, runtime_includes())
