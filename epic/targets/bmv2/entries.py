"""The entries of the v1model program."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from epic.ir import wire
from epic.ir.entries import MulticastGroup, Replica, SwitchEntries, TableEntry, Value
from epic.ir.marking import Marking
from epic.ir.plan import GroupPlan, Plan
from epic.ir.topology import Topology
from epic.targets import ecmp
from epic.targets.interface import EdgeEnd, TreeNode

_DEEPEST_QUEUE, _CERTAIN = (1 << 19) - 1, (1 << 32) - 1
ICRC_ENTRIES = [
    TableEntry("icrc.payloads", {"size": code}, "join", {"power_of_x": wire.crc_power_of_x(8 * size)})
    for code, size in enumerate(wire.PAYLOAD_SIZES)
    if size
]


def routing(plan: Plan, switch: str) -> Iterator[TableEntry]:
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


def neighbours(plan: Plan, topology: Topology, switch: str, macs: Mapping[str, str]) -> Iterator[TableEntry]:
    """What is at the far end of each link, and the addresses at which the switch answers."""
    own = {plan.addresses[switch]: None}
    for port in topology.ports[switch]:
        ends: dict[str, Value] = {"source": macs[switch], "destination": macs[port.peer]}
        interface = plan.interface(port.peer)
        gateway = interface.gateway or plan.addresses[switch]
        own[gateway] = None
        if interface.vlan or interface.learns_macs:
            host: dict[str, Value] = {"vlan": interface.vlan, "learns_mac": int(interface.learns_macs)}
            host["host"] = plan.addresses[port.peer]
            yield TableEntry("admission.hosts", {"port": port.number}, "from_host", host)
            yield TableEntry("neighbours.macs", {"port": port.number}, "to_host", ends | host | {"gateway": gateway})
        else:
            yield TableEntry("neighbours.macs", {"port": port.number}, "set_macs", ends)
    if not plan.has_early_programs:
        yield from (TableEntry("answers.addresses", {"address": address}, "own", {}) for address in own)


def thresholds(topology: Topology, switch: str, marking: Marking) -> list[TableEntry]:
    """v1model counts a queue in packets. These are taken to be full ones."""
    if not marking.chance:
        return []
    low = min(marking.from_bytes // wire.MAX_PAYLOAD, _DEEPEST_QUEUE - 1)
    high = min(max(-(-marking.to_bytes // wire.MAX_PAYLOAD), low + 1), _DEEPEST_QUEUE)
    red: dict[str, Value] = {"low": low, "high": high, "slope": int(min(marking.chance, 1) * _CERTAIN) // (high - low)}
    return [TableEntry("marking.thresholds", {"port": port.number}, "red", red) for port in topology.ports[switch]]


def with_routes(entries: SwitchEntries, ports: Mapping[str, int]) -> SwitchEntries:
    tables = entries.without_routes(ports)
    last = max((entry.number("next_hop") for entry in entries.of_table("routing.next_hops")), default=0)
    hops = {port: index for index, port in enumerate(sorted(set(ports.values())), start=last + 1)}
    tables += (TableEntry("routing.next_hops", {"next_hop": hops[port]}, "forward", {"port": port}) for port in hops)
    for prefix, port in ports.items():
        spread: dict[str, Value] = {"first_hop": hops[port], "hops": 1, "salt": 1}
        tables.append(TableEntry("routing.routes", {"destination": prefix}, "spread", spread))
    return replace(entries, tables=tables)


def _number(index: int, end: EdgeEnd) -> int:
    """Only augmented mode needs it to be unique, and that has fewer children than numbers."""
    return index % wire.PARENT_NUMBER if end.is_child else wire.PARENT_NUMBER


class TreeWriter:
    def __init__(self, plan: Plan, topology: Topology, group: GroupPlan, node: TreeNode) -> None:
        self._plan, self._topology, self._group, self._node = plan, topology, group, node
        self._tree, self._positions = node.tree, node.positions()

    def entries(self, tree_id: int) -> SwitchEntries:
        ends, entries = self._node.ends(), SwitchEntries()
        down, up = [end for end in ends if end.is_child], [end for end in ends if not end.is_child]
        for index, end in enumerate(ends):
            entries.tables.extend(self._endpoints(tree_id, index, end))
            entries.tables.append(self._address(index, end))
            if self._tree.exchanges:
                entries.tables.append(self._exchange(end))
        entries.tables.append(TableEntry("lookup.trees", {"tree": tree_id}, "set_tree", self._settings(up)))

        def replicas(ends: list[EdgeEnd], flag: int = 0) -> list[Replica]:
            return [Replica(self._port(end), end.edge | flag) for end in ends]

        if not self._node.is_augmented:
            entries.multicast.append(MulticastGroup(tree_id, replicas(down)))
            return entries
        entries.multicast.append(MulticastGroup(tree_id, replicas(up or down, wire.ACK_REPLICA) + replicas(down)))
        if up:
            upward = replicas(down, wire.ACK_REPLICA) + replicas(up)
            entries.multicast.append(MulticastGroup(tree_id + wire.MAX_TREES, upward))
        return entries

    def _port(self, end: EdgeEnd) -> int:
        return end.port(self._topology).number

    def _endpoints(self, tree_id: int, index: int, end: EdgeEnd) -> Iterator[TableEntry]:
        """One entry for each port by which ECMP may deliver the peer's packets."""
        addresses = self._plan.addresses
        values: dict[str, Value] = {
            "tree": tree_id,
            "edge": end.edge,
            "port": self._port(end),
            "number": _number(index, end),
        }

        def entry(port: int, source: str, action: str, parameters: dict[str, Value]) -> TableEntry:
            match: dict[str, Value] = {"port": port, "source": addresses[source]}
            match |= {"destination": addresses[self._node.switch], "qp": end.qpn}
            return TableEntry("lookup.endpoints", match, action, parameters)

        for port in self._topology.ports_toward(self._node.switch, end.peer):
            if not end.is_child:
                yield entry(port.number, end.peer, "from_parent", values)
            else:
                first_arrival = self._node.aggregator.first_arrival + index * self._tree.slots
                yield entry(port.number, end.peer, "from_child", values | {"first_arrival": first_arrival})
        if self._node.is_augmented:
            yield entry(wire.PROCESSOR_PORT, self._node.switch, "from_generator", values)

    def _address(self, index: int, end: EdgeEnd) -> TableEntry:
        receivers = self._positions[end.peer if end.is_child else self._tree.root]
        values: dict[str, Value] = {
            "peer": self._plan.addresses[end.peer],
            "peer_qp": end.peer_qpn,
            "source_port": end.source_port,
            "number": _number(index, end),
            "first_position": receivers[0],
            "last_position": receivers[-1],
        }
        return TableEntry("translation.edges", {"edge": end.edge}, "address", values)

    def _exchange(self, end: EdgeEnd) -> TableEntry:
        own = self._positions[self._node.switch]
        below = self._positions[end.peer] if end.is_child else own
        values: dict[str, Value] = {
            "first_position": own[0],
            "last_position": own[-1],
            "first_on_edge": below[0],
            "last_on_edge": below[-1],
            "is_upward": int(not end.is_child),
            "largest_size": wire.PAYLOAD_SIZES.index(self._tree.payload // 2),
        }
        return TableEntry("engine.find_exchange.edges", {"edge": end.edge}, "allow", values)

    def _settings(self, up: list[EdgeEnd]) -> dict[str, Value]:
        tree, node = self._tree, self._node.aggregator
        return {
            "epoch": tree.epoch,
            "children": len(self._node.children),
            "parent_edge": up[0].edge if up else 0,
            "parent_port": self._port(up[0]) if up else 0,
            "slots": tree.slots,
            "first_slot": node.first_slot,
            "first_cell": node.first_cell,
            "cells_per_slot": wire.words(tree.payload),
            "largest_size": wire.PAYLOAD_SIZES.index(tree.payload),
            "ack_interval": self._node.ack_interval,
            "is_augmented": int(self._node.is_augmented),
            "first_psn": self._group.first_psn,
            "dscp": self._group.traffic.dscp,
            "ecn": self._group.traffic.ecn,
        }
