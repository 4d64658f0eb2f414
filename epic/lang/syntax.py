"""Parsing a spec, and saying plainly what is wrong with one that does not parse."""

from __future__ import annotations

import difflib
import re
from functools import cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput
from lark.exceptions import UnexpectedCharacters, UnexpectedToken

from epic.support.errors import SourceError
from epic.support.files import data_directory
from epic.support.source import Source

Node = Tree[Any]

_PHRASES = {
    "NAME": "a name",
    "INT": "a whole number",
    "QUANTITY": "a number",
    "TEXT": "text in quotes",
    "$END": "the end of the file",
}
_WORD = re.compile(r"\w+|\S")
_PUNCTUATED = re.compile(r"\w{1,64}(?:[-.](?:\w{1,64}|\[[-,0-9]{1,64}\]\w{0,64})){1,16}", re.A)
_STATEMENTS = ("_FABRIC", "_SWITCH", "_HOST", "_LINK", "_GROUP", "_COLLECTIVE")
_STATEMENT_START = re.compile(r"(fabric|switch|host|link|group|collective)$", re.I)


@cache
def _parser() -> Lark:
    return Lark((data_directory("grammar") / "epic.lark").read_text(encoding="utf-8"), parser="lalr")


def parse(source: Source) -> Node:
    parser = _parser().parse_interactive(source.text)
    previous: Token | None = None
    statement = ""
    try:
        for token in parser.lexer_thread.lex(parser.parser_state):  # type: ignore[no-untyped-call]
            parser.feed_token(token)
            previous, statement = token, token.type if token.type in _STATEMENTS else statement
        tree: Node = parser.feed_eof(previous)  # type: ignore[no-untyped-call]
        return tree
    except (UnexpectedCharacters, UnexpectedToken) as error:
        accepted: set[str] = parser.accepts()  # type: ignore[no-untyped-call]
        is_node = statement in ("_LINK", "_GROUP") and "LSQB" in accepted
        raise _punctuated_name(source, previous, is_node) or _explain(source, error, previous, accepted) from None


def _punctuated_name(source: Source, previous: Token | None, is_node: bool) -> SourceError | None:
    """Such as `gpu-1`, of which only `gpu` was read."""
    match = previous and previous.type == "NAME" and _PUNCTUATED.match(source.text, previous.start_pos or 0)
    if not previous or not match:
        return None
    span = source.at(previous.line or 1, previous.column or 1, len(match[0]))
    hint = f'put it in quotes: "{match[0]}"' if is_node else "use only letters, digits and '_'"
    return SourceError(span, f"'{match[0]}' is not a plain name", hint)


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
