"""YAML text to a tree of items. Only the parser runs: no tag constructs anything."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import yaml

from epic.formats.document import Item, TreeBuilder, too_deep
from epic.support.errors import SourceError, Span
from epic.support.source import Source

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_REFUSED = (
    (r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]", "YAML allows no control characters", "remove it"),
    (r"^[ \t]*\{\{", "this is a template, not yet YAML", "give the topology that it renders to"),
)


def parse_yaml(source: Source) -> Item:
    last_line = source.text.count("\n") + 1

    def span(mark: Any, width: int = 1) -> Span:
        return source.at(min(mark.line + 1, last_line), mark.column + 1, width) if mark else source.at(1, 1)

    for pattern, message, hint in _REFUSED:
        if match := re.search(pattern, source.text, re.M):
            raise SourceError(source.at_offset(match.end() - 1), message, hint)
    try:
        documents = [root for root in _build(source, span) if root]
    except yaml.MarkedYAMLError as error:
        place = span(error.problem_mark)
        if "nesting depth" in str(error.problem):  # The scanner looks ahead, and may meet its own limit first.
            raise too_deep(place) from None
        hint = "indent with spaces: YAML allows no tabs there" if re.match(r" *\t", place.text) else ""
        raise SourceError(place, f"this is not valid YAML: {error.problem}", hint) from None
    if len(documents) > 1:
        raise SourceError(documents[1].span, "a second YAML document starts here", "keep one topology in a file")
    return documents[0] if documents else Item(source.at(1, 1))


def _build(source: Source, span: Callable[[Any, int], Span]) -> list[Item]:
    tree = TreeBuilder()
    anchors: dict[str | None, Item] = {}
    open_anchors: list[str | None] = []
    # Editors leave tabs on blank lines and before comments, where they mean nothing but the parser refuses them.
    text = re.sub(r"^[ \t]+(?=#|$)", "", source.text, flags=re.M)
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
            anchors[event.anchor] = tree.add(Item(span(event.start_mark, len(event.value)), value))
        elif isinstance(event, yaml.CollectionStartEvent):
            tree.open(span(event.start_mark, 1))
            open_anchors.append(event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchors[open_anchors.pop()] = tree.close(isinstance(event, yaml.MappingEndEvent))
        elif isinstance(event, yaml.AliasEvent):
            place = span(event.start_mark, 1)
            if event.anchor not in anchors:
                raise SourceError(place, "this alias has no complete anchor before it", "define the anchor first")
            tree.add(Item(place, anchors[event.anchor].value, anchors[event.anchor].size))
    return tree.roots
