"""A P4 program to one C file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from epic.softswitch import tna, v1model
from epic.softswitch.arrays import array_reader
from epic.softswitch.blocks import declare_block, declare_instance
from epic.softswitch.expressions import data_type, resolve_type, statement
from epic.softswitch.model import BOOL, ArrayInfo, Bits, Namespace, Record, Scope, TableInfo, Type, Unit
from epic.softswitch.packets import PACKET_TYPES, header_functions
from epic.softswitch.statements import declare_constant
from epic.softswitch.syntax import Node, P4Source, Unsupported, parts
from epic.softswitch.tables import Action


class _Architecture(NamedTuple):
    prelude: str
    type_names: set[str]
    symbols: Callable[[], dict[str, Any]]


_ARCHITECTURES = {
    "v1model": _Architecture(v1model.PRELUDE, v1model.TYPE_NAMES, v1model.symbols),
    "tna": _Architecture(tna.prelude(port_metadata_bits=64), tna.TYPE_NAMES, tna.symbols),
    "t2na": _Architecture(tna.prelude(port_metadata_bits=192), tna.TYPE_NAMES, tna.symbols),
}
_ERRORS = ("NoError", "PacketTooShort", "NoMatch", "ParserTimeout")  # As numbered in native/p4_packet.h.


class Translation(NamedTuple):
    c_source: str
    tables: list[TableInfo]
    arrays: list[ArrayInfo]


def translate(name: str, text: str) -> Translation:
    source = P4Source(name, text)
    for include, line in source.includes.items():
        if include != "core" and include not in _ARCHITECTURES:
            raise source.error(line, 1, f"the architecture '{include}' is not supported")
    architecture = next((_ARCHITECTURES[each] for each in source.includes if each in _ARCHITECTURES), None)
    if architecture is None:
        raise source.error(1, 1, "the program includes no architecture, such as <v1model.p4>")

    unit = Unit()
    scope = Scope(unit, symbols=_core_symbols(unit) | architecture.symbols())
    types = architecture.type_names | {str(each) for each in PACKET_TYPES}
    try:
        for each in (P4Source("<architecture>", architecture.prelude), source):
            for node in parts(each.parse(types)):
                _declare(node, scope)
    except Unsupported as error:
        raise source.error(error.line, error.column, str(error)) from None
    except RecursionError:
        raise source.error(1, 1, "the program is nested too deeply") from None
    pipeline = scope.symbols.get("main")
    if not isinstance(pipeline, str):
        raise source.error(text.count("\n"), 1, "the program has no package called 'main'")

    sections = [
        '#include "p4_packet.h"\n#include "p4_wide.h"',
        *unit.declarations,
        f"struct registers {{ char unused; {' '.join(unit.registers)} }};",
        f"struct counters {{ char unused; {' '.join(unit.counters)} }};",
        *unit.functions,
        array_reader(unit),
        f"#define P4_TABLES {len(unit.tables)}",
        pipeline,
    ]
    return Translation("\n".join(sections), unit.tables, unit.arrays)


def _core_symbols(unit: Unit) -> dict[str, Any]:
    return {
        "true": unit.constant(BOOL, 1),
        "false": unit.constant(BOOL, 0),
        "error": Namespace({name: unit.constant(Bits(8), code) for code, name in enumerate(_ERRORS)}),
        "NoAction": Action(lambda _: statement("(void)0")),
        **{str(type): type for type in PACKET_TYPES},
    }


def _declare(node: Node, scope: Scope) -> None:
    match node.data:
        case "constant":
            declare_constant(node, scope)
        case "typedef":
            scope.define(parts(node)[1], resolve_type(parts(node)[0], scope))
        case "header" | "struct":
            _declare_record(node, scope)
        case "parser" | "control":
            declare_block(node, scope)
        case "instance":
            declare_instance(node, "", scope)


def _declare_record(node: Node, scope: Scope) -> None:
    name, *field_nodes = parts(node)
    fields: dict[str, Type] = {}
    for type_node, field in map(parts, field_nodes):
        if field in fields:
            raise Unsupported(field, f"'{field}' is declared twice")
        fields[str(field)] = data_type(type_node, scope)
    record = Record(str(name), fields, node.data == "header")
    members = " ".join(f"{type.c} f_{field};" for field, type in fields.items())
    scope.define(name, record)
    scope.unit.declarations.append(f"{record.c} {{ {members} bool valid; }};")
    if record.is_header:
        scope.unit.declarations.append(header_functions(record, node))
