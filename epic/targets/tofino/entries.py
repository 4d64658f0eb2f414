"""The entries of a Tofino. Ports in them are device ports."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count

from epic.ir import wire
from epic.ir.entries import MulticastGroup, PortBinding, Replica, SwitchEntries, TableEntry, Value
from epic.ir.plan import GroupPlan, Plan, Tree
from epic.ir.topology import Port, Topology
from epic.ir.types import Mode
from epic.support.errors import InputError
from epic.targets import ecmp
from epic.targets.interface import EdgeEnd, TreeNode
from epic.targets.tofino import chips, icrc
from epic.targets.tofino.pipes import Adder, Circuit, Loop, circuit
from epic.targets.tofino.ports import Panel
from epic.targets.tofino.program import NEXT_PIPE_EDGE, PROGRESS_FINAL, PROGRESS_FULL, Pass, Recipient
from epic.targets.tofino.registers import EPOCHS

_BROADCAST = "ff:ff:ff:ff:ff:ff"
_HAND_OVERS = (Recipient.NEXT_PIPE, Recipient.NEXT_PIPE_AS_FIRST)


def _sealing_loops(pipes: Circuit, mode: Mode) -> dict[Recipient, Loop]:
    """Of the root pipe."""
    answers = pipes.root.answers
    if mode is Mode.TRANSLATED:
        return {Recipient.SENDER: answers, Recipient.PARENT: pipes.seals_up, Recipient.CHILDREN: pipes.seals_down}
    resends = dict.fromkeys((Recipient.RESTART, Recipient.RESEND), answers)
    return resends | {Recipient.PARENT_AND_ACK: pipes.seals_up, Recipient.CHILDREN_AND_ACK: pipes.seals_down}


def _stream_qp(pipe_tree_id: int, to: Recipient) -> int:
    """Names a pipe's sum to the next pipe. It has the bit that makes the parser read the payload."""
    return wire.SWITCH_QPN_BIT | pipe_tree_id << 1 | (to is Recipient.NEXT_PIPE_AS_FIRST)


