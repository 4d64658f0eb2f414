"""Slurm's hostlist expressions, such as `rack[1-2]n[01-04,09],login`. White space separates as a comma does."""

from __future__ import annotations

import re
from collections.abc import Container
from contextlib import suppress
from itertools import product
from math import prod

from epic.ir.fabric import MAX_HOSTS

MAX_WRITTEN_NAME = 255  # As in DNS.

_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_ENTRY = re.compile(r"(?:[^,\s\[\]]|\[[^\[\]]*\])+")
_SPACED_ENTRY = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_SPACE_IN_NAME = re.compile(r"[^,\s]\s+[^,\s]")
_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?")

_Run = tuple[range, int]
"""Numbers, and the width to which they are padded with zeros."""


def expand(text: str, limit: int = MAX_HOSTS, known: Container[str] = ()) -> list[str]:
    """The names in order. Raises ValueError, before expanding anything, if they are too many.

    Names from other files may hold spaces. Where all are `known` that way, only commas separate.
    """
    if known and _SPACE_IN_NAME.search(text):
        with suppress(ValueError):  # The usual reading, below, gives the error.
            if all(name in known for name in _expand(text, limit, _SPACED_ENTRY)):
                return _expand(text, limit, _SPACED_ENTRY)
    return _expand(text, limit, _ENTRY)


def _expand(text: str, limit: int, entry: re.Pattern[str]) -> list[str]:
    if re.search(r"[\[\]]", _BRACKETS.sub("", text)):
        raise ValueError("its brackets do not pair up; write ranges as in node[01-08,12]")
    entries = []
    total = 0
    for match in entry.finditer(text):
        parts = _BRACKETS.split(match[0].strip())
        if sum(map(len, parts[::2])) + len(parts) // 2 > MAX_WRITTEN_NAME:
            raise ValueError(f"a name is longer than the limit of {MAX_WRITTEN_NAME} characters")
        brackets = [[_run(each) for each in bracket.split(",")] for bracket in parts[1::2]]
        total += prod(sum(len(numbers) for numbers, _ in runs) for runs in brackets)
        if total > limit:
            raise ValueError(f"it has more names than the limit of {limit}")
        entries.append((parts[::2], brackets))
    names = [name for literals, brackets in entries for name in _names(literals, brackets) if name]
    if not names:
        raise ValueError("it is empty")
    return names


def _run(text: str) -> _Run:
    match = _RANGE.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a number or a range such as 01-08")
    first, last = int(match[1]), int(match[2] or match[1])
    if last < first:
        raise ValueError(f"the range {first}-{last} runs backwards")
    return range(first, last + 1), len(match[1])


def _names(literals: list[str], brackets: list[list[_Run]]) -> list[str]:
    choices = [[literals[0]]]
    for runs, literal in zip(brackets, literals[1:], strict=True):
        choices.append([f"{number:0{width}}{literal}" for numbers, width in runs for number in numbers])
    return ["".join(parts) for parts in product(*choices)]
