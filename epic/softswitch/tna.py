"""The Tofino native architectures, TNA and T2NA: their metadata and their pipeline."""

from __future__ import annotations

from typing import Any, NamedTuple

from epic.softswitch import tna_externs
from epic.softswitch.blocks import instantiate_stage
from epic.softswitch.model import Constructor, Record, Scope
from epic.softswitch.syntax import Node, Unsupported, parts

# Each stage's parameters after the headers and the metadata, without the prefixes of their types.
_STAGES = {
    "PARSER": ["t"],
    "CONTROL": ["t", "from_parser_t", "for_deparser_t", "for_{last}_t"],
    "DEPARSER": ["for_deparser_t"],
}
_GRESSES = {"ingress": "tm", "egress": "output_port"}
TYPE_NAMES = {"Pipeline", "Switch", *tna_externs.CONSTRUCTORS} | {
    f"{gress}_intrinsic_metadata_{suffix.format(last=last)}"
    for gress, last in _GRESSES.items()
    for suffix in _STAGES["CONTROL"]
}


def prelude(port_metadata_bits: int) -> str:
    """Only the fields that the pipeline acts on, so that a program cannot use one that would be ignored."""
    return f"""
const bit<32> PORT_METADATA_SIZE = {port_metadata_bits};
header ingress_intrinsic_metadata_t {{ bit<7> unused; bit<9> ingress_port; }}
struct ingress_intrinsic_metadata_from_parser_t {{ bit<48> global_tstamp; bit<16> parser_err; }}
struct ingress_intrinsic_metadata_for_deparser_t {{ bit<3> drop_ctl; }}
struct ingress_intrinsic_metadata_for_tm_t {{ bit<9> ucast_egress_port; bit<1> bypass_egress; bit<16> mcast_grp_a; }}
header egress_intrinsic_metadata_t {{ bit<7> unused; bit<9> egress_port; bit<16> egress_rid; }}
struct egress_intrinsic_metadata_from_parser_t {{ bit<48> global_tstamp; bit<16> parser_err; }}
struct egress_intrinsic_metadata_for_deparser_t {{ bit<3> drop_ctl; }}
struct egress_intrinsic_metadata_for_output_port_t {{ }}
"""


class _Pipeline(NamedTuple):
    macros: dict[str, str]


def symbols() -> dict[str, Any]:
    return tna_externs.symbols() | {"Pipeline": Constructor(_pipeline), "Switch": Constructor(_switch)}


def _pipeline(declaration: Node, _: str, scope: Scope) -> _Pipeline:
    stages = parts(parts(declaration)[1])
    if len(stages) != len(_GRESSES) * len(_STAGES):
        raise Unsupported(declaration, "expected a parser, a control and a deparser for ingress, then for egress")
    macros = {"PORT_METADATA_BITS": str(scope.symbols["PORT_METADATA_SIZE"].constant)}
    for gress, last in _GRESSES.items():
        for kind, suffixes in _STAGES.items():
            stage = stages.pop(0)
            routine = instantiate_stage(stage, scope)
            types = [parameter.type for parameter in routine.parameters]
            expected = [f"{gress}_intrinsic_metadata_{suffix.format(last=last)}" for suffix in suffixes]
            if list(map(str, types[2:])) != expected or not all(isinstance(type, Record) for type in types):
                raise Unsupported(stage, f"its parameters must be headers, metadata, {', '.join(expected)}")
            for name, type in zip(("HEADERS", "METADATA"), types, strict=False):
                if macros.setdefault(f"{gress.upper()}_{name}", type.c) != type.c:
                    raise Unsupported(stage, f"its {name.lower()} are not those of the parser")
            macros[f"{gress.upper()}_{kind}"] = routine.c_name
    return _Pipeline(macros | {"PIPES": str(tna_externs.PIPES)})


def _switch(declaration: Node, _: str, scope: Scope) -> str:
    """Returns the C that ends the translation unit."""
    match parts(parts(declaration)[1]):
        case [node] if node.data == "name" and isinstance(pipeline := scope.find(parts(node)[0]), _Pipeline):
            defines = "".join(f"#define TNA_{name} {value}\n" for name, value in pipeline.macros.items())
            return defines + '#include "tna_pipeline.h"\n'
    raise Unsupported(declaration, "expected Switch(PIPELINE), with one program for all pipes")
