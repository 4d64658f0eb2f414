"""Our switches. Each question is a frame given to a private copy of the emitted P4, with the bundle's entries."""

from __future__ import annotations

import struct
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from ipaddress import IPv4Address

from epic.emit.bundle import Bundle
from epic.ir import wire
from epic.ir.entries import Exit
from epic.ir.topology import Topology
from epic.lower.links import Links
from epic.softswitch.switch import EmbeddedSwitch, Program, load_program
from epic.support.errors import InputError
from epic.support.phrases import some
from epic.support.stored import to_json
from epic.targets.registry import find_target
from epic.tools.trace.flows import TCP, UDP, FiveTuple, Place, dotted
from epic.tools.trace.network import Answer, Arrival, Questions, StaticRoute

_MACS, _VLAN_TAG, _IPV4 = bytes.fromhex("020000000001 020000000002"), 0x8100, b"\x08\x00"
_BODY = 64
"""Bytes after the IP header. As RoCE they name queue pair 0, which no tree has."""


@lru_cache(maxsize=1 << 16)
def _frame(key: FiveTuple, vlan: int) -> bytes:
    words = [0x4500, 20 + _BODY, 0, 0x4000, 64 << 8 | key.protocol, 0]
    words += (*divmod(key.source, 1 << 16), *divmod(key.destination, 1 << 16))
    words[5] = -sum(words) % 0xFFFF
    rest = {UDP: struct.pack("!H", _BODY), TCP: bytes(8) + b"\x50\x10"}.get(key.protocol, b"")
    body = struct.pack("!HH", key.source_port, key.destination_port) + rest
    tag = struct.pack("!HH", _VLAN_TAG, vlan) if vlan else b""
    return _MACS + tag + _IPV4 + struct.pack("!10H", *words) + body.ljust(_BODY, b"\0")


class P4Network:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.links = bundle, Links(Topology(bundle.plan.fabric))
        self._kinds = {switch.name: switch.kind for switch in bundle.plan.fabric.switches}
        self._programs: dict[str, Program] = {}
        self._running: dict[str, EmbeddedSwitch] = {}
        self._edges: dict[str, dict[int, Exit]] = {}

    def ask(self, questions: Questions) -> dict[str, list[Answer]]:
        return {name: [self._answer(name, each) for each in arrivals] for name, arrivals in questions.items()}

    def _answer(self, name: str, arrival: Arrival) -> Answer:
        vlan = self.bundle.plan.interface(self.links.ports[name, arrival.port].peer).vlan if arrival.port else 0
        sent = self._switch(name).process(arrival.port or wire.PROCESSOR_PORT, _frame(arrival.key, vlan))
        if len(sent) > 1:
            raise InputError(f"{name} sends {len(sent)} copies of {arrival.key}, so that flow has no single path")
        return sent[0][0] if sent else "the switch drops it"

    def _switch(self, name: str) -> EmbeddedSwitch:
        if name not in self._running:
            text = self.bundle.program(name)
            if text not in self._programs:
                self._programs[text] = load_program(f"switch/{name}.p4", text, self.bundle.includes(name))
            switch, entries = EmbeddedSwitch(self._programs[text]), self.bundle.entries(name)
            try:
                switch.install(entries)
            except InputError as error:
                raise InputError(f"switch/{name}.entries.json: {error}") from None
            self._running[name] = switch
        return self._running[name]

    @cached_property
    def _places(self) -> dict[int, Place]:
        topology = self.links.topology
        places = (Place(node, 0 if node in self._kinds else topology.uplink(node).number) for node in topology.ports)
        return self._gateways() | {self.address(place.node): place for place in places}

    def _gateways(self) -> dict[int, Place]:
        """One that several switches share has no one place."""
        switches: dict[int, set[str]] = {}
        for endpoint, interface in self.bundle.plan.interfaces.items():
            if interface.gateway:
                switches.setdefault(int(IPv4Address(interface.gateway)), set()).add(self.links.topology.home(endpoint))
        return {address: Place(min(names)) for address, names in switches.items() if len(names) == 1}

    def locate(self, addresses: Collection[int]) -> dict[int, Place]:
        return {address: self._places[address] for address in addresses if address in self._places}

    def address(self, node: str) -> int:
        return self.bundle.plan.address(node)

    def origin(self, key: FiveTuple, place: Place) -> Place:
        if place.port or (key.protocol, key.destination_port) != (UDP, wire.ROCE_PORT):
            return place
        ports = {(peer, source_port): port for peer, source_port, port in self.edges(place.node).values()}
        return Place(place.node, ports.get((key.destination, key.source_port), 0))

    def edges(self, switch: str) -> dict[int, Exit]:
        if switch not in self._edges:
            self._edges[switch] = find_target(self._kinds[switch]).edge_exits(self.bundle.entries(switch))
        return self._edges[switch]

    def can_route(self, route: StaticRoute) -> bool:
        return True

    def commands(self, routes: Sequence[StaticRoute]) -> list[str]:
        return [""] * len(routes)

    def with_routes(self, routes: Sequence[StaticRoute]) -> P4Network:
        files = dict(self.bundle.files)
        for switch in dict.fromkeys(route.switch for route in routes):
            ports = {f"{dotted(route.destination)}/32": route.port for route in routes if route.switch == switch}
            entries = find_target(self._kinds[switch]).with_routes(switch, self.bundle.entries(switch), ports)
            files[f"switch/{switch}.entries.json"] = to_json(entries)
        return P4Network(replace(self.bundle, files=files))

    def caveats(self, crossed: Collection[str]) -> list[str]:
        plain = [name for name in crossed if not find_target(self._kinds[name]).runs_our_program]
        return [f"{some(plain)}: a plain switch takes these paths only if it runs the emitted P4"] if plain else []
