"""The node expressions that links and groups share: `a`, `a[3]`, `a[0:4]`, `a[*]` and `"a[01-04]"`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from lark import Token

from epic.ir.fabric import MAX_HOSTS
from epic.lang import hostlist, values
from epic.lang.syntax import Node
from epic.lang.values import tokens
from epic.support.errors import suggest
from epic.support.source import Source

_NUMBERED = re.compile(r"(\w*?[A-Za-z_])[-.]?([0-9]{1,18})")


@dataclass
class NodeNames:
    """What a spec may call the nodes of a fabric: arrays, and single nodes."""

    arrays: dict[str, dict[int, str]] = field(default_factory=dict)
    """The elements by index, in rising order. Those of an imported fabric may start anywhere, and have gaps."""
    singles: set[str] = field(default_factory=set)
    renamed: dict[str, str] = field(default_factory=dict)
    """From a name in an imported file to the node's own."""

    def add_array(self, name: str, count: int) -> list[str]:
        nodes = [f"{name}{index}" for index in range(count)]
        self.arrays[name] = dict(enumerate(nodes))
        self.singles.update(nodes)
        return nodes

    def add_numbered(self, nodes: Iterable[str]) -> None:
        """Makes `node01` the element `node[1]`, as `leaf0` is `leaf[0]`."""
        families: dict[str, list[tuple[int, str]]] = {}
        for node in nodes:
            self.singles.add(node)
            if match := _NUMBERED.fullmatch(node):
                families.setdefault(match[1], []).append((int(match[2]), node))
        for name, members in families.items():
            array = dict(sorted(members))
            if len(array) == len(members):  # With both n1 and n01, n[1] would be a guess.
                self.arrays[name] = array

    def resolve(self, source: Source, nodes: Node) -> list[tuple[str, Token]]:
        """Each node of a list such as `a, b[0:2]`, with the token that named it."""
        found: list[tuple[str, Token]] = []
        for entry in tokens(nodes):
            name, *selector = tokens(entry)
            selected = self._select(source, name, *selector) if selector else self._quoted(source, name)
            found += ((node, name) for node in selected)
            if len(found) > MAX_HOSTS:
                raise source.error(name, f"this list has more than {MAX_HOSTS} nodes", "name each node once")
        return found

    def _expand(self, text: str) -> list[str]:
        return hostlist.expand(text, known={*self.renamed, *self.singles} if " " in text else ())

    def _quoted(self, source: Source, text: Token) -> list[str]:
        nodes = [self.renamed.get(name, name) for name in values.value(source, text, self._expand, "hostlist")]
        for node in nodes:
            if node not in self.singles:
                raise source.error(text, f"unknown node {node[:80]!r}", suggest(node, sorted(self.singles)))
        return nodes

    def _select(self, source: Source, name: Token, selector: Token | Node | None) -> list[str]:
        if selector is None and name in self.singles:
            return [str(name)]
        if name not in self.arrays:
            if name in self.singles:
                raise source.error(name, f"'{name}' is a single node", f"write '{name}' without brackets")
            raise source.error(name, f"unknown node '{name}'", suggest(name, [*self.arrays, *sorted(self.singles)]))
        array = self.arrays[name]
        if not array:
            raise source.error(
                name, f"there is no node in '{name}'", "declare a fabric that has some, or write 'N ranks'"
            )
        first, last = next(iter(array)), next(reversed(array))
        extent = f"'{name}' has {len(array)} elements, numbered from {first} to {last}"
        if selector is None:
            hint = f"write {name}[*] for all of it, or {name}[{first}] for one"
            raise source.error(name, f"'{name}' is an array", hint)
        if isinstance(selector, Token):
            if selector == "*":
                return list(array.values())
            index = values.integer(source, selector)
            if (key := _from_start(array, index)) not in array:
                raise source.error(selector, f"there is no {name}[{index}]", extent)
            return [array[key]]
        start, stop, step = (None if part is None else values.integer(source, part) for part in tokens(selector))
        if start is not None and 0 <= start < first:
            # Whoever writes h[0:4] for h1 to h4 expects four hosts, and would get three.
            raise source.error(name, f"there is no {name}[{start}]", extent)
        selected = _slice(array, start, stop, step) if step != 0 else []
        if not selected:
            raise source.error(name, "this slice is empty", extent)
        return selected


def _from_start(array: dict[int, str], index: int) -> int:
    """A negative index counts elements from the end. One that overshoots stays negative."""
    if not -len(array) <= index < 0:
        return index
    return next(islice(reversed(array), -index - 1, None))


def _slice(array: dict[int, str], start: int | None, stop: int | None, step: int | None) -> list[str]:
    step = step or 1
    first, last = next(iter(array)), next(reversed(array))
    low, high = (first, last + 1) if step > 0 else (first - 1, last)
    defaults = (low, high) if step > 0 else (high, low)
    begin, end = (
        default if bound is None else min(max(_from_start(array, bound), low), high)
        for bound, default in zip((start, stop), defaults, strict=True)
    )
    wanted = range(begin, end, step)
    if abs(end - begin) <= len(array):
        return [array[index] for index in wanted if index in array]
    return [array[index] for index in (array if step > 0 else reversed(array)) if index in wanted]
