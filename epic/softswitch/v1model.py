"""The v1model architecture: its metadata, its externs and its pipeline, as BMv2's simple_switch has them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from epic.softswitch.arrays import declare_array, make_array
from epic.softswitch.blocks import instantiate_stage
from epic.softswitch.expressions import (
    arguments,
    evaluate,
    evaluate_constant,
    evaluate_narrow,
    evaluate_target,
    resolve_type,
    statement,
)
from epic.softswitch.model import BOOL, Bits, Call, Constructor, Function, Namespace, Opaque, Record, Scope, Value
from epic.softswitch.operators import bits_of, cast
from epic.softswitch.packets import digest
from epic.softswitch.syntax import Node, Unsupported, parts
from epic.softswitch.tables import DirectCounter

PRELUDE = """
struct standard_metadata_t {
    bit<9> ingress_port; bit<9> egress_spec; bit<9> egress_port; bit<32> packet_length;
    bit<48> ingress_global_timestamp; bit<16> mcast_grp; bit<16> egress_rid;
    bit<1> checksum_error; bit<8> parser_error; bit<19> enq_qdepth; bit<19> deq_qdepth;
    bit<32> instance_type;
}
"""
TYPE_NAMES = {"standard_metadata_t", "register", "counter", "direct_counter", "V1Switch"}

_ALGORITHM, _COUNTER_TYPE = Opaque("HashAlgorithm"), Opaque("CounterType")
_STAGES = ("PARSER", "VERIFY", "INGRESS", "EGRESS", "COMPUTE", "DEPARSER")


def symbols() -> dict[str, Any]:
    return {
        "HashAlgorithm": Namespace({name: Value(_ALGORITHM, f"p4_{name}") for name in ("crc32", "crc16", "csum16")}),
        "CounterType": Namespace(
            {name: Value(_COUNTER_TYPE, name) for name in ("packets", "bytes", "packets_and_bytes")}
        ),
        "register": Constructor(_register),
        "counter": Constructor(_counter),
        "direct_counter": Constructor(_direct_counter),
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


def _signature(declaration: Node, usage: str, types: int, values: int) -> list[Node]:
    """An instance's type arguments, and then those of its constructor."""
    type_node, argument_list, *_ = parts(declaration)
    if declaration.data != "instance" or len(parts(type_node)) != types + 1 or len(parts(argument_list)) != values:
        raise Unsupported(declaration, f"expected {usage}")
    return [*parts(type_node)[1:], *parts(argument_list)]


def _register(declaration: Node, path: str, scope: Scope) -> Namespace:
    type_node, size = _signature(declaration, "register<TYPE>(SIZE)", 1, 1)
    type = bits_of(Value(resolve_type(type_node, scope)), declaration)
    array = declare_array(path, type, size, scope)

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


def _counting(path: str, kind: str, size: int, at: Node, scope: Scope) -> Callable[[Value], str]:
    """Packets are counted under the counter's name, and bytes under NAME.bytes."""
    units = [("packets", path, "@++"), ("bytes", f"{path}.bytes", "@ += pkt->frame_length")]
    arrays = [
        (make_array(name, Bits(64), size, at, scope.unit, 1, True), code) for unit, name, code in units if unit in kind
    ]
    return lambda index: ", ".join(array.access(index, code) for array, code in arrays)


def _counter(declaration: Node, path: str, scope: Scope) -> Namespace:
    size, kind = _signature(declaration, "counter(SIZE, CounterType.packets)", 0, 2)
    counting = _counting(path, evaluate(kind, scope, _COUNTER_TYPE).code, evaluate_constant(size, scope), size, scope)

    def count(call: Call) -> Value:
        return statement(counting(evaluate(arguments(call, 1)[0], call.scope, Bits(32))))

    return Namespace({"count": Function(count)})


def _direct_counter(declaration: Node, path: str, scope: Scope) -> DirectCounter:
    (kind_node,) = _signature(declaration, "direct_counter(CounterType.packets)", 0, 1)
    kind = evaluate(kind_node, scope, _COUNTER_TYPE).code

    def count(call: Call) -> Value:
        """As on BMv2, every hit counts, whether or not its action asks."""
        arguments(call, 0)
        return statement("(void)0")

    return DirectCounter({"count": Function(count)}, lambda size, at: _counting(path, kind, size, at, scope))


def _package(declaration: Node, _: str, scope: Scope) -> str:
    """Returns the C that ends the translation unit."""
    stages = parts(parts(declaration)[1]) if declaration.data == "instance" else []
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
