"""The shared libraries that other programs use: the C library, and the PMPI library on top of it."""

from __future__ import annotations

import shlex
from pathlib import Path

from epic.runtime.binding import generated_directory, library_path
from epic.support import native


def c_flags() -> list[str]:
    """What a C program needs to compile against epic.h and to link."""
    directory = library_path(is_public=True).parent
    return [
        *native.include_flags([native.INCLUDE, generated_directory()]),
        f"-L{directory}",
        f"-Wl,-rpath,{directory}",
        "-lepic",
    ]


def preload_path() -> Path:
    native.require_tools({"mpicc": "apt install libopenmpi-dev"})
    flags = [*shlex.split(native.run_tool(["mpicc", "-show"]))[1:], f"-I{native.CORE}"]

    def build(output: Path) -> None:
        sources = map(str, native.c_sources([native.MPI]))
        native.run_tool(
            [*native.compiler(), "-shared", "-o", str(output / "libepicmpi.so"), *sources, *flags, *c_flags()]
        )

    return native.cached("pmpi", [*flags, *c_flags(), *native.toolchain_inputs([native.MPI])], build) / "libepicmpi.so"
