"""Tokens to values: names, words of a vocabulary, numbers and attribute lists."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from typing import Any, TypeVar

from lark import Token

from epic.ir import units
from epic.ir.types import Word
from epic.lang.syntax import Node
from epic.support.errors import SourceError, Span, suggest
from epic.support.source import Source

W = TypeVar("W", bound=Word)
T = TypeVar("T")
Readers = Mapping[str, Callable[[str], Any]]
MAX_NAME_LENGTH = 56  # Leaves room for the index of an array's element.


def declare(source: Source, token: Token, declared: dict[str, Span]) -> str:
    """Records a new name, refusing one that is already in `declared`."""
    name = str(token)
    if len(name) > MAX_NAME_LENGTH:
        raise source.error(token, "this name is too long", f"use at most {MAX_NAME_LENGTH} characters")
    if name in declared:
        notes = ((declared[name], "first declared here"),)
        raise SourceError(source.span(token), f"'{name}' is declared twice", "rename one of them", notes)
    declared[name] = source.span(token)
    return name


def word(source: Source, token: Token, vocabulary: type[W], what: str) -> W:
    try:
        return vocabulary(token.lower())
    except ValueError:
        raise source.error(token, f"unknown {what} '{token}'", suggest(token, map(str, vocabulary))) from None


def value(source: Source, token: Token, read: Callable[[str], T], what: str) -> T:
    try:
        return read(token[1:-1] if token.type == "TEXT" else str(token))
    except ValueError as error:
        raise source.error(token, f"bad {what}", str(error)) from None


def integer(source: Source, token: Token) -> int:
    if len(token) > 24:
        raise source.error(token, "this number is too large", "see the limits in docs/reference/language.md")
    return int(token.replace("_", ""))


def between(low: float, high: float, read: Callable[[str], Any] = units.parse_count) -> Callable[[str], Any]:
    def bounded(text: str) -> Any:
        number = read(text)
        if not low <= number <= high:
            raise ValueError(f"use a value from {low} to {high}")
        return number

    return bounded


def one_of(vocabulary: type[W]) -> Callable[[str], W]:
    def read(text: str) -> W:
        try:
            return vocabulary(text.lower())
        except ValueError:
            raise ValueError(f"use {' or '.join(map(str, vocabulary))}") from None

    return read


def attributes(source: Source, pairs: list[Node], readers: Readers, lists: Container[str] = ()) -> dict[str, Any]:
    """The value of one of the `lists` is a dict, in the form `(a = 1, b = 2)`. Its reader reads each member."""
    values: dict[str, Any] = {}
    seen: dict[str, Span] = {}
    for pair in pairs:
        key, text = tokens(pair)
        name = key.lower()
        if name not in readers:
            raise source.error(key, f"unknown attribute '{key}'", suggest(name, readers))
        declare(source, key.update(value=name), seen)
        if isinstance(text, Token) == (name in lists):
            hint = f"write {name} = (a = 2, b = 4)" if name in lists else "remove the parentheses, and give one value"
            raise source.error(key, f"bad {name}", hint)
        values[name] = (
            _members(source, text, readers[name], name) if name in lists else value(source, text, readers[name], name)
        )
    return values


def _members(source: Source, node: Node, read: Callable[[str], T], what: str) -> dict[str, T]:
    members: dict[str, T] = {}
    seen: dict[str, Span] = {}
    for key, text in map(tokens, tokens(node)):
        if not isinstance(text, Token):
            raise source.error(key, f"bad {what}", "remove the inner parentheses")
        members[declare(source, key, seen)] = value(source, text, read, what)
    return members


def tokens(node: Node | None) -> list[Any]:
    """The children of a node, with None for each optional part that was left out."""
    return list(node.children) if node else []
