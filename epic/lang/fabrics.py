"""The `fabric` statement."""

from __future__ import annotations

from itertools import product
from typing import Any

from epic.ir.fabric import MAX_PORTS, REDUCER, Fabric, Wire
from epic.lang import values
from epic.lang.addressing import ATTACHMENT_READERS, OWN_READERS, Addressing
from epic.lang.builder import FabricBuilder
from epic.lang.generators import read_generator
from epic.lang.names import NodeNames
from epic.lang.properties import CPU_READERS, SWITCH_READERS, WIRE_READERS, take_cpu
from epic.lang.syntax import Node
from epic.lang.values import between, tokens
from epic.support.errors import SourceError, Span, suggest
from epic.support.source import Source
from epic.targets.registry import target_names

_PORT_READERS: values.Readers = dict.fromkeys(("left_port", "right_port"), between(1, MAX_PORTS))
_LINK_READERS: values.Readers = {**WIRE_READERS, **_PORT_READERS, **ATTACHMENT_READERS, "cables": between(1, MAX_PORTS)}
_SWITCH_READERS: values.Readers = {**SWITCH_READERS, **OWN_READERS}
_REDUCER_READERS: values.Readers = {"memory": SWITCH_READERS["memory"], **CPU_READERS}


def own_fabric(source: Source, tree: Node, target: str) -> tuple[Fabric, NodeNames] | None:
    statements = [statement for statement in tokens(tree) if statement.data == "fabric"]
    if len(statements) > 1:
        first, second = (source.span(tokens(statement)[0]) for statement in statements[:2])
        raise SourceError(second, "a spec has one fabric at most", "remove one", ((first, "the first is here"),))
    return read_fabric(source, statements[0], target) if statements else None


def read_fabric(source: Source, statement: Node, target: str) -> tuple[Fabric, NodeNames]:
    name, definition = tokens(statement)
    builder, names = FabricBuilder(values.declare(source, name, {}), target), NodeNames()
    (_read_body if definition.data == "body" else read_generator)(source, definition, builder, names)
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
            _read_links(source, statement, builder, names)


def _read_links(source: Source, statement: Node, builder: FabricBuilder, names: NodeNames) -> None:
    left, right, attributes = tokens(statement)
    settings = values.attributes(source, tokens(attributes), _LINK_READERS)
    given = _take_addressing(source, attributes, settings)
    first_ports, cables = [settings.pop(name, 0) for name in _PORT_READERS], settings.pop("cables", 1)
    wire = Wire(**settings)
    sides = names.resolve(source, left), names.resolve(source, right)
    span = source.span(sides[0][0][1])
    builder.reserve(span, links=len(sides[0]) * len(sides[1]) * cables)
    for side, port in zip(sides, first_ports, strict=True):
        for node, token in side if port else ():
            builder.continue_at(node, port, source.span(token))
    for index, ((a, _), (b, _), _) in enumerate(product(sides[0], sides[1], range(cables))):
        builder.add_link(a, b, wire, span, given=given.counted_up(index, a if a in builder.hosts else b))


def _take_addressing(source: Source, attributes: Node | None, settings: dict[str, Any]) -> Addressing:
    pairs = map(tokens, tokens(attributes))
    spans = {key.lower(): source.span(text) for key, text in pairs if key.lower() in ATTACHMENT_READERS}
    return Addressing(spans, **{name: settings.pop(name) for name in spans})


def _read_nodes(
    source: Source, statement: Node, builder: FabricBuilder, names: NodeNames, declared: dict[str, Span]
) -> None:
    is_host = statement.data == "host"
    declarations, kind_token, attributes = tokens(statement)
    kind, kinds = kind_token.lower() if kind_token else None, [REDUCER] if is_host else target_names()
    if kind_token and kind not in kinds:
        raise source.error(kind_token, f"unknown kind of {statement.data} '{kind_token}'", suggest(kind_token, kinds))
    readers = _REDUCER_READERS if kind == REDUCER else CPU_READERS if is_host else _SWITCH_READERS
    for key, _ in map(tokens, tokens(attributes)):
        if is_host and not kind and key.lower() not in readers:
            hint = "put it on the host's link" if key.lower() in _LINK_READERS else suggest(key, readers)
            raise source.error(key, f"a host has no attribute '{key}'", hint)
    settings = values.attributes(source, tokens(attributes), readers)
    cpu = take_cpu(settings)
    given, earlier = _take_addressing(source, attributes, settings), len(builder.switches)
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
            if kind == REDUCER:
                builder.add_reducer(node, span, cpu=cpu, **settings)
            elif is_host:
                builder.add_host(node, span, cpu)
            else:
                builder.add_switch(node, span, kind, **settings)
                builder.address_switch(node, given.counted_up(len(builder.switches) - earlier - 1, node))
