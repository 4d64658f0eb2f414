"""The v1model P4: a switch's whole program, and from the same templates the aggregation alone."""

from __future__ import annotations

import re
from functools import cache

from epic.ir import wire
from epic.ir.memory import Footprint
from epic.support.render import render

_DECLARATION = re.compile(
    r"""^(?: (?:header|struct|control|parser) \s+ (\w+)
           | const \s+ \S+ \s+ (\w+)
           | (?:typedef|register|counter|@name) \b [^;]* \s (\w+) ;)""",
    re.M | re.X,
)
"""The templates indent all that is not at the top level."""
_WORD = re.compile(r'//.*|".*?"|\.?\w+')
"""Comments, strings and members are matched whole, so that they stay as they are."""


@cache
def whole_program(capacity: Footprint | None) -> str:
    """Without a capacity it only routes."""
    return _render("switch", capacity, is_whole=True)


@cache
def include_file(capacity: Footprint) -> str:
    text = _render("include", capacity, is_whole=False)
    names = {name: _prefixed(name) for name in map("".join, _DECLARATION.findall(text))}
    return _WORD.sub(lambda word: names.get(word[0], word[0]), text)


def _render(template: str, capacity: Footprint | None, is_whole: bool) -> str:
    options = {"aggregates": capacity is not None, "is_whole": is_whole, "exchanges": True}
    return render(f"p4/v1model/{template}.p4.j2", capacity=capacity, wire=wire, **options)


def _prefixed(name: str) -> str:
    if name.isupper():
        return f"EPIC_{name}"
    if name.islower():
        return f"epic_{name}"
    return "Epic" + name.removeprefix("Epic")
