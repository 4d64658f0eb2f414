"""Match-action tables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lark import Token

from epic.softswitch.expressions import (
    TABLE_RESULT,
    arguments,
    data_type,
    evaluate,
    evaluate_constant,
    evaluate_narrow,
    matches,
)
from epic.softswitch.model import (
    BOOL,
    VALUE_SET_KEY,
    ActionInfo,
    Bits,
    Call,
    Function,
    KeyInfo,
    Namespace,
    Scope,
    TableInfo,
    TableResult,
    Value,
    ValueSet,
)
from epic.softswitch.operators import bits_of
from epic.softswitch.routines import Routine
from epic.softswitch.syntax import Node, Unsupported, parts

MAX_KEYS, MAX_PARAMETERS = 8, 16  # As in native/p4_switch.h.


@dataclass(frozen=True)
class Action(Function):
    path: str
    routine: Routine | None = None


@dataclass(frozen=True)
class DirectCounter(Namespace):
    for_constant_entries: Callable[[int, Node], Callable[[Value], str]]
    """Installed entries count in themselves. For so many others, this makes an array and the C that counts."""


def declare_table(node: Node, path: str, frame: str, scope: Scope) -> None:
    name, *properties = parts(node)
    found = {each.data: each for each in properties}
    key_nodes, action_names = parts(found.get("table_keys")), parts(found.get("table_actions"))
    counter = _direct_counter(found["table_counter"], scope) if "table_counter" in found else None
    if "table_entries" in found:
        lookup = _constant_entries(found["table_entries"], key_nodes, action_names, counter, scope)
    elif len(key_nodes) > MAX_KEYS:
        raise Unsupported(node, f"a table has at most {MAX_KEYS} keys")
    else:
        lookup = _installed_entries(path, key_nodes, action_names, counter is not None, scope)
    action, default = "NoAction", ""
    if "table_default" in found:
        token, values = parts(found["table_default"])
        action, default = (
            token,
            _find_action(token, scope).translate(Call(found["table_default"], parts(values), scope)).code,
        )
    actions = (*action_names, action)

    function = scope.unit.fresh(f"table_{name}")
    body = f"{lookup}\n{default};\nreturn ~{actions.index(action)};"
    scope.unit.functions.append(f"static int {function}(p4_packet *pkt, {frame} *s) {{\n{body}\n}}")

    def apply(call: Call) -> Value:
        arguments(call, 0)
        return TableResult(TABLE_RESULT, f"{function}(pkt, s)", actions=actions)

    scope.define(name, Namespace({"apply": Function(apply)}))


def _direct_counter(node: Node, scope: Scope) -> DirectCounter:
    counter = scope.find(parts(node)[0])
    if not isinstance(counter, DirectCounter):
        raise Unsupported(node, "expected a direct counter")
    return counter


def declare_value_set(node: Node, path: str, scope: Scope) -> None:
    type_node, size, name = parts(node)
    type = data_type(type_node, scope)
    if not isinstance(type, Bits) or type.is_wide:
        raise Unsupported(type_node, "a value set holds numbers of up to 64 bits")
    evaluate_constant(size, scope)
    scope.define(name, ValueSet(type, len(scope.unit.tables)))
    keys = [KeyInfo(VALUE_SET_KEY, type.width, "exact")]
    scope.unit.tables.append(TableInfo(path, keys, [ActionInfo("NoAction", {})]))


def in_value_set(selectors: list[Node], keyset: Node, scope: Scope) -> str | None:
    """The condition of a `select`'s case, if that names a value set."""
    first, *others = parts(keyset)
    if others or isinstance(first, Token) or first.data != "name":
        return None
    members = scope.find(parts(first)[0])
    if not isinstance(members, ValueSet):
        return None
    values = [evaluate_narrow(each, scope) for each in selectors]
    if [value.type for value in values] != [members.type]:
        raise Unsupported(keyset, f"this value set matches one {members.type}")
    return f"p4_lookup(pkt->sw, {members.table}, (const uint64_t[]){{{values[0].code}}}, 1)"


