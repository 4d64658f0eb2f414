"""Parsing P4 text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar

from lark import Lark, Token, Tree, UnexpectedInput

from epic.support.files import data_directory

Node = Tree[Any]
OUTSIDE_SUBSET = "the embedded switch runs the subset of P4-16 in docs/reference/embedded-switch.md"

_REMARKS = (
    "pa_\\w+|stage|placement_priority|do_not_use_clot|id|brief|description|hidden|noWarn|atomic|defaultonly|tableonly"
)
_REMARK = re.compile(rf'@(?:{_REMARKS})\b(?:\s*\((?:"[^"\n]*"|[^()"])*\))?')
"""Annotations that are for a hardware compiler or a control plane, and change no behaviour."""
_DECLARED_TYPE = re.compile(
    r"\b(?:header|struct|control|parser)\s+(\w+)|\btypedef\s+(?:(?:bit|int)\s*<\s*\d+\s*>\s*|\w+\s*\[[^]]*\]\s*|\w+\s+)(\w+)"
    r"|\benum\b[^{;]*\b(\w+)\s*\{"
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


def _blank(match: re.Match[str]) -> str:
    """Spaces of the same shape, so that lines and columns keep their numbers."""
    return re.sub(r"[^\n]", " ", match[0])


def parse(code: str, known_types: set[str]) -> Node:
    """`code` has been preprocessed."""
    parser, marker = _parser()
    code = _REMARK.sub(_blank, code)
    marker.names = known_types | {"".join(groups) for groups in _DECLARED_TYPE.findall(code)}
    try:
        return parser.parse(code)
    except UnexpectedInput as error:
        found = getattr(error, "token", None) or getattr(error, "char", "")
        message = f"unexpected {str(found)[:40]!r}" if found else "unexpected end of file"
        raise Unsupported(Token("", "", line=error.line, column=error.column), message) from None


def unwrapped(node: Node, path: str) -> tuple[Node, str]:
    """A declaration without its `@name`, and the name by which a control plane knows it."""
    annotation, node = parts(node) if node.data == "named" else (None, node)
    name = annotation.strip('"') if annotation else next(each for each in parts(node) if isinstance(each, Token))
    if not name.strip("."):
        raise Unsupported(node, "a name cannot be empty")
    return node, name[1:] if name.startswith(".") else f"{path}.{name}".lstrip(".")


def parts(node: Node | None) -> list[Any]:
    """The children of a node, with None for each optional part that was left out."""
    return list(node.children) if node else []
