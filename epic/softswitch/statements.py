"""From statements to lines of C."""

from __future__ import annotations

from collections.abc import Iterator

from lark import Token

from epic.softswitch.expressions import ACTION_RUN, data_type, evaluate, evaluate_target, resolve, resolve_type
from epic.softswitch.model import BOOL, Bits, Scope, TableResult, Value
from epic.softswitch.operators import binary, bits_of
from epic.softswitch.syntax import Node, Unsupported, parts


def declare_constant(node: Node, scope: Scope) -> None:
    type_node, name, initializer = parts(node)
    value = evaluate(initializer, scope, resolve_type(type_node, scope))
    if value.constant is None:
        raise Unsupported(initializer, "this must be a constant")
    scope.define(name, value)


def translate_statements(statements: Node, scope: Scope) -> str:
    return "\n".join(line for node in parts(statements) for line in _translate(node, scope))


def _translate(node: Node, scope: Scope) -> Iterator[str]:
    children = parts(node)
    if scope.unit.can_exit:
        yield "if (pkt->has_exited) return;"
    match node.data:
        case "block":
            yield f"{{\n{translate_statements(children[0], scope.child())}\n}}"
        case "constant":
            declare_constant(node, scope)
        case "variable":
            type, name = data_type(children[0], scope), scope.unit.fresh(f"v_{children[1]}")
            yield f"{type.c} {name} = {evaluate(children[2], scope, type).code if children[2] else '{0}'};"
            scope.define(children[1], Value(type, name, writable=True))
        case "assignment":
            yield _assign(children[0], children[1], scope)
        case "call_statement":
            if children[0].data != "call":
                raise Unsupported(node, "this statement does nothing")
            yield f"(void)({resolve(children[0], scope).code});"
        case "if_statement":
            yield f"if ({evaluate(children[0], scope, BOOL).code}) {{"
            yield from _translate(children[1], scope)
            if len(children) > 2:
                yield "} else {"
                yield from _translate(children[2], scope)
            yield "}"
        case "switch_statement":
            yield from _switch(children[0], children[1:], scope)
        case "return_statement" | "exit_statement":
            if scope.frame and scope.frame.is_parser:
                raise Unsupported(node, "a parser ends only by a transition")
            yield "pkt->has_exited = true; return;" if node.data == "exit_statement" else "return;"


def _switch(selector_node: Node, cases: list[Node], scope: Scope) -> Iterator[str]:
    selector, name = evaluate(selector_node, scope), scope.unit.fresh("selector")
    actions = selector.actions if isinstance(selector, TableResult) and selector.type == ACTION_RUN else None

    def test(label: Node | Token) -> str:
        if isinstance(label, Token):
            return "1"
        if actions is None:
            return binary(scope.unit, "==", Value(selector.type, name), evaluate(label, scope), label).code
        if label.data != "name" or parts(label)[0] not in actions:
            raise Unsupported(label, "this is not among the table's actions")
        return f"{name} == {actions.index(parts(label)[0])}"

    yield f"{bits_of(selector, selector_node).c if actions is None else 'int'} {name} = {selector.code};"
    tests = []  # A label without a block falls through to the next.
    for label, block in map(parts, cases):
        tests.append(test(label))
        if block:
            yield f"if ({' || '.join(tests)}) {{"
            yield from _translate(block, scope)
            yield "} else"
            tests = []
    yield "{}"


def _assign(target_node: Node, value_node: Node, scope: Scope) -> str:
    if target_node.data != "slice":
        target = evaluate_target(target_node, scope)
        return f"{target.code} = {evaluate(value_node, scope, target.type).code};"
    whole_node, _, low_node = parts(target_node)
    whole, part = evaluate_target(whole_node, scope), bits_of(evaluate(target_node, scope), target_node)
    if bits_of(whole, whole_node).is_wide:
        raise Unsupported(target_node, "assigning to a slice of more than 64 bits is not supported")
    low = evaluate(low_node, scope).constant or 0
    kept = Bits(64).mask ^ part.mask << low
    value = evaluate(value_node, scope, part)
    return f"{whole.code} = ({whole.code} & UINT64_C({kept:#x})) | (uint64_t){value.code} << {low};"
