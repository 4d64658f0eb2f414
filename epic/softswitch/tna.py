"""The Tofino native architectures, TNA and T2NA: their metadata, their pipeline and their externs."""

from __future__ import annotations

from typing import Any, NamedTuple

from epic.softswitch.arrays import Array, declare_array
from epic.softswitch.blocks import instantiate_stage
from epic.softswitch.expressions import arguments, data_type, evaluate, evaluate_constant, resolve, statement
from epic.softswitch.model import BOOL, Bits, Call, Constructor, Function, Namespace, Opaque, Record, Scope, Type, Value
from epic.softswitch.operators import bits_of, cast
from epic.softswitch.packets import digest, flattened
from epic.softswitch.routines import declare_parameters
from epic.softswitch.statements import translate_statements
from epic.softswitch.syntax import Node, Unsupported, parts

# Each stage's parameters after the headers and the metadata, without the prefixes of their types.
_STAGES = {
    "PARSER": ["t"],
    "CONTROL": ["t", "from_parser_t", "for_deparser_t", "for_{last}_t"],
    "DEPARSER": ["for_deparser_t"],
}
_GRESSES = {"ingress": "tm", "egress": "output_port"}
PIPES = 4
_ALGORITHM, _POLYNOMIAL, _COUNTER_TYPE = Opaque("HashAlgorithm_t"), Opaque("CRCPolynomial"), Opaque("CounterType_t")
_LINEAR_CRC32 = [0x04C11DB7, True, False, False, 0, 0]


def prelude(port_metadata_bits: int, cell_bytes: int) -> str:
    """Only the fields that the pipeline acts on, so that a program cannot use one that would be ignored."""
    return f"""
const bit<32> PORT_METADATA_SIZE = {port_metadata_bits};
const bit<32> QUEUE_CELL_BYTES = {cell_bytes};
header ingress_intrinsic_metadata_t {{ bit<7> unused; bit<9> ingress_port; }}
struct ingress_intrinsic_metadata_from_parser_t {{ bit<48> global_tstamp; bit<16> parser_err; }}
struct ingress_intrinsic_metadata_for_deparser_t {{ bit<3> drop_ctl; }}
struct ingress_intrinsic_metadata_for_tm_t {{ bit<9> ucast_egress_port; bit<1> bypass_egress; bit<16> mcast_grp_a; }}
header egress_intrinsic_metadata_t {{ bit<7> unused; bit<9> egress_port; bit<16> egress_rid;
    bit<13> padding; bit<19> enq_qdepth; }}
struct egress_intrinsic_metadata_from_parser_t {{ bit<48> global_tstamp; bit<16> parser_err; }}
struct egress_intrinsic_metadata_for_deparser_t {{ bit<3> drop_ctl; }}
struct egress_intrinsic_metadata_for_output_port_t {{ }}
"""


class _Pipeline(NamedTuple):
    macros: dict[str, str]


def _pipeline(declaration: Node, _: str, scope: Scope) -> _Pipeline:
    stages = parts(parts(declaration)[1])
    if len(stages) != len(_GRESSES) * len(_STAGES):
        raise Unsupported(declaration, "expected a parser, a control and a deparser for ingress, then for egress")
    macros = {"PORT_METADATA_BITS": str(scope.symbols["PORT_METADATA_SIZE"].constant)}
    macros["CELL_BYTES"] = str(scope.symbols["QUEUE_CELL_BYTES"].constant)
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
    return _Pipeline(macros | {"PIPES": str(PIPES)})


def _switch(declaration: Node, _: str, scope: Scope) -> str:
    """Returns the C that ends the translation unit."""
    match parts(parts(declaration)[1]):
        case [node] if node.data == "name" and isinstance(pipeline := scope.find(parts(node)[0]), _Pipeline):
            defines = "".join(f"#define TNA_{name} {value}\n" for name, value in pipeline.macros.items())
            return defines + '#include "tna_pipeline.h"\n'
    raise Unsupported(declaration, "expected Switch(PIPELINE), with one program for all pipes")


def symbols() -> dict[str, Any]:
    algorithms = {"CRC32": "p4_crc32", "IDENTITY": "p4_identity", "CUSTOM": ""}
    return {
        "HashAlgorithm_t": Namespace({name: Value(_ALGORITHM, code) for name, code in algorithms.items()}),
        "CounterType_t": Namespace({"PACKETS": Value(_COUNTER_TYPE)}),
        "max": Function(lambda call: _extreme(call, "larger")),
        "min": Function(lambda call: _extreme(call, "smaller")),
        **{name: Constructor(constructor) for name, constructor in _EXTERNS.items()},
        "Pipeline": Constructor(_pipeline),
        "Switch": Constructor(_switch),
    }


def _signature(declaration: Node, scope: Scope, usage: str, types: int, *counts: int) -> tuple[list[Type], list[Node]]:
    """An instance's type arguments, and those of its constructor."""
    type_node, argument_list, *_ = parts(declaration)
    if declaration.data != "instance" or len(parts(type_node)) != types + 1 or len(parts(argument_list)) not in counts:
        raise Unsupported(declaration, f"expected {usage}")
    return [data_type(each, scope) for each in parts(type_node)[1:]], parts(argument_list)


def _word(type: Type, at: Node) -> Bits:
    if not isinstance(type, Bits) or type.is_wide or type.signed:
        raise Unsupported(at, f"expected an unsigned type of up to 64 bits, found {type}")
    return type


def _extreme(call: Call, function: str) -> Value:
    first, second = arguments(call, 2)
    left = evaluate(first, call.scope)
    type = _word(left.type, first)
    return Value(type, f"{function}({left.code}, {evaluate(second, call.scope, type).code})")


