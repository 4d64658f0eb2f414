"""The shared libraries that other programs use: the C library, the PMPI library and the NCCL plugin."""

from __future__ import annotations

import shlex
import shutil
from pathlib import Path

from epic.runtime.binding import generated_directory, library_path, library_with_runtime
from epic.support import native


def _public_headers() -> Path:
    """In one directory, so that a build script which takes one include path from `epicc flags` finds them all."""
    headers = [*sorted(native.INCLUDE.glob("*.h")), generated_directory() / "epic_enums.h"]

    def copy(directory: Path) -> None:
        for header in headers:
            shutil.copy(header, directory)

    return native.cached("include", headers, copy)


def c_flags() -> list[str]:
    """What a C program needs to compile against epic.h and to link."""
    directory = library_path(is_public=True).parent
    return [
        f"-I{_public_headers()}",
        f"-L{directory}",
        f"-Wl,-rpath,{directory}",
        "-lepic",
    ]


def nccl_plugin_path() -> Path:
    """It holds its own copy of the runtime, and stays loaded, since its threads outlive NCCL's dlclose()."""
    links = ["-Wl,-z,nodelete", f"-Wl,--version-script={native.NCCL / 'exports.map'}"]
    return library_with_runtime("nccl-net-epic", [native.NCCL], ["-fvisibility=hidden"], links)


def preload_path() -> Path:
    native.require_tools({"mpicc": "apt install libopenmpi-dev"})
    flags = [
        *shlex.split(native.run_tool(["mpicc", "-show"]))[1:],
        *native.include_flags([native.CORE, generated_directory()]),
    ]

    def build(output: Path) -> None:
        sources = map(str, native.c_sources([native.MPI]))
        native.run_tool(
            [*native.compiler(), "-shared", "-o", str(output / "libepicmpi.so"), *sources, *flags, *c_flags()]
        )

    return native.cached("pmpi", [*flags, *c_flags(), *native.toolchain_inputs([native.MPI])], build) / "libepicmpi.so"
