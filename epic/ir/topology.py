"""A fabric as seen from each node: its ports, and the graph of switches."""

from __future__ import annotations

import copy
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise, repeat
from typing import NamedTuple

import networkx as nx

from epic.ir.cpu import IDEAL, Cpu
from epic.ir.fabric import Fabric, Wire


class Port(NamedTuple):
    number: int
    peer: str
    peer_port: int
    wire: Wire


Cables = tuple[int, ...]
"""For each hop of a path, which of the parallel links it takes, counted from 0. Empty for the first of each."""
Hop = tuple[str, str, int]
"""One direction of one cable: from a node, to its neighbour, and which of the links between them."""


def hops_of(path: Sequence[str], cables: Cables = ()) -> Iterator[Hop]:
    return zip(path, path[1:], cables or repeat(0))  # noqa: B905 (the keyword makes this hot call slower)


def shortest_form(cables: Iterable[int]) -> Cables:
    chosen = tuple(cables)
    return chosen if any(chosen) else ()


class Topology:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.switches = {switch.name: switch for switch in fabric.switches}
        self.devices = self.switches | {reducer.name: reducer for reducer in fabric.reducers}
        """All that may aggregate."""
        self.ports: dict[str, list[Port]] = {name: [] for name in (*self.switches, *fabric.endpoints)}
        self._hosts = {nic.name: nic.host for nic in fabric.nics}
        self._cpus = {host: stated.cpu for stated in fabric.cpus for host in stated.hosts}
        self._parallel: MutableMapping[tuple[str, str], list[Port]] = {}
        self._distances: dict[str, dict[str, int]] = {}
        self._toward: dict[tuple[str, str], list[Port]] = {}
        self.suspicion: Mapping[tuple[str, int], float] = {}
        """By node and port, how likely its link is to be dead. New paths take the least suspect of the shortest."""
        for link in fabric.links:
            self._attach(link.a, Port(link.a_port, link.b, link.b_port, link.wire))
            self._attach(link.b, Port(link.b_port, link.a, link.a_port, link.wire))

    def _attach(self, node: str, port: Port) -> None:
        self.ports[node].append(port)
        self._parallel.setdefault((node, port.peer), []).append(port)

    @cached_property
    def graph(self) -> nx.Graph[str]:
        """Switches only, because hosts never forward."""
        graph: nx.Graph[str] = nx.Graph()
        graph.add_nodes_from(self.switches)
        graph.add_edges_from(
            (link.a, link.b) for link in self.fabric.links if link.a in self.switches and link.b in self.switches
        )
        return graph

    @cached_property
    def adjacent(self) -> dict[str, list[str]]:
        """Each switch's neighbours among the switches, once each."""
        return {name: list(peers) for name, peers in self.graph.adjacency()}

    @cached_property
    def nics(self) -> dict[str, list[str]]:
        """Each host's endpoints, in the order of its links."""
        nics = {host: [host] for host in self.fabric.hosts}
        for nic in self.fabric.nics:
            nics[nic.host].append(nic.name)
        return nics

    def host_of(self, node: str) -> str:
        """The host that a NIC is in. Any other node is its own."""
        return self._hosts.get(node, node)

    def cpu(self, endpoint: str) -> Cpu:
        return self._cpus.get(self.host_of(endpoint), self.fabric.default_cpu)

    def stated_cpu(self, endpoint: str) -> Cpu:
        """The one by which the compiler chooses."""
        return self._cpus.get(self.host_of(endpoint), IDEAL)

    def island(self, node: str) -> int:
        """Nodes that can reach each other have the same one."""
        return self._islands[self.home(node)]

    @cached_property
    def _islands(self) -> dict[str, int]:
        return {name: index for index, names in enumerate(nx.connected_components(self.graph)) for name in names}

    def with_share(self, endpoints: Iterable[str], share: float) -> Topology:
        """As it seems to a group that has only so much of these endpoints' rate."""
        if share == 1:
            return self
        _ = self.adjacent, self._mtus, self._trunk_mtus  # So that each copy does not find them anew.
        slowed, hops = copy.copy(self), {}
        for endpoint in endpoints:
            for hop in ((endpoint, self.home(endpoint)), (self.home(endpoint), endpoint)):
                port = self.port(*hop)
                hops[hop] = [port._replace(wire=replace(port.wire, rate=port.wire.rate * share))]
        slowed._parallel = ChainMap(hops, self._parallel)
        return slowed

    def without_default_cpu(self) -> Topology:
        """For choices that compare predicted times."""
        if self.fabric.default_cpu == IDEAL:
            return self
        plain = copy.copy(self)
        plain.fabric = replace(self.fabric, default_cpu=IDEAL)
        return plain

    def with_suspicion(self, suspicion: Mapping[tuple[str, int], float]) -> Topology:
        if not suspicion:
            return self
        doubted = copy.copy(self)
        doubted.suspicion = suspicion
        return doubted

    def uplink(self, endpoint: str) -> Port:
        return self.port(endpoint, self.ports[endpoint][0].peer)

    def home(self, node: str) -> str:
        """The switch through which a node is reached: itself, or a host's first hop."""
        return node if node in self.switches else self.ports[node][0].peer

    def racks(self, hosts: Iterable[str]) -> dict[str, list[str]]:
        """These hosts by their first hop, in order."""
        racks: dict[str, list[str]] = {}
        for host in hosts:
            racks.setdefault(self.home(host), []).append(host)
        return racks

    def parallel(self, node: str, neighbour: str) -> list[Port]:
        """The ports that lead to a neighbour. Both ends list their links in the same order."""
        return self._parallel[node, neighbour]

    def port(self, node: str, neighbour: str, cable: int = 0) -> Port:
        return self._parallel[node, neighbour][cable]

    def cable(self, node: str, port: Port) -> int:
        return [each.number for each in self._parallel[node, port.peer]].index(port.number)

    def wires(self, path: Sequence[str], cables: Cables = ()) -> Iterator[Wire]:
        if not cables:  # By far the most common, and hot in a large compile.
            return (self._parallel[ends][0].wire for ends in pairwise(path))
        return (self._parallel[a, b][cable].wire for a, b, cable in hops_of(path, cables))

    def distances(self, switch: str) -> dict[str, int]:
        """Hops from a switch to each switch that it can reach."""
        if switch not in self._distances:
            self._distances[switch] = nx.single_source_shortest_path_length(self.graph, switch)
        return self._distances[switch]

    def ports_toward(self, switch: str, node: str) -> list[Port]:
        """The ports of a switch that start a shortest path to another node."""
        home = self.home(node)
        if home == switch:
            return [self.port(switch, node)]
        if (switch, home) not in self._toward:
            distance = self.distances(home)
            closer = distance[switch] - 1
            self._toward[switch, home] = [port for port in self.ports[switch] if distance.get(port.peer) == closer]
        return self._toward[switch, home]

    def processor_wire(self, switch: str) -> Wire:
        """The link inside a switch to its engine or packet generator. It is as fast as all its ports together."""
        rates = [port.wire.rate for port in self.ports[switch]]
        return Wire(rate=max(sum(rates), 4 * max(rates, default=1e9)), delay=100e-9, mtu=9216)

    def smallest_mtu(self, hosts: Sequence[str]) -> int:
        """Safe between any two of these hosts: that of their own links and, if they are spread out, of all trunks.

        For one host, it is safe toward any other whose own link allows it."""
        mtus = [self.uplink(host).wire.mtu for host in hosts]
        if len(hosts) == 1 or len(set(map(self.home, hosts))) > 1:
            mtus += self._trunk_mtus
        return min(mtus)

    @cached_property
    def _trunk_mtus(self) -> set[int]:
        return {link.wire.mtu for link in self.fabric.links if link.a in self.switches and link.b in self.switches}

    def path_mtu(self, a: str, b: str) -> int:
        """The smallest MTU on any shortest path between two nodes, since ECMP may take any of them."""
        smallest = min(self._mtus)
        if len(self._mtus) == 1:
            return smallest
        mtus = [self.uplink(node).wire.mtu for node in (a, b) if node not in self.switches]
        frontier, goal = {self.home(a)}, self.home(b)
        while goal not in frontier:
            ports = [port for switch in frontier for port in self.ports_toward(switch, goal)]
            mtus += (port.wire.mtu for port in ports)
            frontier = {port.peer for port in ports}
        return min(mtus, default=smallest)

    @cached_property
    def _mtus(self) -> set[int]:
        return {link.wire.mtu for link in self.fabric.links}
