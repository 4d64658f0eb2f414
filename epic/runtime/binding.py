"""Building and loading the C runtime."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from epic.emit.c_tables import generated_headers
from epic.support import native
from epic.support.errors import CollectiveError, EpicError, InputError, ToolError
from epic.support.headers import CData, Library

# It calls the newest function that the transport needs.
_VERBS_TRIAL = "#include <infiniband/verbs.h>\nint main(void) { return ibv_query_gid_ex(0, 0, 0, 0, 0); }\n"


@cache
def generated_directory() -> Path:
    """Holds the headers that are made from the compiler's tables."""
    headers = generated_headers()

    def write(directory: Path) -> None:
        for name, text in headers.items():
            (directory / name).write_text(text)

    return native.cached("tables", headers.values(), write)


def runtime_includes(core: Path = native.CORE) -> list[Path]:
    """With the installed core, or with the sources in another directory."""
    return [generated_directory(), *(core if each == native.CORE else each for each in native.RUNTIME)]


@cache
def why_no_verbs() -> str:
    """Empty if the library has the verbs transport."""
    header = native.find_header("infiniband/verbs.h")
    if not header:
        return "libibverbs' headers are not installed (apt install libibverbs-dev)"

    def try_linking(directory: Path) -> None:
        source = directory / "trial.c"
        source.write_text(_VERBS_TRIAL)
        native.run_tool([*native.compiler(), "-o", str(directory / "trial"), str(source), "-libverbs"])

    try:
        native.cached("ibverbs", [header, _VERBS_TRIAL, *native.compiler()], try_linking)
    except ToolError as error:
        return f"a program cannot be linked with libibverbs, of rdma-core 32 or later: {error}"
    return ""


@cache
def library_path(*, is_public: bool = False) -> Path:
    """The labs and the checker link against its internals. The public build, for users' programs, hides those."""
    return library_with_runtime("epic", flags=["-fvisibility=hidden"] if is_public else [])


def library_with_runtime(
    name: str, directories: Sequence[Path] = (), flags: Sequence[str] = (), links: Sequence[str] = ()
) -> Path:
    """A shared library of the runtime and of the C in these directories."""
    links = links if why_no_verbs() else [*links, "-libverbs"]
    return native.shared_library(name, *runtime_sources(directories), flags, links)


def runtime_sources(directories: Sequence[Path] = ()) -> tuple[list[Path], list[Path]]:
    """The C files of the runtime and of these directories, and where their headers are."""
    directories = directories if why_no_verbs() else [native.VERBS, *directories]
    return native.c_sources([*native.RUNTIME, *directories]), [*runtime_includes(), *directories]


@cache
def library() -> Library:
    return Library(library_path(), ["image.h", "managed.h", "network.h", "probe_file.h"], runtime_includes())


def own_sizes() -> CData:
    """The `epic_sizes` that epic.h would pass for a C program."""
    ffi = library().ffi
    return ffi.new("epic_sizes *", {name: ffi.sizeof(f"epic_{name}") for name, _ in ffi.typeof("epic_sizes").fields})


def failure(status: int, message: str) -> EpicError:
    """The exception for an `epic_status` other than EPIC_OK."""
    errors = {library().c.EPIC_ERROR_ARGUMENT: InputError, library().c.EPIC_ERROR_SYSTEM: ToolError}
    return errors.get(status, CollectiveError)(message)
