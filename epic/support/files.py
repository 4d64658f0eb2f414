"""Finding the package's data, reading users' text, and writing without leaving halves behind."""

from __future__ import annotations

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from epic.support.errors import InputError

PACKAGE = Path(__file__).parent.parent
MAX_TEXT_BYTES = 16 << 20
_ENCODINGS = ("utf-8", "cp1252", "mac-roman")
"""Without a byte-order mark, the first that fits is taken. The last fits any bytes, so none is ever guessed."""


def data_directory(name: str) -> Path:
    """`grammar`, `templates`, `libepic` or `prebuilt`: inside the package in a wheel, beside it in a checkout."""
    return PACKAGE / name if (PACKAGE / name).is_dir() else PACKAGE.parent / name


@contextmanager
def reading(path: Path) -> Iterator[BufferedReader]:
    """Opens a user's file, and names it if it cannot be read."""
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """The text of a file as editors save it: with or without a byte-order mark, with any line ending."""
    from bs4 import UnicodeDammit  # Every rank imports this module, and most read no text.

    with reading(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20} MiB")
    if not data:
        return ""  # The library would warn of it.
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not a text file: it holds NUL bytes (save it as UTF-8)")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _scratch_beside(path: Path) -> tuple[Path, Path]:
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    scratch = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
    try:
        scratch.touch(exist_ok=False)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return scratch, target


def require_writable(*paths: Path | None) -> None:
    """Fails now rather than after the work whose results are to go there. None is an output that is not wanted."""
    for path in filter(None, paths):
        _scratch_beside(path)[0].unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch file that takes the place of `path` only if the block succeeds."""
    scratch, target = _scratch_beside(path)
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def allow_all_open_files() -> None:
    """For a server, which holds one for each rank of each group. Programs that it has started keep their limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
