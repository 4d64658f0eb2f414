"""Match-action tables."""

from __future__ import annotations

from dataclasses import dataclass

from lark import Token

from epic.softswitch.expressions import TABLE_RESULT, arguments, data_type, evaluate_constant, evaluate_narrow, matches
from epic.softswitch.model import (
    VALUE_SET_KEY,
    ActionInfo,
    Bits,
    Call,
    Function,
    KeyInfo,
    Namespace,
    Scope,
    TableInfo,
    Value,
    ValueSet,
)
from epic.softswitch.operators import bits_of
from epic.softswitch.routines import Routine
from epic.softswitch.syntax import Node, Unsupported, parts

MAX_KEYS, MAX_PARAMETERS = 8, 16  # As in native/p4_switch.h.


@dataclass(frozen=True)
class Action(Function):
    routine: Routine | None = None


def declare_table(node: Node, path: str, frame: str, scope: Scope) -> None:
    name, *properties = parts(node)
    found = {each.data: each for each in properties}
    key_nodes, action_names = parts(found.get("table_keys")), parts(found.get("table_actions"))
    if "table_entries" in found:
        lookup = "\n".join(
            _constant_entry(each, key_nodes, action_names, scope) for each in parts(found["table_entries"])
        )
    elif len(key_nodes) > MAX_KEYS:
        raise Unsupported(node, f"a table has at most {MAX_KEYS} keys")
    else:
        lookup = _installed_entries(f"{path}.{name}", key_nodes, action_names, scope)
    default = ""
    if "table_default" in found:
        action, values = parts(found["table_default"])
        default = _find_action(action, scope).translate(Call(found["table_default"], parts(values), scope)).code

    function = scope.unit.fresh(f"table_{name}")
    scope.unit.functions.append(
        f"static bool {function}(p4_packet *pkt, {frame} *s) {{\n{lookup}\n{default};\nreturn false;\n}}"
    )

    def apply(call: Call) -> Value:
        arguments(call, 0)
        return Value(TABLE_RESULT, f"{function}(pkt, s)")

    scope.define(name, Namespace({"apply": Function(apply)}))


def declare_value_set(node: Node, path: str, scope: Scope) -> None:
    type_node, size, name = parts(node)
    type = data_type(type_node, scope)
    if not isinstance(type, Bits) or type.is_wide:
        raise Unsupported(type_node, "a value set holds numbers of up to 64 bits")
    evaluate_constant(size, scope)
    scope.define(name, ValueSet(type, len(scope.unit.tables)))
    keys = [KeyInfo(VALUE_SET_KEY, type.width, "exact")]
    scope.unit.tables.append(TableInfo(f"{path}.{name}", keys, [ActionInfo("NoAction", {})]))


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


def _constant_entry(entry: Node, key_nodes: list[Node], action_names: list[Token], scope: Scope) -> str:
    """The first entry that matches wins, which is right for every kind of key but a prefix."""
    for _, match, _ in map(parts, key_nodes):
        if match not in ("exact", "ternary"):
            raise Unsupported(match, f"'{match}' matches are not supported with constant entries")
    keyset, action, values = parts(entry)
    if action not in action_names:
        raise Unsupported(action, f"'{action}' is not among the table's actions")
    call = _find_action(action, scope).translate(Call(entry, parts(values), scope))
    return f"if ({matches([parts(key)[0] for key in key_nodes], keyset, scope)}) {{ {call.code}; return true; }}"


def _installed_entries(name: str, key_nodes: list[Node], action_names: list[Token], scope: Scope) -> str:
    keys = [_key(key, index, scope) for index, key in enumerate(key_nodes)]
    actions = [_action(token, scope) for token in action_names]
    cases = "\n".join(f"case {index}: {code}; return true;" for index, (_, code) in enumerate(actions))
    scope.unit.tables.append(TableInfo(name, [key for key, _ in keys], [info for info, _ in actions]))
    return f"""const uint64_t key[] = {{{", ".join(code for _, code in keys) or "0"}}};
const p4_entry *entry = p4_lookup(pkt->sw, {len(scope.unit.tables) - 1}, key, {len(keys)});
if (entry) switch (entry->action) {{
{cases}
}}"""


def _key(node: Node, index: int, scope: Scope) -> tuple[KeyInfo, str]:
    expression, match, annotation = parts(node)
    if match not in ("exact", "lpm"):
        raise Unsupported(match, f"'{match}' matches are not supported")
    value = evaluate_narrow(expression, scope)
    dotted = ".".join(expression.scan_values(lambda leaf: isinstance(leaf, Token))) or str(index)
    return KeyInfo(annotation.strip('"') if annotation else dotted, bits_of(value, node).width, str(match)), value.code


def _find_action(name: Token, scope: Scope) -> Action:
    action = scope.find(name)
    if not isinstance(action, Action):
        raise Unsupported(name, f"'{name}' is not an action")
    return action


def _action(name: Token, scope: Scope) -> tuple[ActionInfo, str]:
    routine = _find_action(name, scope).routine
    if routine is None:
        return ActionInfo(str(name), {}), ""
    widths = {}
    for parameter in routine.parameters:
        if parameter.direction or not isinstance(parameter.type, Bits) or parameter.type.is_wide:
            raise Unsupported(parameter.name, "a table's action takes only directionless values of up to 64 bits")
        widths[str(parameter.name)] = parameter.type.width
    if len(widths) > MAX_PARAMETERS:
        raise Unsupported(name, f"a table's action has at most {MAX_PARAMETERS} parameters")
    values = "".join(f", entry->parameters[{index}]" for index in range(len(widths)))
    return ActionInfo(str(name), widths), f"{routine.c_name}({routine.context}{values})"
