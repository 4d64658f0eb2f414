"""The entries of a Tofino. Ports in them are device ports."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from epic.emit import tofino_icrc
from epic.emit.tofino_p4 import PROGRESS_FULL, Lap, Recipient
from epic.ir import ecmp, tofino, wire
from epic.ir.entries import MulticastGroup, Replica, SwitchEntries, TableEntry, Value
from epic.ir.plan import Aggregator, Plan, Tree
from epic.ir.tofino_ports import Panel, circuit
from epic.ir.topology import Topology

_EPOCHS = 0xFFFF  # 16 bits, without the 0 that registers start with.


class _End(NamedTuple):
    qpn: int
    peer_qpn: int
    path: tuple[str, ...]
    """From this switch to the peer."""
    is_child: bool

    @property
    def edge(self) -> int:
        return self.qpn & ~wire.SWITCH_QPN_BIT


class TofinoWriter:
    def __init__(self, plan: Plan, topology: Topology, switch: str, entries: SwitchEntries) -> None:
        self._plan, self._topology, self._switch, self._panel = plan, topology, switch, Panel(topology, switch)
        self._pipes, self._entries = range(topology.switches[switch].pipes), entries

    def write_routing(self, macs: dict[str, str]) -> None:
        """What the switch needs whichever trees it is in."""
        self._entries.tables.extend(self._routing())
        self._entries.recirculation.extend(map(self._panel.recirculation_port, self._pipes))
        for port in self._topology.ports[self._switch]:
            self._entries.ports.append(self._panel.binding(port))
            ends: dict[str, Value] = {"source": macs[self._switch], "destination": macs[port.peer]}
            self._add("neighbours.macs", {"port": self._panel.device_port(port.number)}, "set_macs", **ends)

    def _add(self, table: str, match: dict[str, Value], action: str, **parameters: Value) -> None:
        self._entries.tables.append(TableEntry(table, match, action, parameters))

    def _routing(self) -> Iterator[TableEntry]:
        groups: dict[tuple[int, ...], int] = {}
        for route in self._plan.routes[self._switch]:
            match: dict[str, Value] = {"destination": route.prefix}
            if len(route.ports) == 1:
                yield TableEntry("routing.routes", match, "forward", {"port": self._panel.device_port(route.ports[0])})
            else:
                group = groups.setdefault(route.ports, len(groups) + 1)
                yield TableEntry("routing.routes", match, "spread", {"group": group})
        salt = ecmp.salt(self._switch)
        for ports, group in groups.items():
            for bucket in range(tofino.ECMP_BUCKETS):
                port = self._panel.device_port(ports[ecmp.choose(bucket, salt, len(ports))])
                yield TableEntry("routing.next_hops", {"group": group, "bucket": bucket}, "forward", {"port": port})

    def write_tree(self, tree: Tree, node: Aggregator, tree_id: int, ack_interval: int) -> None:
        children = tree.children()[self._switch]
        up = next((edge for edge in tree.edges if edge.child == self._switch), None)
        ends = [_End(edge.parent_qpn, edge.child_qpn, edge.path[::-1], True) for edge in children]
        ends += [_End(up.child_qpn, up.parent_qpn, up.path, False)] if up else []
        pipes = circuit(self._topology, children, up, tree.payload)
        home_port = self._panel.recirculation_port(pipes.home)

        for index, end in enumerate(ends):
            slots = {"tree": tree_id, "epoch": (tree.epoch - 1) % _EPOCHS + 1, "slot_mask": tree.slots - 1}
            slots |= {"first_slot": node.first_slot, "first_arrival": node.first_arrival + index * tree.slots}
            child = {"edge": end.edge, "is_first": int(index == 0)} if end.is_child else {}
            self._endpoints(end, home_port, slots | child)
        stand_in, solutions = tofino_icrc.solve([self._connection(end) for end in ends])
        for end, free in zip(ends, solutions, strict=True):
            peer = {"source": self._plan.addresses[self._switch], "peer": self._plan.addresses[end.path[-1]]}
            self._add(
                "translation.edges", {"edge": end.edge}, "address", **peer, peer_qp=end.peer_qpn, **free._asdict()
            )
            self._add("send.ports", {"edge": end.edge}, "leave_by", port=self._port(end))
        replicas = [Replica(self._port(end), end.edge) for end in ends if end.is_child]
        self._entries.multicast.append(MulticastGroup(tree_id, replicas))

        settings = {"opening": PROGRESS_FULL + len(children) - 1, "parent_edge": ends[-1].edge if up else 0}
        for pipe in self._pipes:
            match: dict[str, Value] = {"tree": tree_id, "pipe": pipe}
            if pipe == pipes.home:
                self._add("find_tree.trees", match, "set_tree", **settings, ack_mask=ack_interval - 1)
            else:
                self._add("find_tree.trees", match, "steer", recirculation_port=home_port)
        recipients = Recipient.SENDER, Recipient.PARENT, Recipient.CHILDREN
        for to, sealing in zip(recipients, (pipes.seals_answers, pipes.seals_up, pipes.seals_down), strict=True):
            for lap, pipe in ((Lap.HARVEST, pipes.home), (Lap.SEAL, sealing)):
                port = self._panel.recirculation_port(pipe)
                match = {"tree": tree_id, "lap": lap.value, "to": to.value}
                self._add("recirculate.laps", match, "go_round", recirculation_port=port, source_port=stand_in)

    def _port(self, end: _End) -> int:
        return self._panel.device_port(self._topology.port(self._switch, end.path[1]).number)

    def _endpoints(self, end: _End, home_port: int, parameters: dict[str, int]) -> None:
        """One entry for each port by which ECMP may deliver the peer's packets, and one for once they are steered."""
        addresses, peer = self._plan.addresses, end.path[-1]
        action = "from_child" if end.is_child else "from_parent"
        ports = [self._panel.device_port(port.number) for port in self._topology.ports_toward(self._switch, peer)]
        for port in (*ports, home_port):
            match: dict[str, Value] = {"port": port, "source": addresses[peer], "destination": addresses[self._switch]}
            self._add("lookup.endpoints", match | {"qp": end.qpn}, action, **parameters)

    def _connection(self, end: _End) -> tofino_icrc.Connection:
        source, peer = self._plan.address(self._switch), self._plan.address(end.path[-1])
        follows = ecmp.follower(self._topology, end.path[1:], source, peer)
        return tofino_icrc.Connection(source, peer, end.peer_qpn, follows)
