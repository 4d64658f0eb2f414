"""Moving headers and lists of fields to and from bytes."""

from __future__ import annotations

from collections.abc import Iterator

from epic.softswitch.expressions import arguments, evaluate, evaluate_constant, evaluate_target, resolve_type, statement
from epic.softswitch.model import LIST, Bits, Call, Function, Namespace, Opaque, Record, Scope, Type, Value
from epic.softswitch.operators import bits_of
from epic.softswitch.syntax import Node, Unsupported


def header_functions(header: Record, at: Node) -> str:
    """The C that reads and writes one header type."""
    reads, writes, offset = [], [], 0
    for name, type in header.fields.items():
        if not isinstance(type, Bits):
            raise Unsupported(at, f"header field '{name}' is not a bit string")
        if type.is_wide and offset % 8:
            raise Unsupported(at, f"header field '{name}' has more than 64 bits but does not start on a byte")
        wide_read = f"p4_copy(&h->f_{name}, from + {offset // 8}, {type.width // 8});"
        reads.append(wide_read if type.is_wide else f"h->f_{name} = p4_read_bits(from, {offset}, {type.width});")
        writes.append(put(Value(type, f"h->f_{name}", header="(*h)")))
        offset += type.width
    if offset % 8:
        raise Unsupported(at, f"header '{header.name}' is not a whole number of bytes")
    return f"""
static inline bool extract_{header.name}(p4_packet *pkt, {header.c} *h) {{
const uint8_t *from = p4_consume(pkt, {offset // 8});
if (!from) return false;
{" ".join(reads)}
return h->valid = true;
}}
static inline void emit_{header.name}(p4_packet *pkt, const {header.c} *h) {{
if (!h->valid || !p4_has_room(pkt, {offset // 8})) return;
p4_writer w = {{.at = pkt->output + pkt->output_length}};
{" ".join(writes)}
pkt->output_length += {offset // 8};
}}"""


def put(value: Value) -> str:
    """The C that appends a field to the writer `w`."""
    assert isinstance(value.type, Bits)
    if value.type.is_wide and value.header:  # A field has an address, and so needs no second copy.
        return f"p4_put_bytes(&w, &{value.code}, sizeof {value.code});"
    if value.type.is_wide:
        return f"{{ const {value.type.c} wide = {value.code}; p4_put_bytes(&w, &wide, sizeof wide); }}"
    return f"p4_put_bits(&w, {value.code}, {value.type.width});"


def flattened(value: Value) -> Iterator[Value]:
    """The fields of a list, a header or a struct, in order."""
    if isinstance(value.type, Record):
        for name, type in value.type.fields.items():
            yield from flattened(Value(type, f"{value.code}.f_{name}"))
    elif value.type == LIST:
        for item in value.items:
            yield from flattened(item)
    else:
        yield value


def digest(node: Node, scope: Scope, function: str, *, only_valid: bool = False) -> str:
    """A C expression that applies `function(bytes, length)` to some fields."""
    fields = list(flattened(evaluate(node, scope)))
    size = sum(bits_of(field, node).width for field in fields) // 8 + 8
    body = "\n".join(
        f"if ({each.header}.valid) {put(each)}" if only_valid and each.header else put(each) for each in fields
    )
    start = f"uint8_t bytes[{size}]; p4_writer w = {{.at = bytes}};"
    return f"({{ {start}\n{body}\n{function}(bytes, p4_finish(&w, bytes)); }})"


def _extract(call: Call) -> Value:
    (node,) = arguments(call, 1)
    target = evaluate_target(node, call.scope)
    if not (isinstance(target.type, Record) and target.type.is_header):
        raise Unsupported(node, "only a header can be extracted")
    return statement(f"({{ if (!extract_{target.type.name}(pkt, &{target.code})) return; {target.once_extracted} }})")


def _advance(call: Call) -> Value:
    (node,) = arguments(call, 1)
    bits = evaluate_constant(node, call.scope)
    if bits % 8 or not 0 <= bits < 1 << 32:
        raise Unsupported(node, "a parser advances by whole bytes")
    return statement(f"({{ if (!p4_consume(pkt, {bits // 8})) return; }})")


def _lookahead(call: Call) -> Value:
    type = resolve_type(call.arguments[0], call.scope) if call.node.data == "lookahead" else None
    if isinstance(type, Record) and type.is_header:
        peek = f"p4_packet copy = *pkt; if (!extract_{type.name}(&copy, &ahead)) {{ pkt->error = copy.error; return; }}"
        # As an array's item it has an address, by which it can be passed on.
        return Value(type, f"(({type.c}[]){{({{ {type.c} ahead; {peek} ahead; }})}})[0]")
    if not isinstance(type, Bits) or type.is_wide:
        raise Unsupported(call.node, "a parser looks ahead at a header, or at up to 64 bits")
    check = f"if (pkt->input_length * 8 < {type.width}) {{ pkt->error = P4_PACKET_TOO_SHORT; return; }}"
    return Value(type, f"({{ {check} p4_read_bits(pkt->input, 0, {type.width}); }})")


def _emits(value: Value, at: Node) -> Iterator[str]:
    if not isinstance(value.type, Record):
        raise Unsupported(at, "only headers, and structs of them, can be emitted")
    if value.type.is_header:
        yield f"emit_{value.type.name}(pkt, &{value.code});"
    else:
        for name, type in value.type.fields.items():
            yield from _emits(Value(type, f"{value.code}.f_{name}"), at)


def _emit(call: Call) -> Value:
    (node,) = arguments(call, 1)
    return statement(f"({{ {' '.join(_emits(evaluate(node, call.scope), node))} }})")


PACKET_TYPES: dict[Type, Namespace] = {
    Opaque("packet_in"): Namespace(
        {"extract": Function(_extract), "advance": Function(_advance), "lookahead": Function(_lookahead)}
    ),
    Opaque("packet_out"): Namespace({"emit": Function(_emit)}),
}
