"""A P4 program to one C file."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from epic.softswitch import tna, v1model
from epic.softswitch.arrays import array_reader
from epic.softswitch.blocks import declare_action, declare_block, declare_instance
from epic.softswitch.declarations import ERROR, declare_enum, declare_errors, declare_record
from epic.softswitch.expressions import arguments, evaluate, resolve_type, statement
from epic.softswitch.model import BOOL, ArrayInfo, Call, Function, Namespace, Scope, TableInfo, Unit, Value
from epic.softswitch.packets import PACKET_TYPES
from epic.softswitch.preprocessor import Preprocessed
from epic.softswitch.statements import declare_constant
from epic.softswitch.syntax import OUTSIDE_SUBSET, Node, Unsupported, parse, parts, unwrapped
from epic.softswitch.tables import Action
from epic.support.errors import SourceError


class _Architecture(NamedTuple):
    prelude: str
    type_names: set[str]
    symbols: Callable[[], dict[str, Any]]


_ARCHITECTURES = {
    "v1model.p4": _Architecture(v1model.PRELUDE, v1model.TYPE_NAMES, v1model.symbols),
    "tna.p4": _Architecture(tna.prelude(port_metadata_bits=64, cell_bytes=80), tna.TYPE_NAMES, tna.symbols),
    "t2na.p4": _Architecture(tna.prelude(port_metadata_bits=192, cell_bytes=176), tna.TYPE_NAMES, tna.symbols),
}
_ERRORS = (
    "NoError",
    "PacketTooShort",
    "NoMatch",
    "ParserTimeout",
    "StackOutOfBounds",
)  # As numbered in native/p4_packet.h.


class Translation(NamedTuple):
    c_source: str
    tables: list[TableInfo]
    arrays: list[ArrayInfo]
    reads_queue_depth: bool


def translate(name: str, text: str, includes: Mapping[str, str] | None = None) -> Translation:
    """`includes` has the files that it includes, by their paths from its own directory."""
    source = Preprocessed(name, text, includes or {}, ["core.p4", *_ARCHITECTURES])
    architecture = next((_ARCHITECTURES[each] for each in source.system_includes if each in _ARCHITECTURES), None)
    if architecture is None:
        raise SourceError(source.start(), "the program includes no architecture, such as <v1model.p4>", OUTSIDE_SUBSET)

    unit = Unit(can_exit=bool(re.search(r"\bexit\b", source.code)))
    scope = Scope(unit, symbols=_core_symbols(unit) | architecture.symbols())
    types = architecture.type_names | {str(each) for each in PACKET_TYPES}
    try:
        for code in (architecture.prelude, source.code):
            for node in parts(parse(code, types)):
                _declare(node, scope)
    except Unsupported as error:
        raise SourceError(source.span(error.line, error.column), str(error), OUTSIDE_SUBSET) from None
    except RecursionError:
        raise SourceError(source.start(), "the program is nested too deeply", OUTSIDE_SUBSET) from None
    pipeline = scope.symbols.get("main")
    if not isinstance(pipeline, str):
        raise SourceError(source.span(-1, 1), "the program has no package called 'main'", OUTSIDE_SUBSET)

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
    reads_queue_depth = bool(re.search(r"\.\s*(enq|deq)_qdepth\b", source.code))
    return Translation("\n".join(sections), unit.tables, unit.arrays, reads_queue_depth)


def _core_symbols(unit: Unit) -> dict[str, Any]:
    return {
        "true": unit.constant(BOOL, 1),
        "false": unit.constant(BOOL, 0),
        "error": Namespace({name: unit.constant(ERROR, code) for code, name in enumerate(_ERRORS)}),
        "NoAction": Action(lambda _: statement("(void)0"), "NoAction"),
        "verify": Function(_verify),
        **{str(type): type for type in PACKET_TYPES},
    }


def _verify(call: Call) -> Value:
    condition, error = arguments(call, 2)
    if not call.scope.enclosing_frame(call.node).is_parser:
        raise Unsupported(call.node, "only a parser can verify")
    failure = f"pkt->error = {evaluate(error, call.scope, ERROR).code}; return;"
    return statement(f"({{ if (!{evaluate(condition, call.scope, BOOL).code}) {{ {failure} }} }})")


def _declare(node: Node, scope: Scope) -> None:
    node, name = unwrapped(node, "")
    match node.data:
        case "constant":
            declare_constant(node, scope)
        case "typedef":
            scope.define(parts(node)[1], resolve_type(parts(node)[0], scope))
        case "header" | "struct":
            declare_record(node, scope)
        case "enum":
            declare_enum(node, scope)
        case "errors":
            declare_errors(node, scope)
        case "parser" | "control":
            declare_block(node, name, scope)
        case "action":
            declare_action(node, name, scope)
        case "instance":
            declare_instance(node, name, scope)
        case _:
            raise Unsupported(node, "this must be declared inside a control or a parser")
