"""JSON text to a tree of items."""

from __future__ import annotations

import json
import re
from bisect import bisect_right

from epic.formats.document import Item, TreeBuilder, too_deep
from epic.support.errors import SourceError, Span
from epic.support.source import Source

_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]|[^\s,:\[\]{}"]+')


def parse_json(source: Source) -> Item:
    """`json` judges the syntax but keeps no places, so a second scan builds the tree."""
    starts = [0, *(match.end() for match in re.finditer("\n", source.text))]

    def span(offset: int, width: int = 1) -> Span:
        line = bisect_right(starts, offset)
        return source.at(line, offset - starts[line - 1] + 1, width)

    try:
        json.loads(source.text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise SourceError(span(error.pos), f"this is not valid JSON: {error.msg}", _hint(error)) from None
    except RecursionError:
        raise too_deep(span(0)) from None
    tree = TreeBuilder()
    for match in _TOKEN.finditer(source.text):
        token = match[0]
        if token in ("]", "}"):
            tree.close(is_mapping=token == "}")
        elif token in ("[", "{"):
            tree.open(span(match.start()))
        else:
            value = json.loads(token) if token[0] == '"' or token == "null" else token
            tree.add(Item(span(match.start(), len(token)), value))
    return tree.roots[0]


def _hint(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip(", \t\n")
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments: remove this one"
    if after.startswith(("]", "}")) and "," in (before[-1:], error.doc[error.pos]):
        return "remove the comma after the last element"
    if after.startswith(("'", "\u201c", "\u2018")):
        return "use straight double quotes"
    return "" if after else "the file ends too early"
