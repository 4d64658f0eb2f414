"""From expression trees to values: names, members, calls and types."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from lark import Token

from epic.softswitch import operators, stacks
from epic.softswitch.model import (
    BOOL,
    INTEGER,
    LIST,
    VOID,
    Bits,
    Call,
    Constructor,
    Enum,
    Function,
    Namespace,
    Opaque,
    Record,
    Scope,
    Stack,
    TableResult,
    Type,
    Value,
)
from epic.softswitch.syntax import Node, Unsupported, parts

TABLE_RESULT, ACTION_RUN = Opaque("the result of a table"), Opaque("the action of a table")


def resolve_type(node: Node | Token, scope: Scope) -> Type:
    if isinstance(node, Token):
        raise Unsupported(node, "a type is needed here")
    name = parts(node)[0]
    if name.type == "BITS":
        type = scope.unit.bits(int(re.sub(r"\D", "", name)), name)
        if name.startswith("int") and type.is_wide:
            raise Unsupported(name, "a signed integer has at most 64 bits")
        return Bits(type.width, signed=name.startswith("int"))
    found = BOOL if name.type == "BOOL" else scope.find(name)
    if isinstance(found, Enum):
        found = found.type
    if not isinstance(found, Bits | Opaque | Record):
        raise Unsupported(name, f"'{name}' is not a type of data")
    if node.data == "stack":
        return stacks.stack_of(scope.unit, found, evaluate_constant(parts(node)[1], scope), node)
    return found


def data_type(node: Node, scope: Scope) -> Type:
    """A type that a variable or a field can have."""
    type = resolve_type(node, scope)
    if not type.c:
        raise Unsupported(node, f"{type} cannot be stored")
    return type


def evaluate(node: Node, scope: Scope, type: Type | None = None) -> Value:
    value = resolve(node, scope)
    if not isinstance(value, Value) or value.type == VOID:
        raise Unsupported(node, "this is not a value")
    return value if type is None else operators.convert(scope.unit, value, type, node)


def evaluate_constant(node: Node, scope: Scope) -> int:
    number = evaluate(node, scope).constant
    if number is None:
        raise Unsupported(node, "this must be a constant")
    return number


def evaluate_narrow(node: Node, scope: Scope) -> Value:
    return operators.narrow(scope.unit, evaluate(node, scope), node)


def evaluate_target(node: Node, scope: Scope, type: Type | None = None) -> Value:
    value = evaluate(node, scope, type)
    if not value.writable:
        raise Unsupported(node, "this cannot be assigned to")
    return value


def arguments(call: Call, count: int) -> list[Node]:
    if len(call.arguments) != count:
        raise Unsupported(call.node, f"expected {count} arguments, found {len(call.arguments)}")
    return call.arguments


def statement(code: str) -> Value:
    return Value(VOID, code)


def resolve(node: Node, scope: Scope) -> Any:
    """What an expression stands for: a value, or something to call or to look into."""
    unit, children = scope.unit, parts(node)
    match node.data:
        case "name":
            return scope.find(children[0])
        case "number":
            return _number(children[0], scope)
        case "member":
            return _member(resolve(children[0], scope), children[1], scope)
        case "type_member":
            owner = scope.find(children[0])
            if isinstance(owner, Constructor) and owner.is_block:
                owner = owner.instantiate(node, f"{scope.enclosing_frame(node).path}.{children[0]}", scope)
            return _member(owner, children[1], scope)
        case "item":
            return stacks.item(evaluate(children[0], scope), evaluate_narrow(children[1], scope), node)
        case "call":
            function = resolve(children[0], scope)
            if not isinstance(function, Function):
                raise Unsupported(node, "this cannot be called")
            return function.translate(Call(node, parts(children[1]), scope))
        case "lookahead":
            method = _member(
                resolve(children[0], scope), Token.new_borrow_pos("NAME", "lookahead", parts(children[1])[0]), scope
            )
            return method.translate(Call(node, children[1:], scope))
        case "list":
            return Value(LIST, items=tuple(evaluate(item, scope) for item in parts(children[0])))
        case "slice":
            high, low = (evaluate_constant(bound, scope) for bound in children[1:])
            return operators.slice_bits(unit, evaluate(children[0], scope), high, low, node)
        case "cast":
            return operators.cast(unit, evaluate(children[1], scope), resolve_type(children[0], scope), node)
        case "unary":
            return operators.unary(unit, children[0], evaluate(children[1], scope), node)
        case "binary":
            return operators.binary(unit, children[1], evaluate(children[0], scope), evaluate(children[2], scope), node)
        case "conditional":
            return _conditional(node, scope)
    raise Unsupported(node, "this expression is not supported here")


def _number(token: Token, scope: Scope) -> Value:
    width, _, digits = token.replace("_", "").rpartition("w")
    try:
        number = int(digits, 0 if digits[:2].lower() in ("0x", "0b") else 10)
    except ValueError:
        raise Unsupported(token, "this number has no digits") from None
    return scope.unit.constant(scope.unit.bits(int(width), token) if width else INTEGER, number)


def _conditional(node: Node, scope: Scope) -> Value:
    condition, *branches = parts(node)
    values = [evaluate(branch, scope) for branch in branches]
    type = next((value.type for value in values if value.type.c), None)
    if type is None:
        raise Unsupported(node, "give one of the alternatives a width")
    yes, no = (operators.convert(scope.unit, value, type, node).code for value in values)
    return Value(type, f"({evaluate(condition, scope, BOOL).code} ? {yes} : {no})")


def _member(owner: Any, name: Token, scope: Scope) -> Any:
    if isinstance(owner, Namespace) and name in owner.members:
        return owner.members[name]
    if isinstance(owner, TableResult) and owner.type == TABLE_RESULT:
        if name in ("hit", "miss"):
            return Value(BOOL, f"({owner.code} {'>=' if name == 'hit' else '<'} 0)")
        if name == "action_run":
            return replace(owner, type=ACTION_RUN, code=f"({{ int ran = {owner.code}; ran < 0 ? ~ran : ran; }})")
    if isinstance(owner, Value) and isinstance(owner.type, Stack):
        return stacks.member(owner, name, scope, evaluate_constant)
    if isinstance(owner, Value) and isinstance(owner.type, Record):
        if name in owner.type.fields:
            header = owner.code if owner.type.is_header else ""
            return Value(owner.type.fields[name], f"{owner.code}.f_{name}", writable=owner.writable, header=header)
        if owner.type.is_header and name == "isValid":
            return _without_arguments(Value(BOOL, f"{owner.code}.valid"))
        if owner.type.is_header and owner.writable and name in ("setValid", "setInvalid"):
            return _without_arguments(statement(f"{owner.code}.valid = {int(name == 'setValid')}"))
    raise Unsupported(name, f"there is no member '{name}' here, or it is not supported")


def _without_arguments(result: Value) -> Function:
    def translate(call: Call) -> Value:
        arguments(call, 0)
        return result

    return Function(translate)


def matches(selectors: list[Node], keyset: Node, scope: Scope) -> str:
    """The C condition for a pattern of `select`, or of a constant table entry."""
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
        operands = parts(key) if key.data in ("masked", "range") else [key]
        value, *other = (evaluate(each, scope, selector.type).code for each in operands)
        if key.data == "masked":
            tests.append(f"!(({selector.code} ^ {value}) & {other[0]})")
        elif key.data == "range":
            if operators.bits_of(selector, selector_node).signed:
                raise Unsupported(key, "a range of signed integers is not supported")
            tests.append(f"{selector.code} >= {value} && {selector.code} <= {other[0]}")
        else:
            tests.append(f"{selector.code} == {value}")
    return " && ".join(tests) or "1"
