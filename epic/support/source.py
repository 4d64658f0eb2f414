"""A user's file as text that errors can point into."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from epic.support.errors import SourceError, Span
from epic.support.files import read_text

if TYPE_CHECKING:
    from lark import Token

MAX_SPEC_BYTES = 4 << 20


class Source:
    """The text of one file, able to point at its own tokens."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self._lines = text.split("\n")

    @classmethod
    def read(cls, path: Path) -> Source:
        return cls(str(path), read_text(path, MAX_SPEC_BYTES))

    def at(self, line: int, column: int, width: int = 1) -> Span:
        return Span(self.name, line, column, width, self._lines[line - 1])

    def span(self, token: Token) -> Span:
        return self.at(token.line or 1, token.column or 1, len(token))

    def error(self, token: Token, message: str, hint: str = "") -> SourceError:
        return SourceError(self.span(token), message, hint)
