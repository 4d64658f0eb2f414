"""Types that a program declares: headers, structs, enums and errors."""

from __future__ import annotations

from epic.softswitch.expressions import data_type, evaluate, resolve_type
from epic.softswitch.model import Bits, Enum, Record, Scope, Type
from epic.softswitch.packets import header_functions
from epic.softswitch.syntax import Node, Unsupported, parts

ERROR = Bits(8)


def declare_record(node: Node, scope: Scope) -> None:
    name, *field_nodes = parts(node)
    fields: dict[str, Type] = {}
    for _, type_node, field in map(parts, field_nodes):
        if field in fields:
            raise Unsupported(field, f"'{field}' is declared twice")
        fields[str(field)] = data_type(type_node, scope)
    record = Record(str(name), fields, node.data == "header")
    members = " ".join(f"{type.c} f_{field};" for field, type in fields.items())
    scope.define(name, record)
    scope.unit.declarations.append(f"{record.c} {{ {members} bool valid; }};")
    if record.is_header:
        scope.unit.declarations.append(header_functions(record, node))


def declare_enum(node: Node, scope: Scope) -> None:
    """One without a type is numbered from 0 in 32 bits, as p4c does for BMv2."""
    type_node, name, *member_nodes = parts(node)
    type = resolve_type(type_node, scope) if type_node else Bits(32)
    if not isinstance(type, Bits):
        raise Unsupported(type_node, f"an enum cannot be of type {type}")
    members = scope.child()
    for number, (member, initializer) in enumerate(map(parts, member_nodes)):
        if bool(initializer) != bool(type_node):
            raise Unsupported(member, "an enum's members have values if, and only if, it has a type")
        value = evaluate(initializer, members, type) if initializer else scope.unit.constant(type, number)
        if value.constant is None:
            raise Unsupported(initializer, "this must be a constant")
        members.define(member, value)
    scope.define(name, Enum(members.symbols, type))


def declare_errors(node: Node, scope: Scope) -> None:
    errors = scope.symbols["error"].members
    for name in parts(node):
        if name in errors or len(errors) > ERROR.mask:
            raise Unsupported(name, f"the error '{name}' is declared twice, or is one too many")
        errors[str(name)] = scope.unit.constant(ERROR, len(errors))
