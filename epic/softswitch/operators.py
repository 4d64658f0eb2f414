"""P4's operators on values that are already translated. Constants are folded."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace

from epic.softswitch.model import BOOL, INTEGER, LIST, MAX_WIDTH, Bits, Record, Type, Unit, Value
from epic.softswitch.syntax import Node, Unsupported

_FOLDERS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv, "%": operator.mod,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge,
}  # fmt: skip
_COMPARISONS = ("==", "!=", "<", ">", "<=", ">=")
_WIDE_NAMES = {"+": "add", "-": "subtract", "&": "and", "|": "or", "^": "xor", "<<": "left", ">>": "right"}


def convert(unit: Unit, value: Value, type: Type, at: Node) -> Value:
    """The implicit conversion: only a literal or a list changes its type."""
    if value.type == INTEGER and isinstance(type, Bits) and value.constant is not None:
        return unit.constant(type, value.constant)
    if value.type == LIST and isinstance(type, Record):
        if len(value.items) != len(type.fields):
            raise Unsupported(at, f"{type} has {len(type.fields)} fields, not {len(value.items)}")
        pairs = zip(type.fields.items(), value.items, strict=True)
        fields = [f".f_{name} = {convert(unit, item, field, at).code}" for (name, field), item in pairs]
        if type.is_header:
            fields.append(".valid = true")
        return Value(type, f"(({type.c}){{{', '.join(fields)}}})")
    if value.type != type:
        raise Unsupported(at, f"expected {type}, found {value.type}")
    return value


def bits_of(value: Value, at: Node) -> Bits:
    if not isinstance(value.type, Bits):
        raise Unsupported(at, f"expected a bit string, found {value.type}")
    return value.type


def narrow(unit: Unit, value: Value, at: Node) -> Value:
    """An index, a count or a key: at most 64 bits."""
    if value.type == INTEGER:
        return convert(unit, value, Bits(64), at)
    if bits_of(value, at).is_wide:
        raise Unsupported(at, "more than 64 bits are not supported here")
    return value


def _wrapped(type: Bits, code: str) -> Value:
    return Value(type, f"(({code}) & UINT64_C({type.mask:#x}))")


def cast(unit: Unit, value: Value, type: Type, at: Node) -> Value:
    if type == BOOL and value.type in (BOOL, Bits(1)):
        return Value(BOOL, value.code, value.constant)
    if not isinstance(type, Bits) or (value.type == BOOL and type.width != 1):
        raise Unsupported(at, f"cannot cast {value.type} to {type}")
    if isinstance(value.type, Bits) and value.type.signed and type.width > value.type.width:
        raise Unsupported(at, "widening a signed integer is not supported")
    if value.constant is not None:
        return unit.constant(type, value.constant)
    source = Bits(1) if value.type == BOOL else bits_of(value, at)
    if source.is_wide and type.is_wide:
        return Value(type, f"P4_RESIZE({type.width}, {source.width}, {value.code})")
    if type.is_wide:
        return Value(type, f"{type.c}_from({value.code})")
    return _wrapped(type, f"{source.c}_low({value.code})" if source.is_wide else f"(uint64_t){value.code}")


def slice_bits(unit: Unit, value: Value, high: int, low: int, at: Node) -> Value:
    if not 0 <= low <= high < bits_of(value, at).width:
        raise Unsupported(at, f"[{high}:{low}] is not within {value.type}")
    value = replace(value, type=Bits(bits_of(value, at).width))
    shifted = binary(unit, ">>", value, unit.constant(INTEGER, low), at) if low else value
    return cast(unit, shifted, unit.bits(high - low + 1, at), at)


def unary(unit: Unit, symbol: str, value: Value, at: Node) -> Value:
    if symbol == "!":
        return Value(BOOL, f"(!{convert(unit, value, BOOL, at).code})")
    if symbol == "-":
        return binary(unit, "-", unit.constant(INTEGER, 0), value, at)
    type = bits_of(value, at)
    if value.constant is not None:
        return unit.constant(type, ~value.constant)
    return Value(type, f"{type.c}_not({value.code})") if type.is_wide else _wrapped(type, f"~(uint64_t){value.code}")


def binary(unit: Unit, symbol: str, left: Value, right: Value, at: Node) -> Value:
    if symbol in ("&&", "||") or (left.type == BOOL and symbol in ("==", "!=")):
        return Value(BOOL, f"({convert(unit, left, BOOL, at).code} {symbol} {convert(unit, right, BOOL, at).code})")
    if symbol == "++":
        return _concatenate(unit, left, right, at)
    if symbol in ("<<", ">>"):
        right = narrow(unit, right, at)
    elif left.type == INTEGER:
        left = convert(unit, left, right.type, at)
    else:
        right = convert(unit, right, left.type, at)
    if isinstance(left.type, Bits) and left.type.signed:
        if symbol in (">>", "/", "%"):
            raise Unsupported(at, f"'{symbol}' on a signed integer is not supported")
        if symbol in _COMPARISONS:
            # With their sign bits flipped, signed integers are in the order of unsigned ones.
            sign = f"UINT64_C({1 << left.type.width - 1:#x})"
            return Value(BOOL, f"(({left.code} ^ {sign}) {symbol} ({right.code} ^ {sign}))")
    if left.constant is not None and right.constant is not None and left.type != BOOL:
        return _fold(unit, symbol, left.type, left.constant, right.constant, at)
    type = bits_of(left, at)
    if symbol in ("/", "%"):
        raise Unsupported(at, f"'{symbol}' needs constant operands")
    if type.is_wide:
        return _wide(symbol, type, left, right, at)
    if symbol in _COMPARISONS:
        return Value(BOOL, f"((uint64_t){left.code} {symbol} (uint64_t){right.code})")
    if symbol in ("<<", ">>"):
        return _wrapped(type, f"p4_{_WIDE_NAMES[symbol]}({left.code}, {right.code})")
    return _wrapped(type, f"(uint64_t){left.code} {symbol} {right.code}")


def _fold(unit: Unit, symbol: str, type: Type, left: int, right: int, at: Node) -> Value:
    if symbol in ("/", "%") and (left < 0 or right <= 0):
        raise Unsupported(at, "division needs positive operands")
    if (symbol == "<<" and right > 2 * MAX_WIDTH) or max(left.bit_length(), right.bit_length()) > 4 * MAX_WIDTH:
        raise Unsupported(at, "this constant is too large")
    return unit.constant(BOOL if symbol in _COMPARISONS else type, _FOLDERS[symbol](left, right))


def _wide(symbol: str, type: Bits, left: Value, right: Value, at: Node) -> Value:
    if symbol in _COMPARISONS:
        return Value(BOOL, f"({type.c}_compare({left.code}, {right.code}) {symbol} 0)")
    if symbol not in _WIDE_NAMES:
        raise Unsupported(at, f"'{symbol}' on more than 64 bits is not supported")
    return Value(type, f"{type.c}_{_WIDE_NAMES[symbol]}({left.code}, {right.code})")


def _concatenate(unit: Unit, left: Value, right: Value, at: Node) -> Value:
    shift = bits_of(right, at).width
    type = unit.bits(bits_of(left, at).width + shift, at)
    if type.is_wide and shift % 64 == 0:
        limbs = (each.code if bits_of(each, at).is_wide else f"swap64({each.code})" for each in (left, right))
        return Value(type, f"P4_JOIN({type.width}, {', '.join(limbs)})")
    high = binary(unit, "<<", cast(unit, left, type, at), unit.constant(INTEGER, shift), at)
    return binary(unit, "|", high, cast(unit, right, type, at), at)