def _constant_entries(
    node: Node, key_nodes: list[Node], action_names: list[Token], counter: DirectCounter | None, scope: Scope
) -> str:
    """The first entry that matches wins, which is right for every kind of key but a prefix."""
    for _, match, _ in map(parts, key_nodes):
        if match not in ("exact", "ternary", "range", "optional"):
            raise Unsupported(match, f"'{match}' matches are not supported with constant entries")
    count = counter.for_constant_entries(len(parts(node)), node) if counter else None
    lines = []
    for index, entry in enumerate(parts(node)):
        keyset, action, values = parts(entry)
        if action not in action_names:
            raise Unsupported(action, f"'{action}' is not among the table's actions")
        condition = matches([parts(key)[0] for key in key_nodes], keyset, scope)
        counting = count(scope.unit.constant(Bits(32), index)) if count else ""
        call = _find_action(action, scope).translate(Call(entry, parts(values), scope))
        lines.append(f"if ({condition}) {{ {counting}; {call.code}; return {action_names.index(action)}; }}")
    return "\n".join(lines)


def _installed_entries(
    name: str, key_nodes: list[Node], action_names: list[Token], has_counter: bool, scope: Scope
) -> str:
    keys = [_key(key, index, scope) for index, key in enumerate(key_nodes)]
    actions = [_action(token, scope) for token in action_names]
    cases = "\n".join(f"case {index}: {code}; return {index};" for index, (_, code) in enumerate(actions))
    scope.unit.tables.append(TableInfo(name, [key for key, _ in keys], [info for info, _ in actions], has_counter))
    return f"""const uint64_t key[] = {{{", ".join(code for _, code in keys) or "0"}}};
p4_entry *entry = p4_lookup(pkt->sw, {len(scope.unit.tables) - 1}, key, {len(keys)});
{"if (entry) entry->bytes += pkt->frame_length;" if has_counter else ""}
if (entry) switch (entry->action) {{
{cases}
}}"""


def _key(node: Node, index: int, scope: Scope) -> tuple[KeyInfo, str]:
    expression, match, annotation = parts(node)
    if match not in ("exact", "lpm", "ternary"):
        raise Unsupported(match, f"'{match}' matches are not supported")
    value = evaluate(expression, scope)
    value = Value(Bits(1), value.code) if value.type == BOOL else evaluate_narrow(expression, scope)
    name = annotation.strip('"') if annotation else _key_name(expression) or str(index)
    return KeyInfo(name, bits_of(value, node).width, str(match)), value.code


def _key_name(node: Node) -> str:
    """As p4c names a key."""
    first, *rest = (each if isinstance(each, Token) else _key_name(each) for each in parts(node) or [Token("", "")])
    match node.data:
        case "name" | "number":
            return str(first)
        case "member":
            return f"{first}.{'$valid$' if rest[0] == 'isValid' else rest[0]}"
        case "call":
            return str(first)
        case "item" | "slice":
            return f"{first}[{':'.join(rest)}]"
    return ""


def _find_action(name: Token, scope: Scope) -> Action:
    action = scope.find(name)
    if not isinstance(action, Action):
        raise Unsupported(name, f"'{name}' is not an action")
    return action


def _action(name: Token, scope: Scope) -> tuple[ActionInfo, str]:
    action = _find_action(name, scope)
    routine = action.routine
    if routine is None:
        return ActionInfo(action.path, {}), ""
    widths = {}
    for parameter in routine.parameters:
        if parameter.direction or not isinstance(parameter.type, Bits) or parameter.type.is_wide:
            raise Unsupported(parameter.name, "a table's action takes only directionless values of up to 64 bits")
        widths[str(parameter.name)] = parameter.type.width
    if len(widths) > MAX_PARAMETERS:
        raise Unsupported(name, f"a table's action has at most {MAX_PARAMETERS} parameters")
    values = "".join(f", entry->parameters[{index}]" for index in range(len(widths)))
    return ActionInfo(action.path, widths), f"{routine.c_name}({routine.context}{values})"
