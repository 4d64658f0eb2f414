"""The `fabric` statement."""

from __future__ import annotations

from itertools import product

from epic.ir import units
from epic.ir.fabric import MAX_HOSTS, MAX_PORTS, Fabric, Wire
from epic.ir.memory import MAX_MEMORY
from epic.lang import values
from epic.lang.builder import FabricBuilder
from epic.lang.names import NodeNames
from epic.lang.syntax import Node
from epic.lang.values import between, tokens
from epic.support.errors import SourceError, Span, suggest
from epic.support.source import Source
from epic.targets.registry import target_names

WIRE_READERS: values.Readers = {
    "rate": units.parse_rate,
    "delay": between(0, 10, units.parse_duration),
    "mtu": between(576, 9216, units.parse_size),
    "loss": units.parse_fraction,
}
_SWITCH_READERS: values.Readers = {
    "memory": between(0, MAX_MEMORY, units.parse_size),
    "pipes": between(1, 4),
    "breakout": between(1, 8),
    "loopback": between(0, 16),
}
_PORT_READERS: values.Readers = dict.fromkeys(("left_port", "right_port"), between(1, MAX_PORTS))
_CLOS_READERS: values.Readers = {
    **{name: between(1, MAX_HOSTS) for name in ("pods", "leaves", "hosts", "spines")},
    "cores": between(0, MAX_HOSTS),
}


def own_fabric(source: Source, tree: Node, target: str) -> tuple[Fabric, NodeNames] | None:
    statements = [statement for statement in tokens(tree) if statement.data == "fabric"]
    if len(statements) > 1:
        first, second = (source.span(tokens(statement)[0]) for statement in statements[:2])
        raise SourceError(second, "a spec has one fabric at most", "remove one", ((first, "the first is here"),))
    return read_fabric(source, statements[0], target) if statements else None


def read_fabric(source: Source, statement: Node, target: str) -> tuple[Fabric, NodeNames]:
    name, definition = tokens(statement)
    builder, names = FabricBuilder(values.declare(source, name, {}), target), NodeNames()
    (_read_body if definition.data == "body" else _read_clos)(source, definition, builder, names)
    return builder.build(), names


def star(hosts: int, target: str, span: Span) -> tuple[Fabric, NodeNames]:
    """The fabric of a spec that has none."""
    builder, names = FabricBuilder("star", target), NodeNames()
    builder.add_switch("switch0", span)
    for host in names.add_array("host", hosts):
        builder.add_host(host, span)
        builder.add_link(host, "switch0", Wire(), span)
    return builder.build(), names


def _read_body(source: Source, body: Node, builder: FabricBuilder, names: NodeNames) -> None:
    declared: dict[str, Span] = {}
    for statement in tokens(body):
        if statement.data != "link":
            _read_nodes(source, statement, builder, names, declared)
    for statement in tokens(body):
        if statement.data == "link":
            left, right, attributes = tokens(statement)
            settings = values.attributes(source, tokens(attributes), {**WIRE_READERS, **_PORT_READERS})
            first_ports = [settings.pop(name, 0) for name in _PORT_READERS]
            wire = Wire(**settings)
            sides = names.resolve(source, left), names.resolve(source, right)
            span = source.span(sides[0][0][1])
            builder.reserve(span, links=len(sides[0]) * len(sides[1]))
            for side, port in zip(sides, first_ports, strict=True):
                for node, token in side if port else ():
                    builder.continue_at(node, port, source.span(token))
            for (a, _), (b, _) in product(*sides):
                builder.add_link(a, b, wire, span)


def _read_nodes(
    source: Source, statement: Node, builder: FabricBuilder, names: NodeNames, declared: dict[str, Span]
) -> None:
    is_host = statement.data == "host"
    declarations, kind_token, attributes = (*tokens(statement), None, None)[:3]
    kind = kind_token.lower() if kind_token else None
    if kind_token and kind not in target_names():
        raise source.error(kind_token, f"unknown kind of switch '{kind_token}'", suggest(kind_token, target_names()))
    settings = values.attributes(source, tokens(attributes), _SWITCH_READERS)
    for token, count_token in map(tokens, tokens(declarations)):
        name, span = values.declare(source, token, declared), source.span(token)
        if count_token is None:
            nodes = [name]
            names.singles.add(name)
        else:
            count = values.integer(source, count_token)
            if count < 1:
                raise source.error(count_token, "an array needs at least one element", "give a count of 1 or more")
            builder.reserve(source.span(count_token), **{"hosts" if is_host else "switches": count})
            nodes = names.add_array(name, count)
        for node in nodes:
            if is_host:
                builder.add_host(node, span)
            else:
                builder.add_switch(node, span, kind, **settings)


def _read_clos(source: Source, generator: Node, builder: FabricBuilder, names: NodeNames) -> None:
    name, *arguments, attributes = tokens(generator)
    if name.lower() != "clos":
        raise source.error(name, f"unknown fabric generator '{name}'", suggest(name, ["clos"]))
    span = source.span(name)
    shape = {"pods": 1, "cores": 0} | values.attributes(source, arguments, _CLOS_READERS)
    if missing := _CLOS_READERS.keys() - shape.keys():
        raise SourceError(span, f"clos needs '{min(missing)}'", "as in clos(leaves = 4, hosts = 8, spines = 2)")
    pods, leaves, hosts, spines, cores = (shape[key] for key in _CLOS_READERS)
    if cores % spines or (pods > 1 and not cores):
        hint = f"make cores a positive multiple of {spines}"
        raise SourceError(span, f"{cores} cores cannot be split evenly among a pod's {spines} spines", hint)
    settings = values.attributes(source, tokens(attributes), {**WIRE_READERS, **_SWITCH_READERS})
    switch_settings = {name: settings.pop(name) for name in _SWITCH_READERS if name in settings}
    wire = Wire(**settings)
    links = pods * (leaves * (hosts + spines) + cores)
    builder.reserve(span, pods * leaves * hosts, pods * (leaves + spines) + cores, links)

    for tier, count in (("leaf", pods * leaves), ("spine", pods * spines), ("core", cores)):
        for switch in names.add_array(tier, count):
            builder.add_switch(switch, span, **switch_settings)
    for index, host in enumerate(names.add_array("host", pods * leaves * hosts)):
        builder.add_host(host, span)
        builder.add_link(host, f"leaf{index // hosts}", wire, span)
    for pod, leaf, spine in product(range(pods), range(leaves), range(spines)):
        builder.add_link(f"leaf{pod * leaves + leaf}", f"spine{pod * spines + spine}", wire, span)
    for pod, core in product(range(pods), range(cores)):
        builder.add_link(f"spine{pod * spines + core // (cores // spines)}", f"core{core}", wire, span)
