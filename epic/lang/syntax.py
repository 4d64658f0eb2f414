"""Parsing a spec, and saying plainly what is wrong with one that does not parse."""

from __future__ import annotations

import difflib
import re
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput
from lark.exceptions import UnexpectedCharacters, UnexpectedToken

from epic.errors import SourceError, Span
from epic.files import data_directory, read_text

Node = Tree[Any]
MAX_SPEC_BYTES = 4 << 20

_PHRASES = {"NAME": "a name", "INT": "a whole number", "QUANTITY": "a number", "$END": "the end of the file"}
_WORD = re.compile(r"\w+|\S")
_STATEMENT_START = re.compile(r"(fabric|switch|host|link|group|collective)$", re.I)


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


@cache
def _parser() -> Lark:
    return Lark((data_directory("grammar") / "epic.lark").read_text(encoding="utf-8"), parser="lalr")


def parse(source: Source) -> Node:
    parser = _parser().parse_interactive(source.text)
    previous: Token | None = None
    try:
        for token in parser.lexer_thread.lex(parser.parser_state):  # type: ignore[no-untyped-call]
            parser.feed_token(token)
            previous = token
        tree: Node = parser.feed_eof(previous)  # type: ignore[no-untyped-call]
        return tree
    except (UnexpectedCharacters, UnexpectedToken) as error:
        raise _explain(source, error, previous, parser.accepts()) from None  # type: ignore[no-untyped-call]


def _describe(terminal: str) -> str:
    if terminal in _PHRASES:
        return _PHRASES[terminal]
    pattern = _parser().get_terminal(terminal).pattern
    return f"'{pattern.value if pattern.type == 'str' else terminal.lstrip('_').lower()}'"


def _explain(source: Source, error: UnexpectedInput, previous: Token | None, accepted: set[str]) -> SourceError:
    expected = sorted(map(_describe, accepted))
    choices = " or ".join(filter(None, [", ".join(expected[:-1]), *expected[-1:]]))
    at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
    match = None if at_end else _WORD.match(source.text, error.pos_in_stream or 0)
    found = match[0] if match else ""
    if previous and (not found or (_STATEMENT_START.match(found) and error.line > (previous.line or 0))):
        span = source.at(previous.end_line or 1, previous.end_column or 1)
        return SourceError(span, f"something is missing after '{previous}'", f"add {choices}")
    keywords = [phrase.strip("'") for phrase in expected if phrase.startswith("'")]
    close = difflib.get_close_matches(found.lower(), keywords, n=1)
    if close:
        hint = f"did you mean '{close[0]}'?"
    elif _STATEMENT_START.match(found) and "NAME" in accepted:
        hint = f"'{found}' is a keyword: choose another name"
    else:
        hint = f"expected {choices}"
    return SourceError(source.at(error.line, error.column, len(found)), f"unexpected {found[:64]!r}", hint)
