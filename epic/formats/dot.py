"""A Graphviz file as its nodes and edges, through pydot."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, product
from typing import Any, NamedTuple

from pydot.dot_parser import GraphParser
from pyparsing import ParseBaseException

from epic.support.errors import InputError, SourceError
from epic.support.source import Source

MAX_BYTES, MAX_DEPTH = 1 << 20, 5
"""pydot is slow, and reads each level of subgraphs more than once."""
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_BRACES = re.compile(rf"{_QUOTED}|/\*.*?(?:\*/|\Z)|(?://|#)[^\n]*|([{{}}])", re.S)
Attributes = dict[str, str]


class Endpoint(NamedTuple):
    node: str
    port: str = ""


@dataclass
class Graph:
    name: str
    nodes: dict[str, Attributes] = field(default_factory=dict)
    """In the order in which they first appear. Attributes have lower-case names."""
    edges: list[tuple[Endpoint, Endpoint, Attributes]] = field(default_factory=list)


def parse_dot(source: Source) -> Graph:
    if len(source.text.encode()) > MAX_BYTES:
        raise InputError(f"{source.name} is larger than the limit of {MAX_BYTES >> 20} MiB for a Graphviz file")
    braces = [match for match in _BRACES.finditer(source.text) if match[1]]
    for brace, depth in zip(braces, accumulate(1 if each[1] == "{" else -1 for each in braces), strict=True):
        if depth > MAX_DEPTH:
            message = f"this is nested deeper than the limit of {MAX_DEPTH}"
            raise SourceError(source.at_offset(brace.start()), message, "flatten it")
    try:
        first, *others = GraphParser.parser.parse_string(source.text, parse_all=True)
    except ParseBaseException as error:
        hint = 'write a cable as "leaf-1":"swp1" -- "node-1":"eth1", with quotes round any name that has a hyphen'
        raise SourceError(source.at_offset(error.loc), "this is not valid Graphviz", hint) from None
    if others:
        raise InputError(f"{source.name} has {len(others) + 1} graphs: keep one in a file")
    graph = Graph(_unquoted(first.get_name()))
    _read_statements(first.obj_dict, {"node": {}, "edge": {}}, graph)
    return graph


def _unquoted(text: str) -> str:
    return text[1:-1].replace('\\"', '"') if text.startswith('"') else text


def _endpoint(text: str) -> Endpoint:
    """Cabling plans also write the node and its port within one pair of quotes."""
    parts = [_unquoted(part).strip() for part in re.findall(rf"{_QUOTED}|[^:]+", text)]
    if len(parts) == 1:
        parts = parts[0].rsplit(":", 1)
    return Endpoint(*parts[:2])


def _statements(scope: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    listed = (each for kind in ("nodes", "edges", "subgraphs") for same in scope[kind].values() for each in same)
    return iter(sorted(listed, key=lambda each: each["sequence"]))


def _read_statements(scope: Mapping[str, Any], defaults: dict[str, Attributes], graph: Graph) -> list[Endpoint]:
    """Returns the nodes that it names, for an edge that has the whole subgraph as one end."""
    named: list[Endpoint] = []

    def ends(point: Any) -> list[Endpoint]:
        found = [_endpoint(point)] if isinstance(point, str) else _read_statements(point, defaults, graph)
        for end in found:
            graph.nodes.setdefault(end.node, dict(defaults["node"]))
        named.extend(found)
        return found

    for statement in _statements(scope):
        given = {_unquoted(key).lower(): _unquoted(value or "") for key, value in statement["attributes"].items()}
        if "points" in statement:
            tail, head = statement["points"]
            graph.edges += product(ends(tail), ends(head), [defaults["edge"] | given])
        elif "nodes" in statement:
            ends(statement)
        elif (kind := statement["name"].lower()) in defaults:
            defaults = defaults | {kind: defaults[kind] | given}
        elif kind != "graph":
            graph.nodes[ends(statement["name"])[0].node] |= given
    return named
