"""The table entries of every switch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from epic.emit.p4 import can_aggregate
from epic.ir import ecmp, tofino, wire
from epic.ir.entries import MulticastGroup, Replica, SwitchEntries, TableEntry, Value, format_mac
from epic.ir.plan import Aggregator, GroupPlan, Plan, Tree
from epic.ir.topology import Topology
from epic.ir.types import Mode

if TYPE_CHECKING:
    from epic.emit.tofino_entries import TofinoWriter

_ACKS_PER_WINDOW = 4
_PAYLOADS = [
    TableEntry("icrc.payloads", {"size": code}, "join", {"power_of_x": wire.crc_power_of_x(8 * size)})
    for code, size in enumerate(wire.PAYLOAD_SIZES)
    if size
]


def switch_entries(plan: Plan) -> dict[str, SwitchEntries]:
    topology = Topology(plan.fabric)
    macs = {node: format_mac(wire.mac_of(plan.address(node))) for node in topology.ports}
    entries = {name: SwitchEntries() for name in topology.switches}
    for switch in plan.fabric.switches:
        if switch.kind in tofino.CHIPS:
            _tofino_writer(plan, topology, switch.name, entries[switch.name]).write_routing(macs)
        else:
            entries[switch.name].tables.extend(_routing(plan, topology, switch.name, macs))
        if can_aggregate(switch):
            entries[switch.name].tables.extend(_PAYLOADS)
    tree_ids: Counter[str] = Counter()
    for group in plan.groups:
        for tree in group.trees:
            writer = _TreeWriter(plan, topology, group, tree)
            for node in (node for node in tree.aggregators if node.mode is not Mode.TERMINATED):
                tree_ids[node.switch] += 1
                writer.write(node, tree_ids[node.switch], entries[node.switch])
    return entries


def _tofino_writer(plan: Plan, topology: Topology, switch: str, entries: SwitchEntries) -> TofinoWriter:
    from epic.emit.tofino_entries import TofinoWriter  # Other targets do not pay for it.

    return TofinoWriter(plan, topology, switch, entries)


def _ack_interval(tree: Tree) -> int:
    return max(1, tree.window // _ACKS_PER_WINDOW)


def _routing(plan: Plan, topology: Topology, switch: str, macs: dict[str, str]) -> Iterator[TableEntry]:
    next_hops = [0]  # Index 0 means that no route matched.
    first_hop: dict[tuple[int, ...], int] = {}
    salt = ecmp.salt(switch)
    for route in plan.routes[switch]:
        if route.ports not in first_hop:
            first_hop[route.ports] = len(next_hops)
            next_hops += route.ports
        spread: dict[str, Value] = {"first_hop": first_hop[route.ports], "hops": len(route.ports), "salt": salt}
        yield TableEntry("routing.routes", {"destination": route.prefix}, "spread", spread)
    for index, number in enumerate(next_hops[1:], start=1):
        yield TableEntry("routing.next_hops", {"next_hop": index}, "forward", {"port": number})
    for port in topology.ports[switch]:
        ends: dict[str, Value] = {"source": macs[switch], "destination": macs[port.peer]}
        yield TableEntry("neighbours.macs", {"port": port.number}, "set_macs", ends)


class _End(NamedTuple):
    """A switch's end of an edge."""

    qpn: int
    peer: str
    peer_qpn: int
    source_port: int
    neighbour: str
    child_index: int | None
    """None if the peer is the parent."""

    @property
    def edge(self) -> int:
        return self.qpn & ~wire.SWITCH_QPN_BIT

    @property
    def number(self) -> int:
        """Only augmented mode needs it to be unique, and that has fewer children than numbers."""
        return wire.PARENT_NUMBER if self.child_index is None else self.child_index % wire.PARENT_NUMBER


