"""Linux routers, asked with `ip route get`. The fabric says how they are wired, and they say the rest."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import copy
from ipaddress import IPv4Address
from typing import Any

from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.lower.links import Links
from epic.support.errors import InputError, ToolError
from epic.support.phrases import mention, some
from epic.tools.trace.flows import PROTOCOLS, FiveTuple, Place, dotted
from epic.tools.trace.network import Answer, Arrival, Questions, StaticRoute
from epic.tools.trace.router import Router, addresses_of, list_interfaces
from epic.tools.trace.shell import Prefix, Shell, on_each

_REFUSALS = {
    "Network is unreachable": "there is no route",
    "No route to host": "its route is unreachable, or the router does not forward",
    "Invalid argument": "its route is a blackhole, or its source is refused",
    "Invalid cross-device link": "the reverse-path filter refuses it",
    "Permission denied": "its route is prohibited",
}


class LinuxNetwork:
    def __init__(self, plan: Plan, prefix: Prefix, interfaces: str | None = None, seconds: float = 30.0) -> None:
        """`interfaces` is the name of a port's interface, with `{}` for its number."""
        self._plan, self._shell, self._topology = plan, Shell(prefix, seconds), Topology(plan.fabric)
        self.links = Links(self._topology)
        self._routers = on_each(
            self._topology.switches,
            lambda name: Router(self._shell, name, [port.number for port in self._topology.ports[name]], interfaces),
        )
        self._places: dict[int, Place | None] = {
            address: Place(name) for name, router in self._routers.items() for address in router.addresses
        }
        self._hosts: dict[str, list[int]] = {}
        self._next_hops: dict[tuple[str, int], dict[int, str]] = {}
        self._static: dict[tuple[str, int], int] = {}

    def ask(self, questions: Questions) -> dict[str, list[Answer]]:
        def ask_one(name: str) -> list[Answer]:
            found = self._shell.ip(name, [self._question(name, each) for each in questions[name]])
            return [self._answer(name, each.key, route) for each, route in zip(questions[name], found, strict=True)]

        return on_each(questions, ask_one)

    def _question(self, name: str, arrival: Arrival) -> str:
        key, router = arrival.key, self._routers[name]
        if key.protocol not in PROTOCOLS.values() and not router.ignores_source_ports:
            raise InputError(f"Linux can be asked only about TCP, UDP and ICMP, so leave out the flow {key}")
        words = f"route get {dotted(key.destination)} from {dotted(key.source)}"
        if arrival.port:
            words += f" iif {router.masters[arrival.port] or router.devices[arrival.port]}"
        if key.protocol in PROTOCOLS.values():
            words += f" ipproto {key.protocol}"
        if key.has_ports:
            words += f" sport {key.source_port} dport {key.destination_port}"
        return words

    def _answer(self, name: str, key: FiveTuple, found: list[dict[str, Any]] | str) -> Answer:
        if (name, key.destination) in self._static:
            return self._static[name, key.destination]
        if isinstance(found, str):
            return _REFUSALS.get(found, mention(found))
        route, router = _first(found), self._routers[name]
        device, place = route.get("dev", ""), self._places.get(key.destination)
        ports = router.members(device)
        if len(ports) > 1:
            if "gateway" in route or "via" in route:
                raise InputError(f"{name} routes {key} over {mention(device)}, and does not tell by which of its ports")
            ports = [port for port in ports if place and self.links.ports[name, port][1:3] == place]
        if not ports:
            return f"it goes to {mention(device)}, and from there to no node of the fabric"
        self._check_wiring(name, ports[0], route.get("gateway"))
        return f"the link on {router.devices[ports[0]]} is down" if ports[0] in router.dead else ports[0]

    def _check_wiring(self, name: str, port: int, gateway: str | None) -> None:
        peer, address = self.links.ports[name, port].peer, int(IPv4Address(gateway or 0))
        owner = self._places.get(address)
        if owner and peer in self._routers and address not in self._routers[peer].addresses:
            device = self._routers[name].devices[port]
            raise InputError(f"the fabric has {peer} on {device} of {name}, but the gateway there is {owner.node}")

    def locate(self, addresses: Collection[int]) -> dict[int, Place]:
        """From the routers' routes to their hosts. Only if those leave a doubt are the hosts asked."""
        self._ask_racks([address for address in addresses if address not in self._places])
        if not all(map(self._places.get, addresses)):
            on_each(self._plan.fabric.hosts, self._ask_host)
        return {address: place for address in addresses if (place := self._places.get(address))}

    def _ask_racks(self, addresses: list[int]) -> None:
        racks = {port.peer: None for host in self._plan.fabric.hosts for port in self._topology.ports[host]}
        self._places |= dict.fromkeys(addresses)
        for name, exits in on_each(racks, lambda name: self._exits(name, addresses)).items():
            for address, ports in zip(addresses, exits, strict=True):
                port = self.links.ports[name, ports[0]] if len(ports) == 1 else None
                if port and port.peer not in self._routers and not self._places[address]:
                    self._places[address] = Place(port.peer, port.peer_port)

    def _exits(self, name: str, addresses: list[int]) -> list[list[int]]:
        """For each address, the ports behind the device to which a router sends its own packets."""
        routes = self._shell.ip(name, [f"route get {dotted(address)}" for address in addresses])
        return [self._routers[name].members(_first(found).get("dev", "")) for found in routes]

    def _ask_host(self, host: str) -> list[int]:
        if host not in self._hosts:
            self._hosts[host] = []
            with suppress(ToolError):  # Whoever may ask the routers may still have no way into the hosts.
                self._hosts[host] = [at for each in list_interfaces(self._shell, host) for at in addresses_of(each)]
            for address in self._hosts[host]:
                self._places[address] = self._places.get(address) or Place(host, self._topology.uplink(host).number)
        return self._hosts[host]

    def address(self, node: str) -> int:
        """The plan's, if it is there; else the first of the node's own that its router sends to it."""
        planned = self._plan.address(node)
        if planned not in self._places:
            self._ask_racks(
                [each for each in map(self._plan.address, self._topology.ports) if each not in self._places]
            )
        if (self._places[planned] or Place("")).node == node:
            return planned
        if node in self._routers:
            own = sorted(self._routers[node].addresses)
        elif len(own := self._ask_host(node)) > 1:
            home, port = self._topology.uplink(node)[1:3]
            own = [address for address, ports in zip(own, self._exits(home, own), strict=True) if port in ports]
            self._hosts[node] = own
        if not own:
            raise InputError(f"cannot learn the address of {node}: give --flows with addresses, not names")
        return own[0]

    def origin(self, key: FiveTuple, place: Place) -> Place:
        return place

    def _hops(self, name: str, destination: int) -> dict[int, str]:
        """The words that name each live next hop of the route that is there now, by port."""
        if (name, destination) not in self._next_hops:
            known = sorted({destination, *(address for address, place in self._places.items() if place and place.port)})
            router = self._routers[name]
            matches = self._shell.ip(name, [f"route get fibmatch {dotted(address)}" for address in known])
            for address, found in zip(known, matches, strict=True):
                hops = _first(found).get("nexthops", [_first(found)])
                live = (hop for hop in hops if hop.get("dev") in router.ports and "dead" not in hop.get("flags", ()))
                self._next_hops[name, address] = {router.ports[hop["dev"]]: _hop_words(hop) for hop in live}
        return self._next_hops[name, destination]

    def can_route(self, route: StaticRoute) -> bool:
        return route.port in self._hops(*route[:2]) and route.port not in self._routers[route.switch].dead

    def commands(self, routes: Sequence[StaticRoute]) -> list[str]:
        return [f"ip route replace {dotted(to)}/32 {self._hops(name, to)[port]}" for name, to, port in routes]

    def with_routes(self, routes: Sequence[StaticRoute]) -> LinuxNetwork:
        routed = copy(self)
        routed._static = {(name, destination): port for name, destination, port in routes}
        return routed

    def caveats(self, crossed: Collection[str]) -> list[str]:
        blind = [name for name in crossed if self._routers[name].ignores_source_ports]
        trusting = [name for name in crossed if self._routers[name].policy == 1]
        remedy = "set net.ipv4.fib_multipath_hash_policy=3 and net.ipv4.fib_multipath_hash_fields=0x37"
        faults = (
            (blind, "the hash leaves out source ports, so only routes can pin"),
            (trusting, "under hash policy 1, a packet that brings a hash from a NIC or a socket takes its own path"),
        )
        return [f"{some(names)}: {fault}; to change that, {remedy}" for names, fault in faults if names]


def _first(found: list[dict[str, Any]] | str) -> dict[str, Any]:
    return found[0] if found and isinstance(found, list) else {}


def _hop_words(hop: dict[str, Any]) -> str:
    via = ["via", hop["gateway"]] if "gateway" in hop else []
    via += ["via", hop["via"]["family"], hop["via"]["host"]] if "via" in hop else []
    flags = ["onlink"] if "onlink" in hop.get("flags", ()) else []
    return shlex.join([*via, "dev", hop["dev"], *flags])