def _epoch(tree: Tree) -> int:
    return (tree.epoch - 1) % EPOCHS + 1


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
        self._panel, self._pipes = Panel.of(chip, topology, switch), range(topology.switches[switch].pipes)
        self._entries = SwitchEntries()

    def base(self, macs: Mapping[str, str]) -> SwitchEntries:
        self._entries.tables.extend(self._routing())
        self._entries.recirculation.extend(map(self._panel.recirculation_port, self._pipes))
        self._entries.loopback.extend(port for pipe in self._pipes for port in self._panel.loopback_ports(pipe))
        if self._entries.loopback:
            self._entries.value_sets["loopback_ports"] = [port.device_port for port in self._entries.loopback]
        for port in self._topology.ports[self._switch]:
            self._entries.ports.append(self._panel.binding(port))
            self._link_header(port, macs)
        if not self._plan.has_early_programs:
            self._admission_and_answers()
        if self._chip.generator_port is not None:
            self._entries.ports.append(PortBinding(wire.PROCESSOR_PORT, self._chip.generator_port, "", 0))
        return self._entries

    def _add(self, table: str, match: dict[str, Value], action: str, **parameters: Value) -> None:
        self._entries.tables.append(TableEntry(table, match, action, parameters))

    def _entrance(self, device_port: int, vlan: int = 0) -> dict[str, Value]:
        """The keys of what arrives on a port. The first pass takes any tag off, so a looped port sees none."""
        return {"port": device_port} if self._plan.has_early_programs else {"port": device_port, "vlan": vlan}

    def _link_entrance(self, port: Port) -> dict[str, Value]:
        return self._entrance(self._panel.device_port(port.number), self._plan.interface(port.peer).vlan)

    def _link_header(self, port: Port, macs: Mapping[str, str]) -> None:
        interface = self._plan.interface(port.peer)
        match: dict[str, Value] = {"port": self._panel.device_port(port.number)}
        ends = {"source": macs[self._switch], "destination": _BROADCAST if interface.learns_macs else macs[port.peer]}
        if interface.vlan:
            self._add("neighbours.macs", match, "set_macs_and_tag", **ends, vlan=interface.vlan)
        else:
            self._add("neighbours.macs", match, "set_macs", **ends)

    def _admission_and_answers(self) -> None:
        """Which frames each port takes, and whose ARP requests and pings the switch answers."""
        addresses, ports = self._plan.addresses, self._topology.ports[self._switch]
        for port in ports:
            self._add("routing.vlans", self._link_entrance(port), "admit")
            if port.peer not in self._topology.switches:
                host: dict[str, Value] = {"port": self._panel.device_port(port.number), "address": addresses[port.peer]}
                self._add("neighbours.hosts", host, "recognize")
        gateways = {self._plan.interface(port.peer).gateway for port in ports} - {""}
        for address in sorted({addresses[self._switch], *gateways}):
            self._add("routing.own_addresses", {"destination": address}, "answer_ping")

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
        ends, pipes = part.ends(), circuit(self._chip, self._topology, part)
        ports = self._looped_ports(pipes, tree_id)
        # The root pipe keeps the tree's own id, which is also its multicast group.
        ids = {adder: tree_id + index * chips.MAX_TREES for index, adder in enumerate(pipes.adders)}

        for adder in pipes.adders:
            self._peers(group, part, pipes, adder, ports, ids)
        stand_in = self._edges(part, tree_id)
        for adder in pipes.adders:
            settings = {
                "opening": PROGRESS_FULL + adder.children + len(pipes.feeders(adder)) - 1,
                "parent_edge": NEXT_PIPE_EDGE if adder.hand_over else ends[-1].edge if part.up else 0,
                "ack_mask": part.ack_interval - 1,
            }
            for pipe in self._pipes:
                match: dict[str, Value] = {"tree": ids[adder], "pipe": pipe}
                if pipe == adder.pipe:
                    self._add("find_tree.trees", match, "set_tree", **settings)
                else:
                    self._add("find_tree.trees", match, "steer", recirculation_port=ports[adder.steering])

        for to, sealing in _sealing_loops(pipes, part.aggregator.mode).items():
            self._lap(tree_id, Pass.HARVEST, to, "go_round", ports[pipes.root.harvest], source_port=stand_in)
            self._lap(tree_id, Pass.SEAL, to, "go_round", ports[sealing], source_port=stand_in)
        for adder, own_id in ids.items():
            if adder.hand_over:
                self._lap(own_id, Pass.SEAL, Recipient.SENDER, "go_round", ports[adder.answers], source_port=stand_in)
                for to in _HAND_OVERS:
                    self._lap(own_id, Pass.HARVEST, to, "go_round", ports[adder.harvest], source_port=stand_in)
                    self._lap(own_id, Pass.SEAL, to, "hand_over", ports[adder.hand_over], qp=_stream_qp(own_id, to))
        return self._entries

    def _looped_ports(self, pipes: Circuit, tree_id: int) -> dict[Loop, int]:
        """Each tree starts at another of a pipe's loopback ports, which spreads the trees over them."""
        ports, stride = {}, max(loop.number for loop in pipes.passes)
        for pipe in self._pipes:
            ports[Loop(pipe, 0)] = self._panel.recirculation_port(pipe)
            spare = self._panel.loopback_ports(pipe)
            for index in range(len(spare)):
                ports[Loop(pipe, index + 1)] = spare[(index + (tree_id - 1) * stride) % len(spare)].device_port
        return ports

    def _lap(self, tree_id: int, next_pass: Pass, to: Recipient, action: str, port: int, **parameters: int) -> None:
        match: dict[str, Value] = {"tree": tree_id, "lap": next_pass.value, "to": to.value}
        self._add("recirculate.laps", match, action, recirculation_port=port, **parameters)

    def _peers(
        self,
        group: GroupPlan,
        part: TreeNode,
        pipes: Circuit,
        adder: Adder,
        ports: Mapping[Loop, int],
        ids: Mapping[Adder, int],
    ) -> None:
        """Leads to one pipe's slots its own children, the sums of other pipes and, at the root, the parent."""
        tree, node, ends, steering = part.tree, part.aggregator, part.ends(), ports[adder.steering]
        slots = {"tree": ids[adder], "epoch": _epoch(tree), "slot_mask": tree.slots - 1, "first_slot": node.first_slot}
        arrivals = count(node.first_arrival, tree.slots)

        for index, end in enumerate(ends):
            pipe = self._panel.pipe(end.port(self._topology).number)
            if adder is not (pipes.adder_for(pipe) if end.is_child else pipes.root):
                continue
            own = slots | {"first_arrival": next(arrivals), "edge": end.edge}
            own |= {"is_augmented": int(part.is_augmented)} if self._chip.is_augmented else {}
            self._endpoints(end, steering, own | ({"is_first": int(index == 0)} if end.is_child else {}))
            if part.is_augmented:
                self._generator_endpoints(end, steering, own)
                self._augment(end, group, tree, steering)

        address = self._plan.addresses[self._switch]
        for feeder, loop in pipes.feeders(adder).items():
            own = slots | {"first_arrival": next(arrivals)}
            for to in _HAND_OVERS:
                qp, is_first = _stream_qp(ids[feeder], to), int(to is Recipient.NEXT_PIPE_AS_FIRST)
                match: dict[str, Value] = {"source": 0, "destination": address, "qp": qp}
                self._add(
                    "lookup.endpoints", self._entrance(ports[loop]) | match, "from_pipe", **own, is_first=is_first
                )

    def _edges(self, part: TreeNode, tree_id: int) -> int:
        """How packets leave on each edge. Returns the stand-in source port with which they must be sealed."""
        ends = part.ends()
        stand_in, solutions = icrc.solve([self._connection(end) for end in ends])
        for end, free in zip(ends, solutions, strict=True):
            peer = {"source": self._plan.addresses[self._switch], "peer": self._plan.addresses[end.peer]}
            self._add(
                "translation.edges", {"edge": end.edge}, "address", **peer, peer_qp=end.peer_qpn, **free._asdict()
            )
            self._add("send.ports", {"edge": end.edge}, "leave_by", port=self._port(end))
        replicas = [Replica(self._port(end), end.edge) for end in ends if end.is_child]
        self._entries.multicast.append(MulticastGroup(tree_id, replicas))
        if part.is_augmented and part.up:
            upward = [Replica(self._port(ends[-1]), ends[-1].edge)]
            self._entries.multicast.append(MulticastGroup(tree_id + wire.MAX_TREES, upward))
        return stand_in

    def _port(self, end: EdgeEnd) -> int:
        return self._panel.device_port(end.port(self._topology).number)

    def _endpoints(self, end: EdgeEnd, steering_port: int, parameters: dict[str, int]) -> None:
        """One entry for each port by which ECMP may deliver the peer's packets, and one for once they are steered."""
        addresses, peer = self._plan.addresses, end.peer
        action = "from_child" if end.is_child else "from_parent"
        links = map(self._link_entrance, self._topology.ports_toward(self._switch, peer))
        match: dict[str, Value] = {"source": addresses[peer], "destination": addresses[self._switch], "qp": end.qpn}
        for entrance in (*links, self._entrance(steering_port)):
            self._add("lookup.endpoints", entrance | match, action, **parameters)

    def _generator_endpoints(self, end: EdgeEnd, steering_port: int, parameters: dict[str, int]) -> None:
        assert self._chip.generator_port is not None
        address = self._plan.addresses[self._switch]
        match: dict[str, Value] = {"source": address, "destination": address, "qp": end.qpn}
        for port in (self._chip.generator_port, steering_port):
            self._add("lookup.endpoints", self._entrance(port) | match, "from_generator", **parameters)

    def _augment(self, end: EdgeEnd, group: GroupPlan, tree: Tree, steering_port: int) -> None:
        """The chip adds a parameter but cannot subtract one, so some are negated."""
        first, lag = group.first_psn, tree.window if end.is_child else 0
        edge: dict[str, Value] = {"edge": end.edge}
        sent = PROGRESS_FINAL if end.is_child and self._switch != tree.root else PROGRESS_FULL
        counting = {"minus_origin": _order(-first), "proof_offset": _order(1 - lag - first), "sent_progress": sent}
        self._add("open_connection.connections", edge, "count_from", **counting)
        for to, action, port in (
            (Recipient.ACK, "answer", {"port": self._port(end)}),
            (Recipient.NAK, "answer", {"port": self._port(end)}),
            (Recipient.PROBE, "probe", {"recirculation_port": steering_port}),
        ):
            self._add("augmented_out.answers", edge | {"to": to.value}, action, **port, origin=_order(first))
        leaving = {"epoch": _epoch(tree), "minus_first_psn": -first % wire.PSN_MODULUS}
        leaving |= {"dscp": group.traffic.dscp, "ecn": group.traffic.ecn}
        self._add("augmented_egress.departures", edge, "open", **leaving)

    def _connection(self, end: EdgeEnd) -> icrc.Connection:
        source, peer = self._plan.address(self._switch), self._plan.address(end.peer)
        follows = ecmp.follower(self._topology, end.path[1:], source, peer, end.cables[1:])
        return icrc.Connection(source, peer, end.peer_qpn, follows)
