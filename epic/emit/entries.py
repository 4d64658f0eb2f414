"""The table entries of every switch."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterator

from epic.emit.p4 import can_aggregate
from epic.ir import wire
from epic.ir.entries import MulticastGroup, Replica, SwitchEntries, TableEntry, Value, format_mac
from epic.ir.plan import Aggregator, Edge, Plan, Tree
from epic.ir.topology import Topology

_ACKS_PER_WINDOW = 4
_PAYLOADS = [
    TableEntry("icrc.payloads", {"size": code}, "join", {"power_of_x": wire.crc_power_of_x(8 * size)})
    for code, size in enumerate(wire.PAYLOAD_SIZES)
    if size
]


def switch_entries(plan: Plan) -> dict[str, SwitchEntries]:
    topology = Topology(plan.fabric)
    macs = {node: format_mac(wire.mac_of(plan.address(node))) for node in topology.ports}
    entries = {name: SwitchEntries(tables=list(_routing(plan, topology, name, macs))) for name in topology.switches}
    for switch in plan.fabric.switches:
        if can_aggregate(switch):
            entries[switch.name].tables.extend(_PAYLOADS)
    tree_ids: Counter[str] = Counter()
    for group in plan.groups:
        for tree in group.trees:
            writer = _TreeWriter(plan, topology, tree)
            for node in tree.aggregators:
                tree_ids[node.switch] += 1
                writer.write(node, tree_ids[node.switch], entries[node.switch])
    return entries


def ecmp_salt(switch: str) -> int:
    return zlib.crc32(switch.encode()) | 1


def _routing(plan: Plan, topology: Topology, switch: str, macs: dict[str, str]) -> Iterator[TableEntry]:
    next_hops = [0]  # Index 0 means that no route matched.
    first_hop: dict[tuple[int, ...], int] = {}
    salt = ecmp_salt(switch)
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


def _edge_id(qpn: int) -> int:
    return qpn & ~wire.SWITCH_QPN_BIT


class _TreeWriter:
    def __init__(self, plan: Plan, topology: Topology, tree: Tree) -> None:
        self._plan, self._topology, self._tree = plan, topology, tree
        self._children, self._positions = tree.children(), tree.positions()
        self._upward = {edge.child: edge for edge in tree.edges}

    def write(self, node: Aggregator, tree_id: int, entries: SwitchEntries) -> None:
        replicas = []
        for index, edge in enumerate(self._children[node.switch]):
            replica = Replica(self._topology.port(node.switch, edge.path[-2]).number, _edge_id(edge.parent_qpn))
            replicas.append(replica)
            child: dict[str, Value] = {
                "tree": tree_id,
                "edge": replica.instance,
                "port": replica.port,
                "first_arrival": node.first_arrival + index * self._tree.slots,
            }
            entries.tables.extend(self._endpoints(node.switch, edge.child, edge.parent_qpn, "from_child", child))
            entries.tables.append(
                self._address(edge.parent_qpn, edge.child, edge.child_qpn, self._positions[edge.child])
            )
        entries.multicast.append(MulticastGroup(tree_id, replicas))

        up = self._upward.get(node.switch)
        if up:
            entries.tables.extend(
                self._endpoints(node.switch, up.parent, up.child_qpn, "from_parent", {"tree": tree_id})
            )
            entries.tables.append(
                self._address(up.child_qpn, up.parent, up.parent_qpn, self._positions[self._tree.root])
            )
        entries.tables.append(TableEntry("lookup.trees", {"tree": tree_id}, "set_tree", self._settings(node, up)))

    def _endpoints(
        self, switch: str, peer: str, qpn: int, action: str, values: dict[str, Value]
    ) -> Iterator[TableEntry]:
        """One entry for each port by which ECMP may deliver the peer's packets."""
        addresses = self._plan.addresses
        for port in self._topology.ports_toward(switch, peer):
            match: dict[str, Value] = {
                "port": port.number,
                "source": addresses[peer],
                "destination": addresses[switch],
                "qp": qpn,
            }
            yield TableEntry("lookup.endpoints", match, action, values)

    def _address(self, qpn: int, peer: str, peer_qpn: int, receivers: range) -> TableEntry:
        values: dict[str, Value] = {
            "peer": self._plan.addresses[peer],
            "peer_qp": peer_qpn,
            "source_port": wire.source_port(qpn, peer_qpn),
            "first_position": receivers[0],
            "last_position": receivers[-1],
        }
        return TableEntry("translation.edges", {"edge": _edge_id(qpn)}, "address", values)

    def _settings(self, node: Aggregator, up: Edge | None) -> dict[str, Value]:
        tree = self._tree
        return {
            "epoch": tree.epoch,
            "children": len(self._children[node.switch]),
            "parent_edge": _edge_id(up.child_qpn) if up else 0,
            "parent_port": self._topology.port(node.switch, up.path[1]).number if up else 0,
            "slots": tree.slots,
            "first_slot": node.first_slot,
            "first_cell": node.first_cell,
            "cells_per_slot": wire.cells(tree.payload),
            "largest_size": wire.PAYLOAD_SIZES.index(tree.payload),
            "ack_interval": max(1, tree.window // _ACKS_PER_WINDOW),
        }
