"""Parsing P4 text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar

from lark import Lark, Token, Tree, UnexpectedInput

from epic.support.errors import SourceError, Span
from epic.support.files import data_directory

Node = Tree[Any]
OUTSIDE_SUBSET = "the embedded switch runs the subset of P4-16 in docs/reference/embedded-switch.md"

_COMMENT = re.compile(r'"[^"\n]*"|(//[^\n]*|/\*.*?(?:\*/|\Z))', re.S)
_DIRECTIVE = re.compile(r"^[ \t]*#[^\n]*", re.M)
_PLACEMENT = re.compile(r"@(?:pa_\w+|stage|placement_priority|do_not_use_clot)\s*\([^()]*\)")
"""Annotations that tell a hardware compiler where to put things, and change no behaviour."""
_INCLUDE = re.compile(r"\s*#\s*include\s*<(\w+)\.p4>\s*")
_DECLARED_TYPE = re.compile(
    r"\b(?:header|struct|control|parser)\s+(\w+)|\btypedef\s+(?:(?:bit|int)\s*<\s*\d+\s*>\s*|\w+\s+)(\w+)"
)


class Unsupported(Exception):
    """Raised anywhere in the translator; the entry point turns it into a SourceError."""

    def __init__(self, at: Node | Token, message: str) -> None:
        super().__init__(message)
        place = at if isinstance(at, Token) else at.meta
        self.line, self.column = getattr(place, "line", 1) or 1, getattr(place, "column", 1) or 1


class _MarkTypes:
    always_accept: ClassVar = ("NAME",)

    def __init__(self) -> None:
        self.names: set[str] = set()

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        for token in stream:
            yield token.update(type="TYPE_NAME") if token.type == "NAME" and token in self.names else token


@cache
def _parser() -> tuple[Lark, _MarkTypes]:
    marker = _MarkTypes()
    grammar = (data_directory("grammar") / "p4.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", postlex=marker, propagate_positions=True), marker


def _blank(text: str) -> str:
    """Spaces of the same shape, so that lines and columns keep their numbers."""
    return re.sub(r"[^\n]", " ", text)


def _blank_match(match: re.Match[str]) -> str:
    return _blank(match[0])


class P4Source:
    def __init__(self, name: str, text: str) -> None:
        self.name, self._lines = name, text.split("\n")
        code = _COMMENT.sub(lambda match: _blank(match[0]) if match[1] else match[0], text)
        self.includes: dict[str, int] = {}
        """The line of each `#include <name.p4>`."""
        for directive in _DIRECTIVE.finditer(code):
            line = code.count("\n", 0, directive.start()) + 1
            include = _INCLUDE.fullmatch(directive[0])
            if not include:
                raise self.error(line, 1, "the only directive supported is #include <ARCHITECTURE.p4>")
            self.includes[include[1]] = line
        self._code = _PLACEMENT.sub(_blank_match, _DIRECTIVE.sub(_blank_match, code))

    def error(self, line: int, column: int, message: str) -> SourceError:
        line = min(max(line, 1), len(self._lines))
        return SourceError(Span(self.name, line, max(column, 1), 1, self._lines[line - 1]), message, OUTSIDE_SUBSET)

    def parse(self, known_types: set[str]) -> Node:
        parser, marker = _parser()
        marker.names = known_types | {a or b for a, b in _DECLARED_TYPE.findall(self._code)}
        try:
            return parser.parse(self._code)
        except UnexpectedInput as error:
            found = getattr(error, "token", None) or getattr(error, "char", "")
            message = f"unexpected {str(found)[:40]!r}" if found else "unexpected end of file"
            raise self.error(error.line, error.column, message) from None


def parts(node: Node | None) -> list[Any]:
    """The children of a node, with None for each optional part that was left out."""
    return list(node.children) if node else []
