"""Parameters and calls, which actions, controls and parsers share.

The variables of a control live in a C struct that its actions and tables reach through `s`.
"""

from __future__ import annotations

from dataclasses import dataclass

from lark import Token

from epic.softswitch.expressions import arguments, evaluate, evaluate_target, resolve_type, statement
from epic.softswitch.model import Call, Function, Opaque, Record, Scope, Type, Value
from epic.softswitch.packets import PACKET_TYPES
from epic.softswitch.syntax import Node, Unsupported, parts


@dataclass(frozen=True)
class Parameter:
    direction: str
    type: Type
    name: Token

    @property
    def is_written(self) -> bool:
        return self.direction in ("out", "inout")

    @property
    def by_pointer(self) -> bool:
        return self.is_written or isinstance(self.type, Record)

    @property
    def declaration(self) -> str:
        return f"{self.type.c} {'*' if self.by_pointer else ''}p_{self.name}"


def declare_parameters(node: Node, scope: Scope, holder: str) -> list[Parameter]:
    """Defines each parameter as `holder` plus its name. Packets are left out: `pkt` is always at hand."""
    parameters = []
    for direction, type_node, name in map(parts, parts(node)):
        parameter = Parameter(str(direction or ""), resolve_type(type_node, scope), name)
        if isinstance(parameter.type, Opaque) and parameter.type in PACKET_TYPES:
            scope.define(name, PACKET_TYPES[parameter.type])
            continue
        if not parameter.type.c:
            raise Unsupported(type_node, f"a parameter cannot be of type {parameter.type}")
        code = f"(*{holder}p_{name})" if parameter.by_pointer else f"{holder}p_{name}"
        scope.define(name, Value(parameter.type, code, writable=parameter.is_written))
        parameters.append(parameter)
    return parameters


def packet_positions(node: Node, scope: Scope) -> tuple[int, ...]:
    types = (resolve_type(parts(parameter)[1], scope) for parameter in parts(node))
    return tuple(index for index, type in enumerate(types) if type in PACKET_TYPES)


@dataclass(frozen=True)
class Routine:
    """A C function that P4 code can call."""

    c_name: str
    context: str
    """Its leading C arguments."""
    parameters: list[Parameter]
    packets: tuple[int, ...] = ()
    """Which of its P4 arguments are packets."""
    is_parser: bool = False
    is_action: bool = False
    """An action also sees the variables around it, so its arguments are always copied."""

    def function(self) -> Function:
        return Function(self._translate)

    def _translate(self, call: Call) -> Value:
        before, passed, after = [], [self.context], []
        shared: list[str] = []
        if self.is_parser and not call.scope.enclosing_frame(call.node).is_parser:
            raise Unsupported(call.node, "only a parser can apply a parser")
        given = arguments(call, len(self.parameters) + len(self.packets))
        nodes = [node for index, node in enumerate(given) if index not in self.packets]
        for parameter, node in zip(self.parameters, nodes, strict=True):
            value = (evaluate_target if parameter.is_written else evaluate)(node, call.scope, parameter.type)
            if isinstance(parameter.type, Record) and not self.is_action:
                # Passing by pointer equals P4's copying in and out only while arguments do not overlap.
                path = value.code + "."
                if any(path.startswith(other) or other.startswith(path) for other in shared):
                    raise Unsupported(node, "overlapping headers or structs as arguments are not supported")
                shared.append(path)
                passed.append(f"&{value.code}")
            elif parameter.by_pointer:
                copy = call.scope.unit.fresh("copy")
                before.append(f"{parameter.type.c} {copy} = {value.code};")
                passed.append(f"&{copy}")
                if parameter.is_written:
                    after.append(f"{value.code} = {copy};")
            else:
                passed.append(value.code)
        if self.is_parser:
            after.append("if (pkt->error) return;")
        return statement(f"({{ {' '.join(before)} {self.c_name}({', '.join(passed)}); {' '.join(after)} }})")
