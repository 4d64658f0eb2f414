"""The v1model architecture: its metadata, its externs and its pipeline, as BMv2's simple_switch has them."""

from __future__ import annotations

from typing import Any

from epic.softswitch.arrays import declare_array
from epic.softswitch.blocks import instantiate_stage
from epic.softswitch.expressions import (
    arguments,
    evaluate,
    evaluate_narrow,
    evaluate_target,
    resolve_type,
    statement,
)
from epic.softswitch.model import BOOL, Bits, Call, Constructor, Function, Namespace, Opaque, Record, Scope, Value
from epic.softswitch.operators import bits_of, cast
from epic.softswitch.packets import digest
from epic.softswitch.syntax import Node, Unsupported, parts

PRELUDE = """
struct standard_metadata_t {
    bit<9> ingress_port; bit<9> egress_spec; bit<9> egress_port; bit<32> packet_length;
    bit<48> ingress_global_timestamp; bit<16> mcast_grp; bit<16> egress_rid;
    bit<1> checksum_error; bit<8> parser_error;
}
"""
TYPE_NAMES = {"standard_metadata_t", "register", "counter", "V1Switch"}

_ALGORITHM, _COUNTER_TYPE = Opaque("HashAlgorithm"), Opaque("CounterType")
_STAGES = ("PARSER", "VERIFY", "INGRESS", "EGRESS", "COMPUTE", "DEPARSER")


def symbols() -> dict[str, Any]:
    return {
        "HashAlgorithm": Namespace({name: Value(_ALGORITHM, f"p4_{name}") for name in ("crc32", "csum16")}),
        "CounterType": Namespace({"packets": Value(_COUNTER_TYPE)}),
        "register": Constructor(_register),
        "counter": Constructor(_counter),
        "V1Switch": Constructor(_package),
        "mark_to_drop": Function(_mark_to_drop),
        "hash": Function(_hash),
        "verify_checksum": Function(lambda call: _checksum(call, "if ({field} != {sum}) pkt->checksum_error = true;")),
        "update_checksum": Function(lambda call: _checksum(call, "{field} = {sum};")),
        "truncate": Function(_truncate),
    }


def _mark_to_drop(call: Call) -> Value:
    (node,) = arguments(call, 1)
    std = evaluate_target(node, call.scope)
    if str(std.type) != "standard_metadata_t":
        raise Unsupported(node, f"expected standard_metadata_t, found {std.type}")
    return statement(f"({{ {std.code}.f_egress_spec = P4_DROP_PORT; {std.code}.f_mcast_grp = 0; }})")


def _hash(call: Call) -> Value:
    result_node, algorithm, base_node, data, limit_node = arguments(call, 5)
    scope = call.scope
    result = evaluate_target(result_node, scope)
    # BMv2 skips the fields of invalid headers, but for a hash p4c copies them into metadata first.
    hashed = digest(data, scope, evaluate(algorithm, scope, _ALGORITHM).code, only_valid=False)
    base, limit = evaluate_narrow(base_node, scope), evaluate_narrow(limit_node, scope)
    value = Value(Bits(64), f"({base.code} + p4_below({hashed}, {limit.code}))")
    return statement(f"{result.code} = {cast(scope.unit, value, bits_of(result, result_node), result_node).code}")


def _checksum(call: Call, action: str) -> Value:
    condition, data, field_node, algorithm = arguments(call, 4)
    scope = call.scope
    field = evaluate_target(field_node, scope)
    total = Value(Bits(64), digest(data, scope, evaluate(algorithm, scope, _ALGORITHM).code, only_valid=True))
    code = action.format(
        field=field.code, sum=cast(scope.unit, total, evaluate_narrow(field_node, scope).type, data).code
    )
    return statement(f"({{ if ({evaluate(condition, scope, BOOL).code}) {{ {code} }} }})")


def _truncate(call: Call) -> Value:
    (length,) = arguments(call, 1)
    return statement(f"pkt->truncate_to = {evaluate(length, call.scope, Bits(32)).code}")


def _register(declaration: Node, path: str, scope: Scope) -> Namespace:
    type_node, argument_list, *_ = parts(declaration)
    if len(parts(type_node)) != 2 or len(parts(argument_list)) != 1:
        raise Unsupported(declaration, "expected register<TYPE>(SIZE)")
    type = bits_of(Value(resolve_type(parts(type_node)[1], scope)), type_node)
    array = declare_array(path, type, parts(argument_list)[0], scope)

    def access(index: Node, call: Call, assignment: str) -> Value:
        # Like BMv2, an index out of range does nothing.
        return statement(array.access(evaluate(index, call.scope, Bits(32)), assignment))

    def read(call: Call) -> Value:
        result, index = arguments(call, 2)
        return access(index, call, f"{evaluate_target(result, call.scope, type).code} = @")

    def write(call: Call) -> Value:
        index, value = arguments(call, 2)
        return access(index, call, f"@ = {evaluate(value, call.scope, type).code}")

    return Namespace({"read": Function(read), "write": Function(write)})


def _counter(declaration: Node, path: str, scope: Scope) -> Namespace:
    type_node, argument_list, *_ = parts(declaration)
    if len(parts(type_node)) != 1 or len(parts(argument_list)) != 2:
        raise Unsupported(declaration, "expected counter(SIZE, CounterType.packets)")
    size, unit = parts(argument_list)
    evaluate(unit, scope, _COUNTER_TYPE)
    array = declare_array(path, Bits(64), size, scope, is_counter=True)

    def count(call: Call) -> Value:
        return statement(array.access(evaluate(arguments(call, 1)[0], call.scope, Bits(32)), "@++"))

    return Namespace({"count": Function(count)})


def _package(declaration: Node, _: str, scope: Scope) -> str:
    """Returns the C that ends the translation unit."""
    stages = parts(parts(declaration)[1])
    if len(stages) != len(_STAGES) or any(stage.data != "constructor" for stage in stages):
        raise Unsupported(
            declaration, "expected V1Switch(Parser(), Verify(), Ingress(), Egress(), Compute(), Deparser())"
        )
    routines = [instantiate_stage(stage, scope) for stage in stages]
    types = [[parameter.type for parameter in routine.parameters] for routine in routines]
    for stage, found, count in zip(stages, types, (3, 2, 3, 3, 2, 1), strict=True):
        is_struct = all(isinstance(each, Record) for each in found)
        if (
            len(found) != count
            or not is_struct
            or found != types[0][:count]
            or str(types[0][-1]) != "standard_metadata_t"
        ):
            raise Unsupported(stage, "its parameters are not those that v1model expects")
    macros = dict(zip(_STAGES, (routine.c_name for routine in routines), strict=True))
    macros |= {"HEADERS": types[0][0].c, "METADATA": types[0][1].c}
    return "".join(f"#define V1_{name} {value}\n" for name, value in macros.items()) + '#include "v1model_pipeline.h"\n'