class _TreeWriter:
    def __init__(self, plan: Plan, topology: Topology, group: GroupPlan, tree: Tree) -> None:
        self._plan, self._topology, self._group, self._tree = plan, topology, group, tree
        self._children, self._positions = tree.children(), tree.positions()
        self._upward = {edge.child: edge for edge in tree.edges}

    def write(self, node: Aggregator, tree_id: int, entries: SwitchEntries) -> None:
        if self._topology.switches[node.switch].kind in tofino.CHIPS:
            writer = _tofino_writer(self._plan, self._topology, node.switch, entries)
            writer.write_tree(self._tree, node, tree_id, _ack_interval(self._tree))
            return
        down = [
            _End(edge.parent_qpn, edge.child, edge.child_qpn, edge.parent_source_port, edge.path[-2], index)
            for index, edge in enumerate(self._children[node.switch])
        ]
        edge, up = self._upward.get(node.switch), []
        if edge:
            up = [_End(edge.child_qpn, edge.parent, edge.parent_qpn, edge.child_source_port, edge.path[1], None)]
        for end in (*down, *up):
            entries.tables.extend(self._endpoints(node, tree_id, end))
            entries.tables.append(self._address(end))
        entries.tables.append(TableEntry("lookup.trees", {"tree": tree_id}, "set_tree", self._settings(node, up)))

        def replicas(ends: list[_End], flag: int = 0) -> list[Replica]:
            return [Replica(self._port(node, end), end.edge | flag) for end in ends]

        if node.mode is Mode.TRANSLATED:
            entries.multicast.append(MulticastGroup(tree_id, replicas(down)))
            return
        entries.multicast.append(MulticastGroup(tree_id, replicas(up or down, wire.ACK_REPLICA) + replicas(down)))
        if up:
            upward = replicas(down, wire.ACK_REPLICA) + replicas(up)
            entries.multicast.append(MulticastGroup(tree_id + wire.MAX_TREES, upward))

    def _port(self, node: Aggregator, end: _End) -> int:
        return self._topology.port(node.switch, end.neighbour).number

    def _endpoints(self, node: Aggregator, tree_id: int, end: _End) -> Iterator[TableEntry]:
        """One entry for each port by which ECMP may deliver the peer's packets."""
        addresses = self._plan.addresses
        values: dict[str, Value] = {
            "tree": tree_id,
            "edge": end.edge,
            "port": self._port(node, end),
            "number": end.number,
        }

        def entry(port: int, source: str, action: str, parameters: dict[str, Value]) -> TableEntry:
            match: dict[str, Value] = {"port": port, "source": addresses[source]}
            match |= {"destination": addresses[node.switch], "qp": end.qpn}
            return TableEntry("lookup.endpoints", match, action, parameters)

        for port in self._topology.ports_toward(node.switch, end.peer):
            if end.child_index is None:
                yield entry(port.number, end.peer, "from_parent", values)
            else:
                first_arrival = node.first_arrival + end.child_index * self._tree.slots
                yield entry(port.number, end.peer, "from_child", values | {"first_arrival": first_arrival})
        if node.mode is Mode.AUGMENTED:
            yield entry(wire.PROCESSOR_PORT, node.switch, "from_generator", values)

    def _address(self, end: _End) -> TableEntry:
        receivers = self._positions[self._tree.root if end.child_index is None else end.peer]
        values: dict[str, Value] = {
            "peer": self._plan.addresses[end.peer],
            "peer_qp": end.peer_qpn,
            "source_port": end.source_port,
            "number": end.number,
            "first_position": receivers[0],
            "last_position": receivers[-1],
        }
        return TableEntry("translation.edges", {"edge": end.edge}, "address", values)

    def _settings(self, node: Aggregator, up: list[_End]) -> dict[str, Value]:
        tree, is_augmented = self._tree, node.mode is Mode.AUGMENTED
        return {
            "epoch": tree.epoch,
            "children": len(self._children[node.switch]),
            "parent_edge": up[0].edge if up else 0,
            "parent_port": self._port(node, up[0]) if up else 0,
            "slots": tree.slots,
            "first_slot": node.first_slot,
            "first_cell": node.first_cell,
            "cells_per_slot": wire.words(tree.payload),
            "largest_size": wire.PAYLOAD_SIZES.index(tree.payload),
            # An augmented switch would take a pause in the stream for a loss, unless every packet asks for an ACK.
            "ack_interval": 1 if is_augmented else _ack_interval(tree),
            "is_augmented": int(is_augmented),
            "first_psn": self._group.first_psn,
            "dscp": self._group.traffic.dscp,
            "ecn": self._group.traffic.ecn,
        }


def tree_entries(
    plan: Plan, topology: Topology, group: GroupPlan, tree_ids: dict[str, int]
) -> dict[str, SwitchEntries]:
    """What one group adds to each of its switches, under the tree id that it has there."""
    entries = {}
    for tree in group.trees:
        writer = _TreeWriter(plan, topology, group, tree)
        for node in tree.aggregators:
            entries[node.switch] = SwitchEntries()
            if node.mode is not Mode.TERMINATED:
                writer.write(node, tree_ids[node.switch], entries[node.switch])
    return entries
