"""The flows of a plan's collectives: the connections that carry their data, with the bytes of one call of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from epic.ir import wire
from epic.ir.capabilities import element_bits, native_lane_bits
from epic.ir.plan import CollectivePlan, GroupPlan, Plan, Ring, Tree
from epic.ir.program import Collective
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, Kind
from epic.lower.rings import alltoall_route
from epic.support.errors import InputError
from epic.support.phrases import some
from epic.tools.trace.flows import UDP, FiveTuple, Flow, Place, Workload
from epic.tools.trace.network import Network
from epic.tools.trace.p4 import P4Network


class _Stream(NamedTuple):
    source: str
    destination: str
    source_port: int
    data: float
    payload: int
    qpn: int = 0
    """The sender's, on a tree's edge."""
    share: float = 1.0
    """Of the data. For the rest, only headers are sent."""
    is_ring_link: bool = False

    @property
    def size(self) -> int:
        """Of its IP packets, as a capture counts."""
        return round(self.data * self.share + max(1, -(-self.data // self.payload)) * wire.STEP_OVERHEAD)


def planned_flows(plan: Plan, network: Network, names: Collection[str] = ()) -> Workload:
    """Of the named collectives, or of all. A connection that several of them use is one flow."""
    chosen = plan.collectives_named(list(dict.fromkeys(names)))
    if not chosen:
        raise InputError("there are no flows to trace: declare a collective, or give --flows")
    sizes = Counter[tuple[str, FiveTuple, int]]()
    for collective in chosen:
        group = plan.group(collective.spec.group)
        for stream in _in_flowcells(_streams(group, collective), group.traffic.paths, network.links.topology):
            ends = network.address(stream.source), network.address(stream.destination)
            source_port, port = _ports(stream, network)
            sizes[group.name, FiveTuple(*ends, UDP, source_port, wire.ROCE_PORT), port] += stream.size
    places, flows = network.locate({address for _, key, _ in sizes for address in key[:2]}), []
    for (name, key, port), size in sizes.items():
        source = places[key.source]
        flows.append(Flow(key, Place(source.node, port or source.port), places[key.destination].node, size, name))
    spread = [name for name in dict.fromkeys(flow.name for flow in flows) if plan.group(name).traffic.paths > 1]
    note = f"{some(spread)}: each queue pair for flowcells counts as an equal flow, though flowcells avoid slow paths"
    return Workload(flows, [note] if spread else [])


def _in_flowcells(streams: Iterator[_Stream], paths: int, topology: Topology) -> Iterator[_Stream]:
    """With flowcells, a link between neighbours in different racks is several queue pairs."""
    for stream in streams:
        leaves_rack = topology.home(stream.source) != topology.home(stream.destination)
        count = paths if stream.is_ring_link and leaves_rack else 1
        for path in range(count):
            port = wire.SOURCE_PORTS[0] | (stream.source_port + path * wire.SOURCE_PORT_STRIDE) & 0xFFFF
            yield stream._replace(source_port=port if path else stream.source_port, data=stream.data / count)


def _ports(stream: _Stream, network: Network) -> tuple[int, int]:
    """The UDP source port, and the egress port if the sender names it. A P4 aggregator has both in its entries."""
    if stream.source not in network.links.topology.switches or not isinstance(network, P4Network):
        return stream.source_port, 0
    return network.edges(stream.source).get(stream.qpn & ~wire.SWITCH_QPN_BIT, (0, stream.source_port, 0))[1:]


def _streams(group: GroupPlan, collective: CollectivePlan) -> Iterator[_Stream]:
    spec, ranks = collective.spec, len(group.hosts)
    length = spec.nominal_length(ranks)
    choice = collective.exchange.choice if collective.exchange else collective.choice(length)
    elements = length * ranks if spec.kind.gathers else length
    trees = group.trees if choice.algorithm.uses_switches else ()
    for tree in trees:
        size = elements * element_bits(spec, length, choice) / 8
        if choice.algorithm.is_hybrid:
            yield from _tree(tree, Kind.REDUCE, size, tree.hosts[0])
            yield from _tree(tree, Kind.BROADCAST, elements * spec.dtype.size, tree.hosts[0])
        elif not collective.exchange or spec.kind.scatters:  # An exchange has a payload each way, for both.
            yield from _tree(tree, Kind.ALLREDUCE if collective.exchange else spec.kind, size, group.hosts[spec.root])
    ring = group.leaders if choice.algorithm.is_hybrid else group.everyone
    bits = spec.dtype.bits if choice.as_ring else native_lane_bits(spec)
    if spec.kind.transposes:
        yield from _alltoall(ring, elements // ranks * spec.dtype.size)
    elif choice.algorithm in (Algorithm.RING, Algorithm.HYBRID_RING) and elements:
        yield from _ring(ring, spec, elements, bits, group.hosts[spec.root])
    elif choice.algorithm is not Algorithm.TREE:
        yield from _doubling(ring, elements * bits / 8)


def _tree(tree: Tree, kind: Kind, size: float, root: str) -> Iterator[_Stream]:
    """A result goes down only to those who want it."""
    positions, ranks = tree.positions(), len(tree.hosts)
    for edge in tree.edges:
        below, share = positions[edge.child], 1.0
        if kind.scatters:
            share = len(below) / ranks
        elif kind.ends_at_root:
            share = 1.0 if positions[root].start in below else 0.0
        yield _Stream(edge.child, edge.parent, edge.child_source_port, size, tree.payload, edge.child_qpn)
        yield _Stream(edge.parent, edge.child, edge.parent_source_port, size, tree.payload, edge.parent_qpn, share)


def _ring(ring: Ring, spec: Collective, elements: int, partial_bits: int, root: str) -> Iterator[_Stream]:
    positions = len(ring.paths)
    bits = partial_bits + (spec.dtype.bits if spec.kind is Kind.ALLREDUCE else 0)
    size = elements * bits / 8 * (1 if spec.kind.root_word else (positions - 1) / positions)
    for path, port in zip(ring.paths, ring.source_ports, strict=True):
        is_idle = {Kind.REDUCE: path[0], Kind.BROADCAST: path[-1]}.get(spec.kind) == root
        if positions > 1 and not is_idle:
            yield _Stream(path[0], path[-1], port, size, ring.payload, is_ring_link=True)


def _alltoall(ring: Ring, part: int) -> Iterator[_Stream]:
    hosts = ring.hosts
    uses = Counter(hop for distance in range(1, len(hosts)) for hop in alltoall_route(distance, len(hosts)))
    for position, port in enumerate(ring.source_ports):
        for hop, count in uses.items():
            link, peer = 2 * (abs(hop).bit_length() - 1) + (hop < 0), hosts[(position + hop) % len(hosts)]
            yield _Stream(hosts[position], peer, port ^ link, count * part, ring.payload, is_ring_link=abs(hop) == 1)


def _doubling(ring: Ring, size: float) -> Iterator[_Stream]:
    """Positions beyond the largest power of two exchange with a partner within it."""
    hosts = ring.hosts
    core = 1 << len(hosts).bit_length() - 1
    for position, host in enumerate(hosts):
        for level in range(core.bit_length()):
            peer = position ^ 1 << level
            if peer < len(hosts) and (position < core or 1 << level == core):
                port = ring.source_ports[position] ^ 2 * level + (peer < position)
                yield _Stream(host, hosts[peer], port, size, ring.payload, is_ring_link=not level)
