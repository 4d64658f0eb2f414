"""The patterns of `select` and of constant table entries."""

from __future__ import annotations

from lark import Token

from epic.softswitch.expressions import evaluate, evaluate_narrow
from epic.softswitch.model import BOOL, Scope
from epic.softswitch.syntax import Node, Unsupported, parts


def matches(selectors: list[Node], keyset: Node, scope: Scope) -> str:
    """A C condition."""
    keys = parts(keyset)
    if len(keys) == 1 and isinstance(keys[0], Token):
        return "1"
    if len(keys) != len(selectors):
        raise Unsupported(keyset, f"expected {len(selectors)} values")
    tests = []
    for selector_node, key in zip(selectors, keys, strict=True):
        if isinstance(key, Token):
            continue
        selector = evaluate(selector_node, scope)
        selector = selector if selector.type == BOOL else evaluate_narrow(selector_node, scope)
        value, *mask = (
            evaluate(each, scope, selector.type).code for each in (parts(key) if key.data == "masked" else [key])
        )
        tests.append(f"!(({selector.code} ^ {value}) & {mask[0]})" if mask else f"{selector.code} == {value}")
    return " && ".join(tests) or "1"
