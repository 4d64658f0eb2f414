"""Builds C with the system compiler, once: results are cached by the hash of everything that went in."""

from __future__ import annotations

import fcntl
import hashlib
import logging
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from epic.support.errors import ToolError
from epic.support.files import data_directory
from epic.support.log import PROGRESS

LIBEPIC = data_directory("libepic")
INCLUDE, CORE, PROCESSOR = LIBEPIC / "include", LIBEPIC / "core", LIBEPIC / "processor"
RUNTIME = [INCLUDE, CORE, LIBEPIC / "io", LIBEPIC / "transports", LIBEPIC / "comm"]
"""What libepic.so is made of, with VERBS where libibverbs is installed."""
VERBS, MPI, NODES = LIBEPIC / "transports" / "verbs", LIBEPIC / "mpi", LIBEPIC / "nodes"
NCCL = LIBEPIC / "nccl"
PREBUILT = data_directory("prebuilt")
"""A second cache, which is only read. Installing fills it with object files."""
_SYSTEM_INCLUDES = ("/usr/local/include", "/usr/include")
_BUILD_SECONDS = 600
_log = logging.getLogger(__name__)


def compiler() -> list[str]:
    """The compiler and its flags. EPICC_CFLAGS adds to them, to build with sanitizers for instance."""
    command = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(command[0]):
        raise ToolError(f"the C compiler '{command[0]}' is missing: install one (apt install gcc), or set CC")
    tuning = ["-march=native"] if platform.machine() == "x86_64" else []
    extra = shlex.split(os.environ.get("EPICC_CFLAGS", ""))
    # Not -O3, at which GCC 12's loop distribution moves a struct's copy past a store to one of its fields.
    return [*command, "-std=gnu11", "-O2", "-ftree-vectorize", *tuning, "-Wall", "-Wextra", "-fPIC", "-pthread", *extra]


@cache
def _machine() -> str:
    """A home directory or a wheel may be shared by machines that cannot run each other's code."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line for line in lines if line.startswith("flags")), platform.machine())
    return " ".join((processor, *platform.libc_ver()))


def cache_root() -> Path:
    chosen = os.environ.get("EPICC_CACHE")
    root = Path(chosen) if chosen else Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "epicc"
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ToolError(f"cannot create the cache {root}: {error.strerror}; set EPICC_CACHE") from None
    return root.absolute()


def cached(kind: str, inputs: Iterable[str | Path], build: Callable[[Path], None]) -> Path:
    """The directory that `build` filled for these texts and files. Concurrent callers build it once."""
    digest = hashlib.sha256()
    for each in inputs:
        digest.update(hashlib.sha256(each.read_bytes() if isinstance(each, Path) else each.encode()).digest())
    name = f"{kind}-{digest.hexdigest()[:24]}"
    directory = PREBUILT / name if (PREBUILT / name).is_dir() else cache_root() / name
    if directory.is_dir():
        _log.debug("%s is in the cache, at %s", kind, directory)
        return directory
    try:
        with (directory.parent / f".{directory.name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not directory.is_dir():
                _log.info("building %s, into %s", kind, directory)
                with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".build-") as scratch:
                    (Path(scratch) / "out").mkdir()
                    build(Path(scratch) / "out")
                    (Path(scratch) / "out").rename(directory)
            Path(lock.name).unlink(missing_ok=True)  # Whoever comes from now on finds the directory.
    except OSError as error:
        raise ToolError(f"cannot build in the cache {directory.parent}: {error.strerror}; set EPICC_CACHE") from None
    return directory


def toolchain_inputs(directories: Sequence[Path], files: str = "*.[ch]") -> list[str | Path]:
    """What a build from these directories depends on."""
    return [*compiler(), _machine(), *(path for each in directories for path in sorted(each.glob(files)))]


def c_sources(directories: Sequence[Path]) -> list[Path]:
    return [path for each in directories for path in sorted(each.glob("*.c"))]


def include_flags(directories: Sequence[Path]) -> list[str]:
    return [f"-I{each}" for each in directories]


def find_header(name: str) -> Path | None:
    """Where the compiler would find it. Asking the compiler would slow the start of every process."""
    given = [flag.removeprefix("-I") for flag in compiler() if flag.startswith("-I")]
    for variable in ("CPATH", "C_INCLUDE_PATH"):
        given += os.environ.get(variable, "").split(":")
    paths = (Path(each, name) for each in (*given, *_SYSTEM_INCLUDES) if each)
    return next((path for path in paths if path.is_file()), None)


def shared_library(
    name: str, sources: Sequence[Path], includes: Sequence[Path], flags: Sequence[str] = (), links: Sequence[str] = ()
) -> Path:
    """Built once. Each source is a C file in one of `includes`, or another library from the cache.

    `links` are the -l flags of the system's libraries that it needs."""
    file = f"lib{name}.so"

    def build(output: Path) -> None:
        PROGRESS.info("building %s for this machine, which is done only once", file)
        objects = object_files([each for each in sources if each.suffix != ".so"], includes, flags)
        link_library(output / file, [*objects, *libraries], includes, flags, links)

    libraries = [each for each in sources if each.suffix == ".so"]
    return cached(name, [*flags, *links, *map(str, libraries), *toolchain_inputs(includes)], build) / file


def object_files(sources: Sequence[Path], includes: Sequence[Path], flags: Sequence[str] = ()) -> list[Path]:
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        return list(pool.map(lambda source: _object_file(source, includes, flags), sources))
    finally:
        pool.shutdown(cancel_futures=True)  # After an error or Ctrl-C, nothing more is begun.


def _object_file(source: Path, includes: Sequence[Path], flags: Sequence[str]) -> Path:
    """Cached on its own, so that a change to one C file leaves the others as they are built."""

    def build(output: Path) -> None:
        command = [*compiler(), *flags, "-fno-semantic-interposition", *include_flags(includes)]
        run_tool([*command, "-c", "-o", str(output / "unit.o"), str(source)])

    return cached("object", [source, source.name, *flags, *toolchain_inputs(includes, "*.h")], build) / "unit.o"


def link_library(
    output: Path,
    sources: Sequence[Path],
    includes: Sequence[Path],
    flags: Sequence[str] = (),
    links: Sequence[str] = (),
) -> None:
    # Binding symbols inside the library lets several switch programs share one process.
    command = [*compiler(), *flags, "-shared", "-fno-semantic-interposition", "-Wl,-Bsymbolic"]
    run_tool([*command, *include_flags(includes), "-o", str(output), *map(str, sources), *links, "-lm"])


def run_tool(command: Sequence[str], seconds: float = _BUILD_SECONDS) -> str:
    """Runs a tool to its end, and returns what it printed."""
    _log.debug("running %s", shlex.join(command))
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{command[0]} did not finish within {seconds:g} s") from None
    if done.returncode:
        raise ToolError(f"{command[0]} failed:\n{(done.stdout + done.stderr).strip()[-4000:]}")
    return done.stdout + done.stderr


def require_tools(hints: dict[str, str]) -> None:
    """Names every missing program at once, each with how to get it."""
    missing = [f"{tool} is not on PATH: {hint}" for tool, hint in hints.items() if not shutil.which(tool)]
    if missing:
        raise ToolError("\n".join(missing))
