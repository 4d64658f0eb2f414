"""The memory behind registers and counters."""

from __future__ import annotations

from dataclasses import dataclass

from epic.softswitch.expressions import evaluate_constant
from epic.softswitch.model import ArrayInfo, Scope, Type, Unit, Value
from epic.softswitch.operators import bits_of
from epic.softswitch.packets import flattened, put
from epic.softswitch.syntax import Node, Unsupported

MAX_ARRAY_BYTES = 1 << 30


@dataclass(frozen=True)
class Array:
    type: Type
    size: int
    element: str
    """C, in terms of `pkt` and `index`."""

    def access(self, index: Value, code: str) -> str:
        """Runs `code`, in which `@` is the element, unless the index is out of range."""
        return f"({{ uint64_t index = {index.code}; if (index < {self.size}) {code.replace('@', self.element)}; }})"


def declare_array(
    path: str, type: Type, size_node: Node, scope: Scope, *, pipes: int = 1, is_counter: bool = False
) -> Array:
    return make_array(path, type, evaluate_constant(size_node, scope), size_node, scope.unit, pipes, is_counter)


def make_array(path: str, type: Type, size: int, at: Node, unit: Unit, pipes: int, is_counter: bool) -> Array:
    name, store = unit.fresh(f"r_{path}"), "counters" if is_counter else "registers"
    element = f"((struct {store} *)pkt->sw->{store})->{name}[pkt->pipe][index]"
    fields = list(flattened(Value(type, element)))
    width = sum(bits_of(field, at).width for field in fields)
    if not 0 < size * max(width // 8, 1) <= MAX_ARRAY_BYTES:
        raise Unsupported(at, "a register holds from 1 element to 1 GiB")
    (unit.counters if is_counter else unit.registers).append(f"{type.c} {name}[{pipes}][{size}];")
    unit.array_readers.append(f"case {len(unit.arrays)}: {' '.join(map(put, fields))} break;")
    unit.arrays.append(ArrayInfo(path, size, pipes, width))
    return Array(type, size, element)


def array_reader(unit: Unit) -> str:
    cases = "\n".join(unit.array_readers)
    return f"""
void p4_read_array(const p4_switch *sw, uint32_t array, uint32_t pipe, uint64_t index, uint8_t *bytes) {{
const p4_packet *pkt = &(p4_packet){{.sw = (p4_switch *)sw, .pipe = pipe}};
p4_writer w = {{.at = bytes}};
switch (array) {{
{cases}
}}
p4_finish(&w, bytes);
}}"""
