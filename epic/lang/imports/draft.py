"""A fabric under the names that its file uses, and the assumptions that every format shares."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from epic.formats.columns import Field
from epic.ir.fabric import MAX_PORTS, RATE_TOPIC, Fabric, Wire
from epic.ir.units import NAME, format_duration, format_rate
from epic.lang.addressing import Addressing, read_addressing
from epic.lang.builder import FabricBuilder
from epic.lang.hostlist import MAX_WRITTEN_NAME
from epic.lang.names import NodeNames
from epic.support.errors import SourceError, Span, suggest
from epic.support.phrases import mention, some
from epic.support.source import Source

_MAX_NAME = 64
# Words with separators between them. Anything else is more likely a mistake, a path or markup than a name.
_RENAMABLE = re.compile(r"\w(?!.*\.\.)[\w .:/|+@#()-]*")
_LATIN_ACCENTS = re.compile(r"(?<=[A-Za-z])[\u0300-\u036f]+")


class End(NamedTuple):
    node: str
    span: Span
    port: int | None = None


class Draft:
    def __init__(self, source: Source, target: str, takes_addresses: bool = False) -> None:
        """Unless it `takes_addresses`, a reader must not look at them, so that a bad one is no obstacle."""
        self._source, self.takes_addresses = source, takes_addresses
        self._builder = FabricBuilder("fabric", target)
        self._names: dict[str, str] = {}
        self._origins: dict[str, tuple[str, Span]] = {}
        self._links: list[tuple[End, End, dict[str, Any]]] = []
        self._attachments: dict[int, Addressing] = {}
        """By the index of their link."""
        self._degrees: Counter[str] = Counter()
        self._assumptions: list[str] = []
        self._kinds_assumed = 0
        self.call(PurePath(source.name).name.partition(".")[0])

    def __contains__(self, node: str) -> bool:
        return node in self._names

    def call(self, name: str) -> None:
        """Names the fabric, with whatever part of `name` is fit for that."""
        if match := re.search(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
            self._builder.name = match[0]

    def assume(self, topic: str, text: str) -> None:
        """Whatever `text` takes from the file must have gone through `mention` or `some`."""
        self._assumptions.append(f"{topic}: {text}")

    def add_host(self, name: str, span: Span) -> None:
        self._builder.add_host(self._rename(name, span), span)

    def add_switch(self, name: str, span: Span, kind: str | None = None) -> None:
        self._builder.add_switch(self._rename(name, span), span, kind)
        self._kinds_assumed += kind is None

    def is_host(self, node: str) -> bool:
        return self._names.get(node) in self._builder.hosts

    def address_switch(self, name: str, given: Mapping[str, Field]) -> None:
        self._builder.address_switch(self._names[name], read_addressing(given))

    def add_link(self, a: End, b: End, given: Mapping[str, Field] | None = None, **wire: Any) -> None:
        """`given` has the address, gateway, MAC and VLAN of the end that is a host, or some of them."""
        if given:
            self._attachments[len(self._links)] = read_addressing(given)
        self._builder.reserve(a.span, links=len(self._links) + 1)
        for end in (a, b):
            if end.node not in self:
                raise SourceError(end.span, f"unknown node {end.node[:80]!r}", suggest(end.node[:80], self._names))
            self._degrees[end.node] += 1
            if self._degrees[end.node] > MAX_PORTS:
                message = f"{end.node!r} has more links than the limit of {MAX_PORTS}"
                raise SourceError(end.span, message, "add a tier of switches")
        self._links.append((a, b, wire))

    def finish(self) -> tuple[Fabric, NodeNames]:
        if not self._builder.hosts:
            raise SourceError(self._source.at(1, 1), "this fabric has no host", "link at least one host to a switch")
        numbered = self._numbered_switches()
        for index, (a, b, wire) in enumerate(self._links):
            a_port, b_port = ((end.port or 0) if end.node in numbered else 0 for end in (a, b))
            ends = self._names[a.node], self._names[b.node]
            self._builder.add_link(*ends, Wire(**wire), a.span, (a_port, b_port), self._attachments.get(index))
        fabric = self._builder.build()
        self._assume_defaults()
        if self.takes_addresses:
            self._assume_addresses(fabric)
        names = self._node_names(fabric)
        return replace(fabric, assumptions=tuple(self._assumptions)), names

    def _rename(self, name: str, span: Span) -> str:
        ours = self._names[name] = safe_name(name, span)
        other, other_span = self._origins.setdefault(ours, (name, span))
        if other != name:
            message = f"{name[:80]!r} and {other[:80]!r} would both be called '{ours}'"
            raise SourceError(span, message, "rename one of them", ((other_span, "the other is here"),))
        return ours

    def _numbered_switches(self) -> set[str]:
        """The switches that keep the file's port numbers, so that their table entries match the cabling."""
        ports: dict[str, list[int | None]] = {}
        for a, b, _ in self._links:
            for end in (a, b):
                if self._names[end.node] in self._builder.switches:
                    ports.setdefault(end.node, []).append(end.port)
        kept = {
            switch
            for switch, numbers in ports.items()
            if len({number for number in numbers if number and number <= MAX_PORTS}) == len(numbers)
        }
        if others := [switch for switch in ports if switch not in kept]:
            which = f"those of {some(others)} are " if kept else ""
            self.assume("ports", f"{which}numbered from 1 in the order of the links")
        return kept

    def _assume_defaults(self) -> None:
        if self._kinds_assumed:
            which = _share(self._kinds_assumed, len(self._builder.switches), "switch")
            self.assume("kind", f"{self._builder.default_kind} for {which} (--target sets it)")
        wire = Wire()
        defaults = {RATE_TOPIC: format_rate(wire.rate), "delay": format_duration(wire.delay), "mtu": str(wire.mtu)}
        for attribute, default in defaults.items():
            if count := sum(attribute not in given for _, _, given in self._links):
                self.assume(attribute, f"{default} for {_share(count, len(self._links), 'link')}")
        hosts = self._builder.hosts
        if several := [node for node, ours in self._names.items() if ours in hosts and self._degrees[node] > 1]:
            self.assume("uplinks", f"only the first link is used of {some(several)}")

    def _assume_addresses(self, fabric: Fabric) -> None:
        if not self._attachments and not any(switch.address or switch.mac for switch in fabric.switches):
            hint = "see 'Addresses' in docs/reference/fabrics.md for where they go, or leave out --addresses"
            raise SourceError(self._source.at(1, 1), "this file has no addresses to take", hint)
        unnamed = [switch.name for switch in fabric.switches if not switch.address]
        for link in fabric.links:
            if not (link.attachment and link.attachment.address):
                unnamed += (end for end in (link.a, link.b) if end in self._builder.hosts)
        if unnamed:
            self.assume("addresses", f"the compiler chooses those of {some(dict.fromkeys(unnamed))}")

    def _node_names(self, fabric: Fabric) -> NodeNames:
        names = NodeNames(renamed={name: ours for name, ours in self._names.items() if name != ours})
        if names.renamed:
            name, ours = next(iter(names.renamed.items()))
            rest = f", and {len(names.renamed) - 1} more are renamed likewise" if len(names.renamed) > 1 else ""
            self.assume("names", f"{mention(name)} is called {ours}{rest}")
        names.add_numbered(self._names.values())
        every_host = dict(enumerate(fabric.hosts))
        if names.arrays.pop("host", every_host) != every_host:
            self.assume("names", f"host[...] counts all hosts from 0, so host[0] is {fabric.hosts[0]}")
        return names


def _share(count: int, total: int, noun: str) -> str:
    return f"every {noun}" if count == total else f"each {noun} that gives none, {count} of {total}"


def safe_name(name: str, span: Span) -> str:
    """Another tool's name, made safe to use as ours."""
    if NAME.fullmatch(name):
        return name
    if len(name) > MAX_WRITTEN_NAME:
        raise SourceError(span, f"this name is longer than the limit of {MAX_WRITTEN_NAME} characters", "shorten it")
    plain = unicodedata.normalize("NFC", _LATIN_ACCENTS.sub("", unicodedata.normalize("NFKD", name)))
    if not _RENAMABLE.fullmatch(plain):
        hint = "start with a letter or a digit, and use letters, digits, '_', '-' and '.'"
        raise SourceError(span, f"{name[:80]!r} cannot be the name of a node", hint)
    spelled = re.sub(r"[^\w.-]", "_", "".join(c if c.isascii() else f"u{ord(c):04x}" for c in plain))
    return (f"_{spelled}" if spelled[0].isdigit() else spelled)[:_MAX_NAME]
