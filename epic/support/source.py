"""A user's file as text that errors can point into."""

from __future__ import annotations

import re
from pathlib import Path

from lark import Token

from epic.support.errors import SourceError, Span
from epic.support.files import MAX_TEXT_BYTES, read_text

MAX_SPEC_BYTES = 4 << 20
_INVISIBLE = str.maketrans("\xa0\u202f\x85\u2028\u2029\f", " " * 6, "\u200b\ufeff\x1a")
_CODE_FENCE = re.compile(r"^```\w*[ \t]*$", re.M)


class Source:
    """The text of one file, able to point at its own tokens."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self._lines = text.split("\n")

    @classmethod
    def read(cls, path: Path) -> Source:
        return cls(str(path), read_text(path, MAX_SPEC_BYTES))

    @classmethod
    def read_pasted(cls, path: Path, limit: int = MAX_TEXT_BYTES) -> Source:
        """Drops the code fences and invisible characters that pasting from a web page, or joining files, leaves."""
        return cls(str(path), _CODE_FENCE.sub("", read_text(path, limit).translate(_INVISIBLE)))

    def at(self, line: int, column: int, width: int = 1) -> Span:
        return Span(self.name, line, column, width, self._lines[line - 1])

    def at_offset(self, offset: int) -> Span:
        return self.at(self.text.count("\n", 0, offset) + 1, offset - self.text.rfind("\n", 0, offset))

    def span(self, token: Token) -> Span:
        return self.at(token.line or 1, token.column or 1, len(token))

    def error(self, token: Token, message: str, hint: str = "") -> SourceError:
        return SourceError(self.span(token), message, hint)
