"""The files that a P4 program includes."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path

LIBRARY = "include"
"""This directory beside a program is searched too, as if it were given with -I."""
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:"([^"\n\0]+)"|<([^>\n\0]+)>)', re.M)


def find_includes(program: str, read: Callable[[str], str | None]) -> dict[str, str]:
    """By their paths from the program's directory, which they cannot leave. `read` gives None for a missing one.

    Conditions are not evaluated, so what is missing is left for the preprocessor to report.
    """
    found: dict[str, str] = {}
    waiting = [("", program)]
    while waiting:
        directory, text = waiting.pop()
        for quoted, bracketed in _named_in(text):
            for place in (directory, LIBRARY) if quoted else (LIBRARY,):
                path = posixpath.normpath(posixpath.join(place, quoted or bracketed))
                if path in found:
                    break
                if not path.startswith(("/", "../")) and (included := read(path)) is not None:
                    found[path] = included
                    waiting.append((posixpath.dirname(path), included))
                    break
    return found


@lru_cache(maxsize=64)
def _named_in(text: str) -> list[tuple[str, str]]:
    """Thousands of switches may share one program."""
    return _INCLUDE.findall(text)


def write_sources(directory: Path, sources: Mapping[str, str]) -> None:
    for path, text in sources.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text, encoding="utf-8")
