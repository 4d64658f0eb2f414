"""The entries of a Tofino. Ports in them are device ports."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from epic.ir import wire
from epic.ir.entries import MulticastGroup, PortBinding, Replica, SwitchEntries, TableEntry, Value
from epic.ir.plan import GroupPlan, Plan, Tree
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.support.errors import InputError
from epic.targets import ecmp
from epic.targets.interface import EdgeEnd, TreeNode
from epic.targets.tofino import chips, icrc
from epic.targets.tofino.ports import Circuit, Panel, circuit
from epic.targets.tofino.program import PROGRESS_FINAL, PROGRESS_FULL, Pass, Recipient

_EPOCHS = 0xFFFF  # 16 bits, without the 0 that registers start with.


def _sealing_pipes(pipes: Circuit, mode: Mode) -> dict[Recipient, int]:
    if mode is Mode.TRANSLATED:
        return {
            Recipient.SENDER: pipes.seals_answers,
            Recipient.PARENT: pipes.seals_up,
            Recipient.CHILDREN: pipes.seals_down,
        }
    resends = dict.fromkeys((Recipient.RESTART, Recipient.RESEND), pipes.seals_answers)
    return resends | {Recipient.PARENT_AND_ACK: pipes.seals_up, Recipient.CHILDREN_AND_ACK: pipes.seals_down}


def _epoch(tree: Tree) -> int:
    return (tree.epoch - 1) % _EPOCHS + 1


def _order(psn: int) -> int:
    """As the P4 holds a PSN: in the top bits of a word."""
    return psn % wire.PSN_MODULUS << 8


def with_routes(switch: str, entries: SwitchEntries, ports: Mapping[str, int]) -> SwitchEntries:
    tables, inside = entries.without_routes(ports), {each.number: each.device_port for each in entries.ports}
    for prefix, port in ports.items():
        tables.append(TableEntry("routing.routes", {"destination": prefix}, "forward", {"port": inside.get(port, 0)}))
    room = chips.TABLE_SIZES["routing.routes"]
    if sum(entry.table == "routing.routes" for entry in tables) > room:
        raise InputError(f"{switch} would need more than its {room} routes: pin with source ports")
    return replace(entries, tables=tables)


class TofinoWriter:
    """Writes either a switch's base entries or those of one tree."""

    def __init__(self, chip: chips.Chip, plan: Plan, topology: Topology, switch: str) -> None:
        self._chip, self._plan, self._topology, self._switch = chip, plan, topology, switch
        self._panel, self._pipes = Panel(chip, topology, switch), range(topology.switches[switch].pipes)
        self._entries = SwitchEntries()

    def base(self, macs: Mapping[str, str]) -> SwitchEntries:
        self._entries.tables.extend(self._routing())
        self._entries.recirculation.extend(map(self._panel.recirculation_port, self._pipes))
        for port in self._topology.ports[self._switch]:
            self._entries.ports.append(self._panel.binding(port))
            ends: dict[str, Value] = {"source": macs[self._switch], "destination": macs[port.peer]}
            self._add("neighbours.macs", {"port": self._panel.device_port(port.number)}, "set_macs", **ends)
        if self._chip.generator_port is not None:
            self._entries.ports.append(PortBinding(wire.PROCESSOR_PORT, self._chip.generator_port, "", 0))
        return self._entries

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
            for bucket in range(chips.ECMP_BUCKETS):
                port = self._panel.device_port(ports[ecmp.choose(bucket, salt, len(ports))])
                yield TableEntry("routing.next_hops", {"group": group, "bucket": bucket}, "forward", {"port": port})

    def tree(self, group: GroupPlan, part: TreeNode, tree_id: int) -> SwitchEntries:
        tree, node, children, up = part
        ends = part.ends()
        is_augmented = part.is_augmented
        pipes = circuit(self._chip, self._topology, part)
        home_port = self._panel.recirculation_port(pipes.home)

        for index, end in enumerate(ends):
            slots = {"tree": tree_id, "epoch": _epoch(tree), "slot_mask": tree.slots - 1}
            slots |= {"first_slot": node.first_slot, "first_arrival": node.first_arrival + index * tree.slots}
            slots |= {"edge": end.edge} | ({"is_augmented": int(is_augmented)} if self._chip.is_augmented else {})
            self._endpoints(end, home_port, slots | ({"is_first": int(index == 0)} if end.is_child else {}))
            if is_augmented:
                self._generator_endpoints(end, home_port, slots)
                self._augment(end, group, tree, home_port)
        stand_in, solutions = icrc.solve([self._connection(end) for end in ends])
        for end, free in zip(ends, solutions, strict=True):
            peer = {"source": self._plan.addresses[self._switch], "peer": self._plan.addresses[end.peer]}
            self._add(
                "translation.edges", {"edge": end.edge}, "address", **peer, peer_qp=end.peer_qpn, **free._asdict()
            )
            self._add("send.ports", {"edge": end.edge}, "leave_by", port=self._port(end))
        replicas = [Replica(self._port(end), end.edge) for end in ends if end.is_child]
        self._entries.multicast.append(MulticastGroup(tree_id, replicas))
        if is_augmented and up:
            upward = [Replica(self._port(ends[-1]), ends[-1].edge)]
            self._entries.multicast.append(MulticastGroup(tree_id + wire.MAX_TREES, upward))

        settings = {"opening": PROGRESS_FULL + len(children) - 1, "parent_edge": ends[-1].edge if up else 0}
        for pipe in self._pipes:
            match: dict[str, Value] = {"tree": tree_id, "pipe": pipe}
            if pipe == pipes.home:
                self._add("find_tree.trees", match, "set_tree", **settings, ack_mask=part.ack_interval - 1)
            else:
                self._add("find_tree.trees", match, "steer", recirculation_port=home_port)
        for to, sealing in _sealing_pipes(pipes, node.mode).items():
            for next_pass, pipe in ((Pass.HARVEST, pipes.home), (Pass.SEAL, sealing)):
                port = self._panel.recirculation_port(pipe)
                match = {"tree": tree_id, "lap": next_pass.value, "to": to.value}
                self._add("recirculate.laps", match, "go_round", recirculation_port=port, source_port=stand_in)
        return self._entries

    def _port(self, end: EdgeEnd) -> int:
        return self._panel.device_port(self._topology.port(self._switch, end.path[1]).number)

    def _endpoints(self, end: EdgeEnd, home_port: int, parameters: dict[str, int]) -> None:
        """One entry for each port by which ECMP may deliver the peer's packets, and one for once they are steered."""
        addresses, peer = self._plan.addresses, end.peer
        action = "from_child" if end.is_child else "from_parent"
        ports = [self._panel.device_port(port.number) for port in self._topology.ports_toward(self._switch, peer)]
        for port in (*ports, home_port):
            match: dict[str, Value] = {"port": port, "source": addresses[peer], "destination": addresses[self._switch]}
            self._add("lookup.endpoints", match | {"qp": end.qpn}, action, **parameters)

    def _generator_endpoints(self, end: EdgeEnd, home_port: int, parameters: dict[str, int]) -> None:
        assert self._chip.generator_port is not None
        address = self._plan.addresses[self._switch]
        for port in (self._chip.generator_port, home_port):
            match: dict[str, Value] = {"port": port, "source": address, "destination": address, "qp": end.qpn}
            self._add("lookup.endpoints", match, "from_generator", **parameters)

    def _augment(self, end: EdgeEnd, group: GroupPlan, tree: Tree, home_port: int) -> None:
        """The chip adds a parameter but cannot subtract one, so some are negated."""
        first, lag = group.first_psn, tree.window if end.is_child else 0
        edge: dict[str, Value] = {"edge": end.edge}
        sent = PROGRESS_FINAL if end.is_child and self._switch != tree.root else PROGRESS_FULL
        counting = {"minus_origin": _order(-first), "proof_offset": _order(1 - lag - first), "sent_progress": sent}
        self._add("open_connection.connections", edge, "count_from", **counting)
        for to, action, port in (
            (Recipient.ACK, "answer", {"port": self._port(end)}),
            (Recipient.NAK, "answer", {"port": self._port(end)}),
            (Recipient.PROBE, "probe", {"recirculation_port": home_port}),
        ):
            self._add("augmented_out.answers", edge | {"to": to.value}, action, **port, origin=_order(first))
        leaving = {"epoch": _epoch(tree), "minus_first_psn": -first % wire.PSN_MODULUS}
        leaving |= {"dscp": group.traffic.dscp, "ecn": group.traffic.ecn}
        self._add("augmented_egress.departures", edge, "open", **leaving)

    def _connection(self, end: EdgeEnd) -> icrc.Connection:
        source, peer = self._plan.address(self._switch), self._plan.address(end.peer)
        follows = ecmp.follower(self._topology, end.path[1:], source, peer)
        return icrc.Connection(source, peer, end.peer_qpn, follows)
