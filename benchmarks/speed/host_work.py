"""A rank's own work for an allreduce of 64 MiB, from its input to frames and back, against a memcpy of that input."""

from __future__ import annotations

import statistics
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.report import Figure, conclude
from epic.compiler import plan_source
from epic.ir.topology import Topology
from epic.labs.workload.jobs import make_jobs
from epic.lower.configs import group_config
from epic.runtime.binding import library_path, runtime_includes
from epic.support import native
from epic.support.headers import Library
from epic.support.source import Source

BYTES, ROUNDS = 64 << 20, 5
CASES = {"float32": "", "bfloat16": "{ tolerance = ring }", "int32": ""}
_NATIVE = Path(__file__).parent / "native"


def times_a_copy(library: Library, name: str) -> float:
    values = np.random.default_rng(0).standard_normal(BYTES // (2 if name == "bfloat16" else 4), np.float32)
    data = (values.view(np.uint32) >> 16).astype(np.uint16) if name == "bfloat16" else values
    spec = f"group g = 8 ranks  collective c = allreduce(sum) of {name}[64Ki] over g {CASES[name]}"
    plan = plan_source(Source("host_work.epic", spec), mode="translated")
    group = library.new("epic_group", group_config(plan, plan.groups[0], Topology(plan.fabric)))
    call = library.new("epic_call", make_jobs(plan, {}, 0)[0].call)
    call.count, work, ratios, seconds = data.size, data.copy(), [], []
    for _ in range(ROUNDS):
        start = time.perf_counter_ns()
        np.copyto(work, data)
        copy_ns = time.perf_counter_ns() - start
        own_ns = library.c.echo_call(group, call, library.ffi.from_buffer(work))
        if not own_ns or np.mean(work == data) < 0.5:  # Fixed point rounds the smaller ones.
            sys.exit(f"the call on {name} went wrong")
        ratios.append(own_ns / copy_ns)
        seconds.append(own_ns / 1e9)
    print(f"{name}: {1e3 * statistics.median(seconds):.1f} ms")
    return float(statistics.median(ratios))


def main() -> None:
    includes = [_NATIVE, *runtime_includes()]
    path = native.shared_library("echo", [_NATIVE / "echo.c", library_path()], includes)
    library = Library(path, ["echo.h"], includes)
    conclude(*(Figure(f"{name} against memcpy", times_a_copy(library, name), 2.5, at_most=True) for name in CASES))


if __name__ == "__main__":
    main()
