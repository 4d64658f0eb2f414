"""Assembling a Fabric node by node, whatever format describes it."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from epic.ir.cpu import Cpu
from epic.ir.fabric import (
    MAX_HOSTS,
    MAX_LINKS,
    MAX_PORTS,
    MAX_SWITCHES,
    REDUCER,
    Attachment,
    Fabric,
    Link,
    StatedCpu,
    Switch,
    Wire,
)
from epic.ir.memory import REDUCER_MEMORY
from epic.ir.units import NAME
from epic.lang.addressing import AddressBook, Addressing
from epic.support.errors import SourceError, Span
from epic.targets.registry import find_target, target_of

_SMALLER = "describe a smaller fabric"


class FabricBuilder:
    def __init__(self, name: str, default_kind: str) -> None:
        self.name, self.default_kind = name, default_kind
        self.hosts: dict[str, Span] = {}
        self.switches: dict[str, Switch] = {}
        self._reducers: dict[str, Switch] = {}
        self._cpus: defaultdict[Cpu, list[str]] = defaultdict(list)
        self._links: list[Link] = []
        self._ports: Counter[str] = Counter()
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        self._declared: dict[str, Span] = {}
        self._book = AddressBook()

    def reserve(self, span: Span, hosts: int = 0, switches: int = 0, links: int = 0) -> None:
        """Refuses what would be too large before any of it is built."""
        for what, total, limit in (
            ("hosts", len(self.hosts) + hosts, MAX_HOSTS),
            ("switches", len(self.switches) + switches, MAX_SWITCHES),
            ("links", len(self._links) + links, MAX_LINKS),
        ):
            if total > limit:
                raise SourceError(span, f"{total} {what} are more than the limit of {limit}", _SMALLER)

    def add_host(self, name: str, span: Span, cpu: Cpu | None = None) -> None:
        self.reserve(span, hosts=1)
        self._declare(name, span)
        self.hosts[name] = span
        if cpu:
            self._cpus[cpu].append(name)

    def add_reducer(self, name: str, span: Span, memory: int = REDUCER_MEMORY, cpu: Cpu | None = None) -> None:
        self.add_host(name, span, cpu)
        self._reducers[name] = Switch(name, REDUCER, memory)

    def add_switch(
        self, name: str, span: Span, kind: str | None = None, memory: int | None = None, **layout: Any
    ) -> None:
        self.reserve(span, switches=1)
        self._declare(name, span)
        kind = kind or self.default_kind
        self.switches[name] = Switch(
            name, kind, find_target(kind).default_memory if memory is None else memory, **layout
        )

    def address_switch(self, name: str, given: Addressing) -> None:
        address, mac = self._book.claim(name, given)
        self.switches[name] = replace(self.switches[name], address=address, mac=mac)

    def continue_at(self, switch: str, port: int, span: Span) -> None:
        """Numbers the switch's next links from this port on."""
        if switch in self.hosts:
            raise SourceError(span, f"'{switch}' is a host, so its ports cannot be named", "name those of the switch")
        self._ports[switch] = port - 1

    def add_link(
        self, a: str, b: str, wire: Wire, span: Span, ports: tuple[int, int] = (0, 0), given: Addressing | None = None
    ) -> None:
        """A port of 0 is the node's next. Give either all of a node's ports or none."""
        if len(self._links) == MAX_LINKS:
            self.reserve(span, links=1)
        if a == b:
            raise SourceError(span, f"'{a}' is linked to itself", "name different nodes on the two sides")
        if a in self.hosts and b in self.hosts:
            raise SourceError(span, f"'{a}' and '{b}' are both hosts", "link each host to a switch")
        for node in (a, b):
            self._ports[node] += 1
            if node in self._reducers and self._ports[node] > 1:
                raise SourceError(span, f"reducer '{node}' has two links", "declare a reducer for each of its NICs")
            if self._ports[node] > MAX_PORTS:
                raise SourceError(span, f"'{node}' has more than {MAX_PORTS} links", "add a tier of switches")
        attachment = self._attach(a, b, given) if given else None
        link = Link(a, ports[0] or self._ports[a], b, ports[1] or self._ports[b], wire, attachment)
        for node, port in ((a, link.a_port), (b, link.b_port)):
            if port in self._taken[node]:
                raise SourceError(span, f"port {port} of '{node}' has two links", "name a free port")
            self._taken[node].add(port)
        self._links.append(link)

    def _attach(self, a: str, b: str, given: Addressing) -> Attachment:
        host, switch = (a, b) if a in self.hosts else (b, a)
        if host not in self.hosts:
            name, span = next(iter(given.spans.items()))
            message = f"'{name}' is for a link to a host, but '{a}' and '{b}' are both switches"
            raise SourceError(span, message, "links between switches are routed, with no address or tag of their own")
        return self._book.attach(host, switch, given)

    def build(self) -> Fabric:
        self._book.check_gateways()
        for host, span in self.hosts.items():
            if not self._ports[host]:
                raise SourceError(span, f"host '{host}' has no link", "link it to a switch")
        for name, switch in self.switches.items():
            target, linked = target_of(switch), self._taken[name]
            if fault := target.misfit(switch, max(linked, default=0)) or target.loopback_misfit(switch, linked):
                raise SourceError(self._declared[name.lower()], *fault)
        hosts = tuple(host for host in self.hosts if host not in self._reducers)
        switches, reducers = tuple(self.switches.values()), tuple(self._reducers.values())
        cpus = tuple(StatedCpu(tuple(names), cpu) for cpu, names in self._cpus.items())
        return Fabric(self.name, hosts, switches, tuple(self._links), reducers=reducers, cpus=cpus)

    def _declare(self, name: str, span: Span) -> None:
        if not NAME.fullmatch(name):
            hint = "start with a letter, and use at most 64 letters, digits, '_', '-' and '.'"
            raise SourceError(span, f"{name[:80]!r} cannot be the name of a node", hint)
        # Switches name files, and some file systems ignore case.
        if name.lower() in self._declared:
            notes = ((self._declared[name.lower()], "first declared here"),)
            same = name in self.hosts or name in self.switches
            hint = "rename one of them" if same else "names must differ in more than letter case"
            raise SourceError(span, f"there are two nodes called '{name}'", hint, notes)
        self._declared[name.lower()] = span
