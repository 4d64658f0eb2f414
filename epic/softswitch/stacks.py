"""Header stacks."""

from __future__ import annotations

from collections.abc import Callable

from lark import Token

from epic.softswitch.model import VOID, Bits, Call, Function, Record, Scope, Stack, Type, Unit, Value
from epic.softswitch.syntax import Node, Unsupported

MAX_STACK = 256
_OUT_OF_BOUNDS = "{ pkt->error = P4_STACK_OUT_OF_BOUNDS; return; }"


def stack_of(unit: Unit, element: Type, size: int, at: Node) -> Stack:
    if not (isinstance(element, Record) and element.is_header):
        raise Unsupported(at, f"a stack holds headers, not {element}")
    if not 0 < size <= MAX_STACK:
        raise Unsupported(at, f"a stack holds 1 to {MAX_STACK} headers")
    if (element, size) not in unit.stacks:
        fields: dict[str, Type] = {f"items[{index}]": element for index in range(size)}
        stack = unit.stacks[element, size] = Stack(unit.fresh(element.name), fields, False, element)
        # The spare item takes what an index out of range would do.
        unit.declarations.append(f"{stack.c} {{ {element.c} f_items[{size + 1}]; uint32_t next; }};")
    return unit.stacks[element, size]


def item(stack: Value, index: Value, at: Node) -> Value:
    if not isinstance(stack.type, Stack):
        raise Unsupported(at, f"only a header stack can be indexed, not {stack.type}")
    size = stack.type.size
    if index.constant is not None and index.constant >= size:
        raise Unsupported(at, f"this index is not within {stack.type}")
    position = f"smaller({index.code}, {size})" if index.constant is None else index.constant
    return Value(stack.type.element, f"{stack.code}.f_items[{position}]", writable=stack.writable)


def member(stack: Value, name: Token, scope: Scope, constant: Callable[[Node, Scope], int]) -> Value | Function:
    assert isinstance(stack.type, Stack)
    size, items, following = stack.type.size, f"{stack.code}.f_items", f"{stack.code}.next"
    in_parser = scope.frame is not None and scope.frame.is_parser

    def shift(call: Call) -> Value:
        if len(call.arguments) != 1 or (count := min(constant(call.arguments[0], scope), size)) <= 0:
            raise Unsupported(call.node, "expected one positive count")
        if name == "push_front":
            to, source, vacated, next_index = count, 0, 0, f"smaller({following} + {count}, {size})"
        else:
            to, source, vacated, next_index = 0, count, size - count, f"larger({following}, {count}) - {count}"
        move = f"memmove({items} + {to}, {items} + {source}, {size - count} * sizeof *{items});"
        clear = f"memset({items} + {vacated}, 0, {count} * sizeof *{items});"
        return Value(VOID, f"({{ {move} {clear} {following} = {next_index}; }})")

    if name == "size":
        return scope.unit.constant(Bits(32), size)
    if name in ("push_front", "pop_front") and stack.writable:
        return Function(shift)
    if name == "next" and in_parser:
        code = f"(*({{ if ({following} >= {size}) {_OUT_OF_BOUNDS} &{items}[{following}]; }}))"
        return Value(stack.type.element, code, writable=stack.writable, once_extracted=f"{following}++;")
    if name == "last" and in_parser:
        return Value(stack.type.element, f"(*({{ if (!{following}) {_OUT_OF_BOUNDS} &{items}[{following} - 1]; }}))")
    if name == "lastIndex" and in_parser:
        return Value(Bits(32), f"((uint32_t)({following} - 1))")
    raise Unsupported(name, f"a stack has no member '{name}' here")
