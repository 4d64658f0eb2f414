"""Controls and parsers. Each instance becomes its own C functions, as it has its own tables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lark import Token

from epic.softswitch.expressions import data_type, evaluate, matches
from epic.softswitch.model import Constructor, Frame, Namespace, Scope, Value
from epic.softswitch.routines import Routine, declare_parameters, packet_positions
from epic.softswitch.statements import declare_constant, translate_statements
from epic.softswitch.syntax import Node, Unsupported, parts, unwrapped
from epic.softswitch.tables import Action, declare_table, declare_value_set, in_value_set

_MAX_NESTING = 16
_MAX_FUNCTIONS = 20000


@dataclass(frozen=True)
class Block(Namespace):
    routine: Routine


def declare_block(node: Node, stage_name: str, scope: Scope) -> None:
    def instantiate(declaration: Node, path: str, _: Scope) -> Block:
        if path.count(".") > _MAX_NESTING or len(scope.unit.functions) > _MAX_FUNCTIONS:
            raise Unsupported(declaration, "controls are nested too deeply")
        is_stage = declaration.data == "constructor"
        routine = _translate_block(node, stage_name if is_stage else path, is_stage, scope.child())
        return Block({"apply": routine.function()}, routine)

    scope.define(parts(node)[0], Constructor(instantiate, is_block=True))


def instantiate_stage(stage: Node, scope: Scope) -> Routine:
    """A parser or a control that is given to a package."""
    name = parts(stage)[0]
    constructor = scope.find(name) if stage.data == "constructor" else None
    block = constructor.instantiate(stage, str(name), scope) if isinstance(constructor, Constructor) else None
    if not isinstance(block, Block):
        raise Unsupported(stage, "expected a parser or a control")
    return block.routine


def declare_instance(node: Node, path: str, scope: Scope) -> None:
    type_node, _, name, _ = parts(node)
    constructor = scope.find(parts(type_node)[0])
    if not isinstance(constructor, Constructor):
        raise Unsupported(type_node, "this type cannot be instantiated")
    scope.define(name, constructor.instantiate(node, path, scope))


def _translate_block(node: Node, path: str, is_stage: bool, scope: Scope) -> Routine:
    _, parameter_list, local_list, *body = parts(node)
    unit = scope.unit
    function = unit.fresh(f"apply_{path}")
    frame = f"struct {function}_frame"
    packets = packet_positions(parameter_list, scope)
    parameters = declare_parameters(parameter_list, scope, "s->")
    members = [parameter.declaration for parameter in parameters]
    scope.frame = Frame(frame, members, path, node.data == "parser")
    start = [f"s->p_{parameter.name} = p_{parameter.name};" for parameter in parameters]
    if is_stage and unit.can_exit:
        start.append("pkt->has_exited = false;")
    for local, local_path in (unwrapped(each, path) for each in parts(local_list)):
        if local.data == "variable":
            type_node, name, initializer = parts(local)
            type = data_type(type_node, scope)
            members.append(f"{type.c} v_{name}")
            if initializer:
                start.append(f"s->v_{name} = {evaluate(initializer, scope, type).code};")
            scope.define(name, Value(type, f"s->v_{name}", writable=True))
        elif local.data == "constant":
            declare_constant(local, scope)
        elif local.data == "instance":
            declare_instance(local, local_path, scope)
        elif local.data == "value_set":
            declare_value_set(local, local_path, scope)
        elif local.data == "action":
            declare_action(local, local_path, scope)
        elif local.data == "table":
            declare_table(local, local_path, frame, scope)
        else:
            raise Unsupported(local, f"a {local.data} cannot be declared here")
    code = (
        "\n".join(_states(body, scope))
        if node.data == "parser"
        else translate_statements(parts(body[0])[0], scope.child())
    )
    signature = ", ".join(["p4_packet *pkt", *(parameter.declaration for parameter in parameters)])
    unit.declarations.append(f"{frame} {{ char unused; {' '.join(member + ';' for member in members)} }};")
    unit.functions.append(
        f"static void {function}({signature}) {{\n{frame} frame = {{0}}, *s = &frame;\n{' '.join(start)}\n{code}\n}}"
    )
    return Routine(function, "pkt", parameters, packets, node.data == "parser")


def declare_action(node: Node, path: str, scope: Scope) -> None:
    name, parameter_list, block = parts(node)
    inner = scope.child()
    context, declared = ("pkt, s", f"p4_packet *pkt, {scope.frame.c} *s") if scope.frame else ("pkt", "p4_packet *pkt")
    parameters = declare_parameters(parameter_list, inner, "")
    routine = Routine(scope.unit.fresh(f"action_{name}"), context, parameters, is_action=True)
    signature = ", ".join([declared, *(each.declaration for each in routine.parameters)])
    body = translate_statements(parts(block)[0], inner.child())
    # Not inlined: an action on wide words is long, and is called from many places.
    scope.unit.functions.append(f"static __attribute__((noinline)) void {routine.c_name}({signature}) {{\n{body}\n}}")
    scope.define(name, Action(routine.function().translate, path, routine))


def _states(states: list[Node], scope: Scope) -> Iterator[str]:
    jumps = {"accept": "return;", "reject": "return;"}
    for state in states:
        name = parts(state)[0]
        if name in jumps:
            raise Unsupported(name, f"state '{name}' is declared twice")
        jumps[name] = f"goto state_{name};"
    if "start" not in jumps:
        raise Unsupported(states[0], "this parser has no state 'start'")

    def jump(name: Token) -> str:
        if name not in jumps:
            raise Unsupported(name, f"there is no state '{name}'")
        return jumps[name]

    yield "unsigned visits = 0; goto state_start;"
    for name, statements, transition in map(parts, states):
        inner = scope.child()
        yield f"state_{name}: {{ if (++visits > P4_MAX_STATES) {{ pkt->error = P4_PARSER_TIMEOUT; return; }}"
        yield translate_statements(statements, inner)
        (target,) = parts(transition)
        if isinstance(target, Token):
            yield jump(target)
        else:
            selectors, *cases = parts(target)
            for keyset, following in map(parts, cases):
                condition = in_value_set(parts(selectors), keyset, inner) or matches(parts(selectors), keyset, inner)
                yield f"if ({condition}) {jump(following)}"
            yield "pkt->error = P4_NO_MATCH; return;"
        yield "}"
