"""JSON and YAML as one tree of values that know their place in the file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from epic.formats.columns import Field
from epic.support.errors import SourceError, Span

T = TypeVar("T")
MAX_DEPTH = 32
MAX_VALUES = 500_000


@dataclass(slots=True)
class Item:
    """Scalars stay text, so that a node called `no` or `010` keeps its name. An absent or null item is false."""

    span: Span
    value: str | list[Item] | dict[str, tuple[Item, Item]] | None = None
    size: int = 1
    """The values in it, with aliases expanded."""
    _folded: dict[str, tuple[Item, Item]] | None = None

    def __bool__(self) -> bool:
        return self.value is not None

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            raise SourceError(self.span, f"expected {what}")
        return self.value.strip()

    def fields(self, **keys: str) -> dict[str, Field]:
        """The text under those of these keys that it has, each by the name of its argument."""
        items = {name: self.get(key) for name, key in keys.items()}
        return {name: Field(item.text(f"the {name}"), item.span) for name, item in items.items() if item}

    def read(self, what: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.text(f"a {what}"))
        except ValueError as error:
            raise SourceError(self.span, f"bad {what}", ascii(str(error)[:200])[1:-1]) from None

    def elements(self, what: str) -> list[Item]:
        if self and not isinstance(self.value, list):
            raise SourceError(self.span, f"expected a list of {what}")
        return self.value if isinstance(self.value, list) else []

    def pairs(self, what: str) -> list[tuple[Item, Item]]:
        if self and not isinstance(self.value, dict):
            raise SourceError(self.span, f"expected a mapping {what}")
        return list(self.value.values()) if isinstance(self.value, dict) else []

    def get(self, key: str) -> Item:
        """The value under a key in any letter case."""
        if not isinstance(self.value, dict):
            return Item(self.span)
        if self._folded is None:
            self._folded = {name.lower(): pair for name, pair in self.value.items()}
        pair = self.value.get(key) or self._folded.get(key.lower())
        return pair[1] if pair else Item(self.span)

    def require(self, key: str, hint: str) -> Item:
        if not (found := self.get(key)):
            raise SourceError(self.span, f"'{key}' is missing or empty here", hint)
        return found


def too_deep(span: Span) -> SourceError:
    return SourceError(span, f"this is nested deeper than the limit of {MAX_DEPTH}", "flatten it")


class TreeBuilder:
    """Builds without recursion, and refuses a document as soon as it passes a limit."""

    def __init__(self) -> None:
        self.roots: list[Item] = []
        self._open: list[tuple[Item, list[Item], int]] = []
        self._count = 0

    def add(self, item: Item) -> Item:
        self._count += item.size
        if self._count > MAX_VALUES:
            message = f"this file has more values than the limit of {MAX_VALUES}, with any aliases expanded"
            raise SourceError(item.span, message, "describe a smaller fabric")
        (self._open[-1][1] if self._open else self.roots).append(item)
        return item

    def open(self, span: Span) -> None:
        if len(self._open) == MAX_DEPTH:
            raise too_deep(span)
        self._open.append((self.add(Item(span)), [], self._count))

    def close(self, is_mapping: bool) -> Item:
        item, children, count_before = self._open.pop()
        item.value = _mapping(children) if is_mapping else children
        item.size += self._count - count_before
        return item


def _mapping(children: list[Item]) -> dict[str, tuple[Item, Item]]:
    own: dict[str, tuple[Item, Item]] = {}
    merged: dict[str, tuple[Item, Item]] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = key.text("a name as the key")
        if name == "<<":
            for other in value.value if isinstance(value.value, list) else [value]:
                for pair in other.pairs("to merge"):
                    merged.setdefault(pair[0].text("a name"), pair)
        elif name in own:
            notes = ((own[name][0].span, "first given here"),)
            raise SourceError(key.span, f"{name[:80]!r} is given twice", "remove or rename one of them", notes)
        else:
            own[name] = key, value
    return merged | own
