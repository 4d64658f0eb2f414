"""Assembling a Fabric node by node, whatever format describes it."""

from __future__ import annotations

from collections import Counter, defaultdict

from epic.ir.fabric import MAX_HOSTS, MAX_LINKS, MAX_PORTS, MAX_SWITCHES, Fabric, Link, Switch, Wire
from epic.ir.units import NAME
from epic.support.errors import SourceError, Span
from epic.targets.registry import find_target, target_of

_SMALLER = "describe a smaller fabric"


class FabricBuilder:
    def __init__(self, name: str, default_kind: str) -> None:
        self.name, self.default_kind = name, default_kind
        self.hosts: dict[str, Span] = {}
        self.switches: dict[str, Switch] = {}
        self._links: list[Link] = []
        self._ports: Counter[str] = Counter()
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        self._declared: dict[str, Span] = {}

    def reserve(self, span: Span, hosts: int = 0, switches: int = 0, links: int = 0) -> None:
        """Refuses what would be too large before any of it is built."""
        for what, total, limit in (
            ("hosts", len(self.hosts) + hosts, MAX_HOSTS),
            ("switches", len(self.switches) + switches, MAX_SWITCHES),
            ("links", len(self._links) + links, MAX_LINKS),
        ):
            if total > limit:
                raise SourceError(span, f"{total} {what} are more than the limit of {limit}", _SMALLER)

    def add_host(self, name: str, span: Span) -> None:
        self.reserve(span, hosts=1)
        self._declare(name, span)
        self.hosts[name] = span

    def add_switch(
        self, name: str, span: Span, kind: str | None = None, memory: int | None = None, **layout: int
    ) -> None:
        self.reserve(span, switches=1)
        self._declare(name, span)
        kind = kind or self.default_kind
        self.switches[name] = Switch(
            name, kind, find_target(kind).default_memory if memory is None else memory, **layout
        )

    def continue_at(self, switch: str, port: int, span: Span) -> None:
        """Numbers the switch's next links from this port on."""
        if switch in self.hosts:
            raise SourceError(span, f"'{switch}' is a host, so its ports cannot be named", "name those of the switch")
        self._ports[switch] = port - 1

    def add_link(self, a: str, b: str, wire: Wire, span: Span, ports: tuple[int, int] = (0, 0)) -> None:
        """A port of 0 is the node's next. Give either all of a node's ports or none."""
        if len(self._links) == MAX_LINKS:
            self.reserve(span, links=1)
        if a == b:
            raise SourceError(span, f"'{a}' is linked to itself", "name different nodes on the two sides")
        if a in self.hosts and b in self.hosts:
            raise SourceError(span, f"'{a}' and '{b}' are both hosts", "link each host to a switch")
        for node in (a, b):
            self._ports[node] += 1
            if self._ports[node] > MAX_PORTS:
                raise SourceError(span, f"'{node}' has more than {MAX_PORTS} links", "add a tier of switches")
        link = Link(a, ports[0] or self._ports[a], b, ports[1] or self._ports[b], wire)
        for node, port in ((a, link.a_port), (b, link.b_port)):
            if port in self._taken[node]:
                raise SourceError(span, f"port {port} of '{node}' has two links", "name a free port")
            self._taken[node].add(port)
        self._links.append(link)

    def build(self) -> Fabric:
        for host, span in self.hosts.items():
            if not self._ports[host]:
                raise SourceError(span, f"host '{host}' has no link", "link it to a switch")
        for name, switch in self.switches.items():
            target, linked = target_of(switch), self._taken[name]
            if fault := target.misfit(switch, max(linked, default=0)) or target.loopback_misfit(switch, linked):
                raise SourceError(self._declared[name.lower()], *fault)
        return Fabric(self.name, tuple(self.hosts), tuple(self.switches.values()), tuple(self._links))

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
