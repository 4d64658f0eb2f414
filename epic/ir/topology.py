"""A fabric as seen from each node: its ports, and the graph of switches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import networkx as nx

from epic.ir.fabric import Fabric, Wire


class Port(NamedTuple):
    number: int
    peer: str
    peer_port: int
    wire: Wire


class Topology:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.switches = {switch.name: switch for switch in fabric.switches}
        self.ports: dict[str, list[Port]] = {name: [] for name in (*self.switches, *fabric.hosts)}
        self._first_port: dict[tuple[str, str], Port] = {}
        self._distances: dict[str, dict[str, int]] = {}
        self._toward: dict[tuple[str, str], list[Port]] = {}
        for link in fabric.links:
            self._attach(link.a, Port(link.a_port, link.b, link.b_port, link.wire))
            self._attach(link.b, Port(link.b_port, link.a, link.a_port, link.wire))

    def _attach(self, node: str, port: Port) -> None:
        self.ports[node].append(port)
        self._first_port.setdefault((node, port.peer), port)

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

    def uplink(self, host: str) -> Port:
        """A host with several links uses its first."""
        return self.ports[host][0]

    def home(self, node: str) -> str:
        """The switch through which a node is reached: itself, or a host's first hop."""
        return node if node in self.switches else self.uplink(node).peer

    def racks(self, hosts: Iterable[str]) -> dict[str, list[str]]:
        """These hosts by their first hop, in order."""
        racks: dict[str, list[str]] = {}
        for host in hosts:
            racks.setdefault(self.home(host), []).append(host)
        return racks

    def port(self, node: str, neighbour: str) -> Port:
        return self._first_port[node, neighbour]

    def wires(self, path: Sequence[str]) -> Iterator[Wire]:
        return (self.port(a, b).wire for a, b in pairwise(path))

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
        """Safe between any two of these hosts: that of their own links and, if they are spread out, of all trunks."""
        mtus = [self.uplink(host).wire.mtu for host in hosts]
        if len(set(map(self.home, hosts))) > 1:
            mtus += (link.wire.mtu for link in self.fabric.links if link.a in self.switches and link.b in self.switches)
        return min(mtus)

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
