"""Fabrics of a regular shape, such as `clos(leaves = 4, hosts = 8, spines = 2)`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from epic.ir.cpu import Cpu
from epic.ir.fabric import MAX_HOSTS, MAX_PORTS, Wire
from epic.lang import values
from epic.lang.builder import FabricBuilder
from epic.lang.names import NodeNames
from epic.lang.properties import CPU_READERS, SWITCH_READERS, WIRE_READERS, take_cpu
from epic.lang.syntax import Node
from epic.lang.values import between, tokens
from epic.support.errors import SourceError, Span, suggest
from epic.support.source import Source


@dataclass(frozen=True)
class _Draft:
    builder: FabricBuilder
    names: NodeNames
    span: Span
    wire: Wire
    switch_settings: dict[str, Any]
    cpu: Cpu | None

    def add_switches(self, array: str, count: int) -> None:
        for switch in self.names.add_array(array, count):
            self.builder.add_switch(switch, self.span, **self.switch_settings)

    def link(self, a: str, b: str) -> None:
        self.builder.add_link(a, b, self.wire, self.span)


def _clos(draft: _Draft, leaves: int, hosts: int, spines: int, pods: int = 1, cores: int = 0) -> None:
    if cores % spines or (pods > 1 and not cores):
        hint = f"make cores a positive multiple of {spines}"
        raise SourceError(draft.span, f"{cores} cores cannot be split evenly among a pod's {spines} spines", hint)
    links = pods * (leaves * (hosts + spines) + cores)
    draft.builder.reserve(draft.span, pods * leaves * hosts, pods * (leaves + spines) + cores, links)
    for tier, count in (("leaf", pods * leaves), ("spine", pods * spines), ("core", cores)):
        draft.add_switches(tier, count)
    for index, host in enumerate(draft.names.add_array("host", pods * leaves * hosts)):
        draft.builder.add_host(host, draft.span, draft.cpu)
        draft.link(host, f"leaf{index // hosts}")
    for pod, leaf, spine in product(range(pods), range(leaves), range(spines)):
        draft.link(f"leaf{pod * leaves + leaf}", f"spine{pod * spines + spine}")
    for pod, core in product(range(pods), range(cores)):
        draft.link(f"spine{pod * spines + core // (cores // spines)}", f"core{core}")


def _rails(draft: _Draft, servers: int, nics: int, spines: int, pods: int = 0) -> None:
    """Each pod has rail switches of its own. There are as few pods as their ports allow, unless the spec says."""
    pods = pods or -(-servers // max(1, MAX_PORTS - spines))
    if pods > servers:
        raise SourceError(draft.span, f"{servers} servers cannot fill {pods} pods", "use fewer pods")
    if pods > 1 and not spines:
        raise SourceError(draft.span, f"nothing joins the {pods} pods of these {servers} servers", "add spines")
    draft.builder.reserve(draft.span, servers, pods * nics + spines, nics * (servers + pods * spines))
    draft.add_switches("rail", pods * nics)
    draft.add_switches("spine", spines)
    for index, server in enumerate(draft.names.add_array("server", servers)):
        draft.builder.add_host(server, draft.span, draft.cpu)
        for nic in range(nics):
            draft.link(server, f"rail{index * pods // servers * nics + nic}")
    for rail, spine in product(range(pods * nics), range(spines)):
        draft.link(f"rail{rail}", f"spine{spine}")


class _Generator(NamedTuple):
    build: Callable[..., None]
    example: dict[str, int]
    """It has the arguments that must be given."""
    readers: values.Readers


_SOME, _ANY = between(1, MAX_HOSTS), between(0, MAX_HOSTS)
_GENERATORS = {
    "clos": _Generator(
        _clos,
        {"leaves": 4, "hosts": 8, "spines": 2},
        {"pods": _SOME, "leaves": _SOME, "hosts": _SOME, "spines": _SOME, "cores": _ANY},
    ),
    "rails": _Generator(
        _rails, {"servers": 4, "nics": 8, "spines": 2}, {"servers": _SOME, "nics": _SOME, "spines": _ANY, "pods": _SOME}
    ),
}


def read_generator(source: Source, statement: Node, builder: FabricBuilder, names: NodeNames) -> None:
    token, *arguments, attributes = tokens(statement)
    name, span = token.lower(), source.span(token)
    if name not in _GENERATORS:
        raise source.error(token, f"unknown fabric generator '{token}'", suggest(token, _GENERATORS))
    generator = _GENERATORS[name]
    shape = values.attributes(source, arguments, generator.readers)
    if missing := generator.example.keys() - shape.keys():
        example = ", ".join(f"{key} = {count}" for key, count in generator.example.items())
        raise SourceError(span, f"{name} needs '{min(missing)}'", f"as in {name}({example})")
    settings = values.attributes(source, tokens(attributes), {**WIRE_READERS, **SWITCH_READERS, **CPU_READERS})
    cpu = take_cpu(settings)
    switch_settings = {key: settings.pop(key) for key in SWITCH_READERS if key in settings}
    generator.build(_Draft(builder, names, span, Wire(**settings), switch_settings, cpu), **shape)
