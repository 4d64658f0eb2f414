"""The `group` and `collective` statements, and the Program that a whole spec makes."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from lark import Token

from epic.ir import units, wire
from epic.ir.fabric import Fabric
from epic.ir.program import MAX_GROUPS, MAX_LENGTH, Axis, Collective, Group, Program, parse_tolerance
from epic.ir.types import Congestion, DType, Kind, Multipath, Operator
from epic.ir.wire import MAX_RANKS
from epic.lang import values
from epic.lang.fabrics import own_fabric, star
from epic.lang.imports import read_named_fabric
from epic.lang.names import NodeNames
from epic.lang.syntax import Node, parse
from epic.lang.values import between, tokens
from epic.support.errors import SourceError, Span, suggest
from epic.support.source import Source


def _payload(text: str) -> int:
    size = units.parse_size(text)
    if size not in wire.PAYLOAD_SIZES[1:]:
        raise ValueError("use 4, 8, 16, 32, 64 or 128 bytes, or a multiple of 256 up to 4096")
    return size


def _window(text: str) -> int:
    window = units.parse_count(text)
    if window.bit_count() != 1 or window > wire.MAX_WINDOW:
        raise ValueError(f"use a power of two from 1 to {wire.MAX_WINDOW}")
    return window


_GROUP_READERS: values.Readers = {
    "payload": _payload,
    "window": _window,
    "first_psn": between(0, wire.PSN_MODULUS - 1),
    "dscp": between(0, wire.MAX_DSCP),
    "congestion": values.one_of(Congestion),
    "multipath": values.one_of(Multipath),
    "paths": between(2, wire.MAX_PATHS),
    "ranks_per_host": between(1, wire.MAX_RANKS_PER_HOST),
    "mesh": between(1, MAX_RANKS),
}
_COLLECTIVE_READERS: values.Readers = {"tolerance": parse_tolerance, "overlaps": str}


def read_program(source: Source, target: str, fabric_file: Path | None = None, addresses: bool = False) -> Program:
    tree = parse(source)
    group_statements = _statements(tree, "group")
    fabric, names = _choose_fabric(source, tree, target, fabric_file, addresses)

    group_spans: dict[str, Span] = {}
    if len(group_statements) > MAX_GROUPS:
        name = tokens(group_statements[MAX_GROUPS])[0]
        raise source.error(name, f"there are more than {MAX_GROUPS} groups", "split the spec")
    groups = [_read_group(source, statement, fabric, names, group_spans) for statement in group_statements]

    collective_spans: dict[str, Span] = {}
    by_name = {group.name: group for group in groups}
    collectives = [
        _read_collective(source, each, by_name, collective_spans) for each in _statements(tree, "collective")
    ]
    if not collectives:
        hint = "add a line such as: collective total = allreduce(sum) of float32[1Mi] over workers"
        raise SourceError(source.at(1, 1), "this spec has no collective", hint)
    paired = _paired(source, _statements(tree, "collective"), collectives)
    return Program(fabric, tuple(groups), paired, group_spans, collective_spans)


def _paired(source: Source, statements: list[Node], collectives: list[Collective]) -> tuple[Collective, ...]:
    """Has both collectives of each overlapping pair name each other."""
    names, partners = [each.name for each in collectives], dict[str, str]()
    for statement, spec in zip(statements, collectives, strict=True):
        if not spec.overlaps:
            continue
        token = next(text for key, text in map(tokens, tokens(tokens(statement)[-1])) if key.lower() == "overlaps")
        if spec.overlaps not in names:
            raise source.error(token, f"unknown collective '{token}'", suggest(token, set(names) - {spec.name}))
        if spec.overlaps == spec.name:
            raise source.error(token, f"'{token}' cannot overlap itself", "name another collective")
        for one, other in ((spec.name, spec.overlaps), (spec.overlaps, spec.name)):
            if partners.setdefault(one, other) != other:
                raise source.error(token, f"'{one}' already overlaps '{partners[one]}'", "at most two run together")
    return tuple(replace(each, overlaps=partners.get(each.name, "")) for each in collectives)


def _statements(tree: Node, kind: str) -> list[Node]:
    return [statement for statement in tokens(tree) if statement.data == kind]


def _choose_fabric(
    source: Source, tree: Node, target: str, file: Path | None, addresses: bool
) -> tuple[Fabric, NodeNames]:
    if file is not None:
        return read_named_fabric(file, target, addresses)
    own = own_fabric(source, tree, target)
    if own:
        return own
    counts = []
    for _, members, attributes in map(tokens, _statements(tree, "group")):
        if members.data == "ranks":
            hosts = _host_count(source, members, _group_settings(source, attributes))
            counts.append((hosts, source.span(tokens(members)[0])))
    count, span = max(counts, key=lambda each: each[0], default=(0, source.at(1, 1)))
    return star(count, target, span)


def _group_settings(source: Source, attributes: Node | None) -> dict[str, Any]:
    settings = values.attributes(source, tokens(attributes), _GROUP_READERS, lists={"mesh"})
    return settings | {"mesh": tuple(map(Axis._make, settings.get("mesh", {}).items()))}


def _host_count(source: Source, members: Node, settings: dict[str, Any]) -> int:
    """For `N ranks`."""
    token, per_host = tokens(members)[0], settings.get("ranks_per_host", 1)
    ranks: int = values.value(source, token, between(1, MAX_RANKS), "number of ranks")
    if ranks % per_host:
        hint = "make it a multiple of ranks_per_host"
        raise source.error(token, f"{ranks} ranks do not fill hosts of {per_host} ranks each", hint)
    return int(ranks // per_host)


def _read_group(source: Source, statement: Node, fabric: Fabric, names: NodeNames, spans: dict[str, Span]) -> Group:
    token, members, attributes = tokens(statement)
    name, settings = values.declare(source, token, spans), _group_settings(source, attributes)
    if members.data == "ranks":
        count = _host_count(source, members, settings)
        if count > len(fabric.hosts):
            ranks = count * settings.get("ranks_per_host", 1)
            message = f"{ranks} ranks need more hosts than the {len(fabric.hosts)} of fabric '{fabric.name}'"
            raise source.error(tokens(members)[0], message, "use fewer ranks, or a larger fabric")
        hosts = fabric.hosts[:count]
    else:
        hosts = _listed_hosts(source, members, fabric, names)
    if "paths" in settings and settings.get("multipath") is not Multipath.CELLS:
        raise source.error(token, "'paths' counts the queue pairs of flowcells", "add: multipath = cells")
    group, keys = Group(name, hosts, **settings), {key.lower(): key for key, _ in map(tokens, tokens(attributes))}
    if group.ranks > MAX_RANKS:
        raise source.error(keys["ranks_per_host"], f"this group has more than {MAX_RANKS} ranks", "split it")
    if "mesh" in keys and (size := math.prod(axis.size for axis in group.mesh)) != group.ranks:
        hint = f"make the product of its axes {group.ranks}, or change the group's hosts or ranks_per_host"
        raise source.error(keys["mesh"], f"this mesh has {size} ranks, but '{name}' has {group.ranks}", hint)
    return group


def _listed_hosts(source: Source, members: Node, fabric: Fabric, names: NodeNames) -> tuple[str, ...]:
    known = set(fabric.hosts)
    hosts: dict[str, None] = {}
    for node, token in names.resolve(source, members):
        if any(node == reducer.name for reducer in fabric.reducers):
            raise source.error(
                token, f"'{node}' is a reducer, which holds no rank", "leave it out: groups use it by themselves"
            )
        if node not in known:
            raise source.error(token, f"'{node}' is a switch", "a group holds hosts only")
        if node in hosts:
            raise source.error(token, f"'{node}' is in this group twice", "name it once, and set ranks_per_host")
        if len(hosts) == MAX_RANKS:
            raise source.error(token, f"this group has more than {MAX_RANKS} ranks", "split it")
        hosts[node] = None
    return tuple(hosts)


def _read_collective(source: Source, statement: Node, groups: dict[str, Group], spans: dict[str, Span]) -> Collective:
    name_token, kind_token, operator_token, data, group, axis, root, attributes = tokens(statement)
    name = values.declare(source, name_token, spans)
    kind = values.word(source, kind_token, Kind, "collective")
    if group not in groups:
        raise source.error(group, f"unknown group '{group}'", suggest(group, groups))
    ranks = _axis_size(source, groups[group], axis) if axis else groups[group].ranks
    if kind.reduces and not operator_token:
        raise source.error(kind_token, f"{kind} needs an operator", f"write {kind}(sum)")
    if operator_token and not kind.reduces:
        raise source.error(operator_token, f"{kind} takes no operator", f"remove '({operator_token})'")
    operator = values.word(source, operator_token, Operator, "operator") if operator_token else Operator.SUM
    if data and not kind.has_data:
        raise source.error(tokens(data)[0], "barrier carries no data", f"write: barrier over {group}")
    if not data and kind.has_data:
        raise source.error(
            kind_token, f"{kind} needs a type and a length", "add, say, 'of float32[1024]' before 'over'"
        )
    dtype, length = _read_data(source, data, kind, ranks) if data else (DType.UINT8, 0)
    if operator.is_bitwise and dtype.is_float:
        raise source.error(operator_token, f"'{operator}' is not defined on {dtype}", "use an integer type")
    settings = values.attributes(source, tokens(attributes), _COLLECTIVE_READERS)
    rank = _read_root(source, root, kind, ranks) if root else 0
    return Collective(name, kind, f"{group}.{axis}" if axis else str(group), dtype, operator, length, rank, **settings)


def _axis_size(source: Source, group: Group, axis: Token) -> int:
    sizes = dict(group.mesh)
    if not sizes:
        raise source.error(
            axis, f"'{group.name}' has no mesh", f"give it one, such as {{ mesh = ({axis} = {group.ranks}) }}"
        )
    if axis not in sizes:
        raise source.error(axis, f"the mesh of '{group.name}' has no axis '{axis}'", suggest(axis, sizes))
    return sizes[axis]


def _read_data(source: Source, data: Node, kind: Kind, ranks: int) -> tuple[DType, int | None]:
    type_token, length_token = tokens(data)
    dtype = values.word(source, type_token, DType, "type")
    if length_token == "*":
        return dtype, None
    length = values.value(source, length_token, between(0, MAX_LENGTH), "length")
    if kind.splits_input and length % ranks:
        message = f"{length} elements cannot be split into {ranks} equal parts"
        raise source.error(length_token, message, f"the next length that can is {length + -length % ranks}")
    return dtype, length


def _read_root(source: Source, root: Node, kind: Kind, ranks: int) -> int:
    keyword, number = tokens(root)
    if keyword.lower() != kind.root_word:
        hint = f"write '{kind.root_word} {number}'" if kind.root_word else f"remove '{keyword} {number}'"
        raise source.error(keyword, f"{kind} does not take '{keyword}'", hint)
    rank = values.integer(source, number)
    if not 0 <= rank < ranks:
        raise source.error(number, f"there is no rank {rank}", f"the group's ranks are 0 to {ranks - 1}")
    return rank
