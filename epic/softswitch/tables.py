"""Match-action tables."""

from __future__ import annotations

from dataclasses import dataclass

from lark import Token

from epic.softswitch.expressions import TABLE_RESULT, arguments, evaluate_narrow
from epic.softswitch.model import ActionInfo, Bits, Call, Function, KeyInfo, Namespace, Scope, TableInfo, Value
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
    keys = [_key(key, index, scope) for index, key in enumerate(parts(found.get("table_keys")))]
    if len(keys) > MAX_KEYS:
        raise Unsupported(node, f"a table has at most {MAX_KEYS} keys")
    actions = [_action(token, scope) for token in parts(found.get("table_actions"))]
    cases = "\n".join(f"case {index}: {code}; return true;" for index, (_, code) in enumerate(actions))
    default = ""
    if "table_default" in found:
        action, values = parts(found["table_default"])
        default = _find_action(action, scope).translate(Call(found["table_default"], parts(values), scope)).code

    function = scope.unit.fresh(f"table_{name}")
    scope.unit.functions.append(f"""
static bool {function}(p4_packet *pkt, {frame} *s) {{
const uint64_t key[P4_MAX_KEYS] = {{{", ".join(code for _, code in keys) or "0"}}};
const p4_entry *entry = p4_lookup(pkt->sw, {len(scope.unit.tables)}, key);
if (entry) switch (entry->action) {{
{cases}
}}
{default};
return false;
}}""")
    scope.unit.tables.append(TableInfo(f"{path}.{name}", [key for key, _ in keys], [info for info, _ in actions]))

    def apply(call: Call) -> Value:
        arguments(call, 0)
        return Value(TABLE_RESULT, f"{function}(pkt, s)")

    scope.define(name, Namespace({"apply": Function(apply)}))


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