def _register(declaration: Node, path: str, scope: Scope) -> Array:
    (type, _), (size,) = _signature(declaration, scope, "Register<TYPE, INDEX>(SIZE)", 2, 1)
    return declare_array(path, type, size, scope, pipes=PIPES)


def _register_action(declaration: Node, path: str, scope: Scope) -> Namespace:
    usage = "RegisterAction<TYPE, INDEX, RESULT>(REGISTER) NAME = { void apply(inout TYPE a, out RESULT b) { ... } }"
    (type, index_type, result_type), (register,) = _signature(declaration, scope, usage, 3, 1)
    array, method, inner = resolve(register, scope), parts(declaration)[3], scope.child()
    parameters = declare_parameters(parts(method)[0], inner, "") if method else []
    shape = [(each.direction, each.type) for each in parameters]
    full = [("inout", type), ("out", result_type)]
    if not isinstance(array, Array) or array.type != type or shape not in (full[:1], full):
        raise Unsupported(declaration, f"expected {usage}")
    function, result = scope.unit.fresh(f"stateful_{path}"), _word(result_type, declaration)
    signature = ", ".join([f"{scope.enclosing_frame(declaration).c} *s", *(each.declaration for each in parameters)])
    body = translate_statements(parts(parts(method)[1])[0], inner.child())
    scope.unit.functions.append(f"static void {function}(p4_packet *pkt, {signature}) {{\n{body}\n}}")

    def execute(call: Call) -> Value:
        index = evaluate(arguments(call, 1)[0], call.scope, _word(index_type, declaration))
        run = f"{function}(pkt, s, &@{', &result' if shape == full else ''})"
        timed = f"{{ {type.c} before = @; {run}; p4_note_access(pkt, &@, memcmp(&before, &@, sizeof before)); }}"
        access = array.access(index, timed)
        if shape != full:
            return statement(access)
        return Value(result, f"({{ {result.c} result = 0; {access}; result; }})")

    return Namespace({"execute": Function(execute)})


def _counter(declaration: Node, path: str, scope: Scope) -> Namespace:
    (type, index_type), (size, unit) = _signature(declaration, scope, "Counter<TYPE, INDEX>(SIZE, UNIT)", 2, 2)
    evaluate(unit, scope, _COUNTER_TYPE)
    mask = _word(type, declaration).mask
    array = declare_array(path, type, size, scope, pipes=PIPES, is_counter=True)

    def count(call: Call) -> Value:
        index = evaluate(arguments(call, 1)[0], call.scope, _word(index_type, declaration))
        return statement(array.access(index, f"@ = (@ + 1) & UINT64_C({mask:#x})"))

    return Namespace({"count": Function(count)})


def _polynomial(declaration: Node, _: str, scope: Scope) -> Value:
    usage = "CRCPolynomial<bit<32>>(32w0x04c11db7, true, false, false, 32w0, 32w0), the only one supported"
    types, values = _signature(declaration, scope, usage, 1, len(_LINEAR_CRC32))
    if types != [Bits(32)] or [evaluate_constant(each, scope) for each in values] != _LINEAR_CRC32:
        raise Unsupported(declaration, f"expected {usage}")
    return Value(_POLYNOMIAL, "p4_crc32_linear")


def _hash(declaration: Node, _: str, scope: Scope) -> Namespace:
    usage = "Hash<TYPE>(ALGORITHM), or Hash<TYPE>(HashAlgorithm_t.CUSTOM, POLYNOMIAL)"
    (type,), (algorithm, *polynomial) = _signature(declaration, scope, usage, 1, 1, 2)
    built_in = evaluate(algorithm, scope, _ALGORITHM).code
    if bool(built_in) == bool(polynomial) or _word(type, declaration).width > 32:
        raise Unsupported(declaration, f"expected {usage}, of up to 32 bits")
    function = built_in or evaluate(polynomial[0], scope, _POLYNOMIAL).code

    def get(call: Call) -> Value:
        hashed = Value(Bits(64), digest(_whole_bytes(call), call.scope, function))
        return cast(scope.unit, hashed, type, call.node)

    return Namespace({"get": Function(get)})


def _whole_bytes(call: Call, multiple: int = 1) -> Node:
    (node,) = arguments(call, 1)
    if sum(bits_of(field, node).width for field in flattened(evaluate(node, call.scope))) % (8 * multiple):
        raise Unsupported(node, f"these fields must add up to a multiple of {8 * multiple} bits")
    return node


def _checksum(declaration: Node, path: str, scope: Scope) -> Namespace:
    _signature(declaration, scope, "Checksum()", 0, 0)
    total = scope.unit.fresh(f"sum_{path}")
    scope.enclosing_frame(declaration).members.append(f"uint64_t {total}")

    def update(call: Call) -> Value:
        return Value(Bits(16), digest(_whole_bytes(call, 2), call.scope, "p4_csum16"))

    def add(call: Call) -> Value:
        return statement(f"s->{total} += {update(call).code} ^ 0xFFFF")

    def verify(call: Call) -> Value:
        """True means that the checksum is wrong."""
        arguments(call, 0)
        return Value(BOOL, f"(!s->{total} || s->{total} % 0xFFFF)")

    return Namespace({"update": Function(update), "add": Function(add), "verify": Function(verify)})


_EXTERNS = {
    "Register": _register,
    "RegisterAction": _register_action,
    "Counter": _counter,
    "CRCPolynomial": _polynomial,
    "Hash": _hash,
    "Checksum": _checksum,
}
TYPE_NAMES = {"Pipeline", "Switch", *_EXTERNS} | {
    f"{gress}_intrinsic_metadata_{suffix.format(last=last)}"
    for gress, last in _GRESSES.items()
    for suffix in _STAGES["CONTROL"]
}
