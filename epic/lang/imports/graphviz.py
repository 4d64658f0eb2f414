"""Cabling plans in Graphviz, as Cumulus Linux and NVIDIA Air keep them in `topology.dot`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from epic.formats.columns import Field
from epic.formats.dot import Attributes, Endpoint, Graph, parse_dot
from epic.lang.addressing import ATTACHMENT_READERS, OWN_READERS
from epic.lang.imports.draft import Draft, End
from epic.support.errors import SourceError, Span
from epic.support.phrases import counted, some
from epic.support.source import Source

_HOSTS = ("host", "server")
_OUTSIDE = re.compile(r"oob(?![a-z])|fake$", re.I)
"""The management network, which reaches every node and would look like a shortcut, and devices that are not there."""
_SWITCH_NAME = re.compile(r"(?<![a-z])((super)?spine|leaf|tor|sw|switch|router|core|exit|border|rail)(?![a-z])", re.I)
_MIRRORED = {"left_mac": "right_mac", "right_mac": "left_mac"}
Cable = tuple[Endpoint, Endpoint]


def read_graphviz(source: Source, draft: Draft) -> None:
    graph = parse_dot(source)
    draft.call(graph.name)

    @cache
    def place(node: str) -> Span:
        """pydot keeps no places, so this is where the name first stands."""
        match = re.search(rf"(?<![\w-]){re.escape(node)}(?![\w-])", source.text)
        return source.at_offset(match.start() if match else 0)

    described = _cables(graph, draft)
    cables = [cable for cable, _ in described]
    ports: dict[str, list[str]] = {node: [] for node in graph.nodes}
    for node, port in (end for cable in cables for end in cable):
        if port and port in ports[node]:
            raise SourceError(place(node), f"port {port[:80]!r} of {node[:80]!r} has two cables", "remove one")
        ports[node].append(port)
    hosts = _hosts(graph, cables, ports, draft)
    for node in filter(ports.get, graph.nodes):
        (draft.add_host if node in hosts else draft.add_switch)(node, place(node))
        if node not in hosts and draft.takes_addresses:
            draft.address_switch(node, _fields(graph.nodes[node], OWN_READERS, place(node)))
    unlinked = {node: graph.nodes[node] for node in hosts}
    for (a, b), attributes in described:
        if a.node in hosts and b.node in hosts:
            message = f"{a.node[:80]!r} and {b.node[:80]!r} are linked, but both seem to be hosts"
            raise SourceError(place(a.node), message, 'if one is a switch, give it [function="leaf"]')
        given = None
        for (node, _), side in ((a, "left"), (b, "right")):
            if node in hosts and draft.takes_addresses:
                # What a host says of itself is for its first cable.
                own = {"mac": attributes.get(f"{side}_mac", "")} | unlinked.pop(node, {}) | attributes
                given = _fields(own, ATTACHMENT_READERS, place(node))
        draft.add_link(End(a.node, place(a.node), _number(a.port)), End(b.node, place(b.node), _number(b.port)), given)
    draft.assume("ports", "a switch's port is the last number in its interface's name")


def _fields(attributes: Attributes, names: Iterable[str], span: Span) -> dict[str, Field]:
    spelled = {"address": attributes.get("ip", "")} | attributes
    return {name: Field(spelled[name], span) for name in names if spelled.get(name)}


def _number(port: str) -> int | None:
    match = re.search(r"(?<![0-9])[0-9]{1,9}$", port)
    return int(match[0]) if match else None


def _cables(graph: Graph, draft: Draft) -> list[tuple[Cable, Attributes]]:
    outside = [node for node, given in graph.nodes.items() if _OUTSIDE.match(given.get("function") or node)]
    inside = [(a, b, given) for a, b, given in graph.edges if a.node not in outside and b.node not in outside]
    cables: dict[object, tuple[Cable, Attributes]] = {}
    for index, (a, b, given) in enumerate(inside):
        if a.node != b.node:  # A plan may list a cable from both of its ends.
            first, known = cables.setdefault(frozenset((a, b)) if a.port and b.port else index, ((a, b), {}))
            known |= {name if first == (a, b) else _MIRRORED.get(name, name): text for name, text in given.items()}
    if outside:
        draft.assume("left out", f"{some(outside)}, for being the management network or fake")
    if loops := sum(a.node == b.node for a, b, _ in inside):
        draft.assume("left out", f"{counted(loops, 'cable')} from a node to itself")
    linked = {end.node for cable, _ in cables.values() for end in cable}
    if unlinked := [node for node in graph.nodes if node not in linked and node not in outside]:
        draft.assume("left out", f"{some(unlinked)}, for having no link")
    return list(cables.values())


def _hosts(graph: Graph, cables: list[Cable], ports: dict[str, list[str]], draft: Draft) -> set[str]:
    functions = {node: given.get("function", "").lower() for node, given in graph.nodes.items() if ports[node]}
    stated = {node for node, function in functions.items() if function in _HOSTS}
    unstated = [node for node, function in functions.items() if not function]
    switches = {node for node, function in functions.items() if function} - stated
    switches |= {
        node for node in unstated if _SWITCH_NAME.search(node) or any(p.startswith("swp") for p in ports[node])
    }
    stubs = stated | {node for node in unstated if len(ports[node]) == 1 and node not in switches}
    # Whatever is the only neighbour of a host forwards for it.
    switches |= {a.node for cable in cables for a, b in (cable, cable[::-1]) if b.node in stubs and a.node not in stubs}
    for topic, nodes in (("hosts", set(unstated) - switches), ("switches", set(unstated) & switches)):
        if nodes:
            named = some([node for node in unstated if node in nodes])
            draft.assume(topic, f"{named}, by name, ports or links (the attribute function overrides this)")
    return stated | (set(unstated) - switches)
