"""The fabric with a node for each NIC and a number for each link, and what rings and trees ask of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from epic.ir import wire
from epic.ir.fabric import MAX_PORTS, Fabric, Link
from epic.ir.plan import Tree
from epic.ir.topology import Topology
from epic.lower import timing
from epic.lower.timing import Path
from epic.tools.simulate.fairness import Transfer


class Wires:
    """What a byte costs on a fabric's links."""

    def __init__(self, fabric: Fabric, is_bare: bool) -> None:
        """If `is_bare`, packets have no headers and links no delay."""
        self.is_bare, topology = is_bare, Topology(fabric)
        self.payload = wire.payload_for_mtu(topology.smallest_mtu(fabric.hosts))
        # Each host of a ring sends data one way and acknowledgements the other, on the same link.
        self.ring_overhead = 1.0 if is_bare else (wire.packet_bytes(self.payload) + wire.ACK_BYTES) / self.payload
        ((rate, _),) = Counter(topology.uplink(host).wire.rate for host in fabric.hosts).most_common(1)
        self.goodput = rate / 8 / self.ring_overhead
        """Of a ring on the usual host link, in bytes a second."""


class Network:
    def __init__(self, fabric: Fabric, nics: int, wires: Wires) -> None:
        self._wires, self.topology = wires, Topology(_with_links(fabric, nics).with_nics() if nics > 1 else fabric)
        self.capacities: list[float] = []
        """Of each link in one direction, in bytes a second; and 1 for each switch's memory."""
        self._numbers: dict[tuple[str, str] | str, int] = {}

    def nic(self, host: str, index: int) -> str:
        return self.topology.nics[host][index]

    def memory_number(self, switch: str) -> int:
        if switch not in self._numbers:
            self._numbers[switch] = len(self.capacities)
            self.capacities.append(1.0)
        return self._numbers[switch]

    def ring(self, paths: Sequence[Path], hop_bytes: float) -> Transfer:
        ring = self._transfer(paths, hop_bytes * self._wires.ring_overhead)
        if not self._wires.is_bare:
            delays = [timing.path_latency(path, self.topology).of(self._wires.payload) for path in paths]
            # A ring is paced by its links or by going round twice, whichever is slower.
            ring.size = max(ring.size + max(delays) * ring.limit, 2 * (sum(delays) - min(delays)) * ring.limit)
        return ring

    def tree(self, tree: Tree, payload: float) -> Transfer:
        transfer = self._transfer(timing.both_ways(tree), payload)
        if not self._wires.is_bare:
            pace, packet = timing.TreeTiming(tree, self.topology), wire.packet_bytes(tree.payload)
            transfer.limit = min(transfer.limit, 1 / pace.per_byte, tree.window * packet / pace.round_trip)
            transfer.size = payload * packet / tree.payload + pace.round_trip * transfer.limit
        return transfer

    def _transfer(self, paths: Iterable[Path], size: float) -> Transfer:
        links: dict[int, float] = {}
        for path in paths:
            for link in map(self._link_number, pairwise(path)):
                links[link] = links.get(link, 0) + 1
        return Transfer(size, links, min(self.capacities[link] / weight for link, weight in links.items()))

    def _link_number(self, hop: tuple[str, str]) -> int:
        """Parallel links between two switches count as one, with the sum of their rates."""
        if hop not in self._numbers:
            self._numbers[hop] = len(self.capacities)
            ports = [port for port in self.topology.ports[hop[0]] if port.peer == hop[1]]
            is_trunk = all(node in self.topology.switches for node in hop)
            self.capacities.append(sum(port.wire.rate for port in (ports if is_trunk else ports[:1])) / 8)
        return self._numbers[hop]


def nics_in(fabric: Fabric) -> int:
    """How many every host has that are as good as its first, and on the same network. The model has no others."""
    topology = Topology(fabric)

    def count(host: str) -> int:
        first = topology.uplink(host)
        alike = takewhile(
            lambda port: (port.wire, topology.island(port.peer)) == (first.wire, topology.island(host)),
            topology.ports[host],
        )
        return len(list(alike))

    return min(map(count, fabric.hosts), default=1)


def _with_links(fabric: Fabric, nics: int) -> Fabric:
    """Gives each host that many. Beyond its own, they are copies of its first."""
    topology, own, hosts = Topology(fabric), min(nics, nics_in(fabric)), set(fabric.hosts)
    links = [link for link in fabric.links if hosts.isdisjoint((link.a, link.b))]
    for host in fabric.hosts:
        first = topology.uplink(host)
        copies = (first._replace(peer_port=first.peer_port + index * MAX_PORTS) for index in range(own, nics))
        ports = enumerate((*topology.ports[host][:own], *copies), start=1)
        links += (Link(host, number, port.peer, port.peer_port, port.wire) for number, port in ports)
    return replace(fabric, links=tuple(links))
