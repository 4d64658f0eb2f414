"""A rank's own CPU time for an allreduce of 64 MiB, from its input to frames and back, against a memcpy of that input.

It also prints a host's default costs, as epic/ir/cpu.py has them. `--trees` leaves out those and the rings.
"""

from __future__ import annotations

import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.report import Figure, conclude
from epic.compiler import plan_source
from epic.ir.topology import Topology
from epic.labs.workload.jobs import make_jobs
from epic.lower.configs import group_config
from epic.runtime.arrays import Array
from epic.runtime.binding import library_path, runtime_includes
from epic.support import native
from epic.support.headers import Library
from epic.support.source import Source

BYTES, RANKS, ROUNDS = 64 << 20, 8, 5
CASES = {
    "integers": ("int32", ""),
    "floats": ("float32", ""),
    "widened": ("bfloat16", ""),
    "narrow": ("bfloat16", "{ tolerance = ring }"),
}
"""By the table's column."""
TARGETS = {"float32": "floats", "bfloat16": "narrow", "int32": "integers"}
_PERIOD = 1 << 15  # It divides a ring's chunks, so that the echo adds each element to its equals.
_NATIVE = Path(__file__).parent / "native"


class Work(NamedTuple):
    ns: float
    copies: float
    """The time, against that of a memcpy."""
    messages: int
    bytes: int


def _as_floats(data: Array) -> Array:
    return (data.astype(np.uint32) << 16).view(np.float32) if data.dtype == np.uint16 else data


def _input(name: str, size: int, mode: str) -> Array:
    count = size // (2 if name == "bfloat16" else 4)
    values = np.random.default_rng(0).standard_normal(_PERIOD if mode == "host" else count, np.float32)
    if name == "bfloat16":
        return np.resize((values.view(np.uint32) >> 16).astype(np.uint16), count)
    return np.resize((1000 * values).astype(np.int32) if name == "int32" else values, count)


def measure(library: Library, name: str, tolerance: str, mode: str, size: int = BYTES, group: str = "") -> Work:
    spec = f"group g = {RANKS} ranks {group}  collective c = allreduce(sum) of {name}[1Mi] over g {tolerance}"
    plan, data = plan_source(Source("host_work.epic", spec), mode=mode), _input(name, size, mode)
    config = library.new("epic_group", group_config(plan, plan.groups[0], Topology(plan.fabric)))
    call = library.new("epic_call", make_jobs(plan, {}, 0)[0].call)
    call.count, result, ratios, times = data.size, data.copy(), [], []
    expected = _as_floats(data[::101]) * (RANKS if mode == "host" else 1)
    for _ in range(ROUNDS):
        start = time.thread_time_ns()
        np.copyto(result, data)
        copy_ns = time.thread_time_ns() - start
        work = library.c.echo_call(config, call, library.ffi.from_buffer(result))
        if not work.cpu_ns or not np.allclose(_as_floats(result[::101]), expected, rtol=0.03, atol=0.01):
            sys.exit(f"the call on {name} went wrong in {mode} mode")
        ratios.append(work.cpu_ns / copy_ns)
        times.append(work.cpu_ns)
    return Work(statistics.median(times), statistics.median(ratios), work.messages, work.bytes)


def measure_all(library: Library, mode: str) -> dict[str, Work]:
    row = {}
    for column, (name, tolerance) in CASES.items():
        work = row[column] = measure(library, name, tolerance, mode)
        print(f"{mode:10} {name + ' ' + tolerance:30} {work.ns / 1e6:6.1f} ms {work.copies:5.1f} times a memcpy")
    return row


def print_table(short: Work, rows: dict[str, dict[str, Work]]) -> None:
    """A message costs what one of four bytes does. The rest of a call's time is spread over its bytes."""
    message_ns = short.ns / short.messages
    print(f"\n    message_ns={message_ns:.0f},")
    for name, row in rows.items():
        costs = (f"{key}={1e3 * (work.ns - work.messages * message_ns) / work.bytes:.0f}" for key, work in row.items())
        print(f"    {name}=ByteCosts({', '.join(costs)}),")
    print()


def main() -> None:
    includes = [_NATIVE, *runtime_includes()]
    path = native.shared_library("echo", [_NATIVE / "echo.c", library_path()], includes)
    library = Library(path, ["echo.h"], includes)
    tree = measure_all(library, "translated")
    if "--trees" not in sys.argv:
        short = measure(library, "int32", "", "translated", 1 << 19, "{ payload = 4, window = 64 }")
        print_table(short, {"tree_ps": tree, "ring_ps": measure_all(library, "host")})
    conclude(*(Figure(f"{name} against memcpy", tree[key].copies, 2.5, at_most=True) for name, key in TARGETS.items()))


if __name__ == "__main__":
    main()
