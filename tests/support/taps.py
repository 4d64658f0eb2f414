"""Traced paths against the packets that really arrive on each link in Mininet."""

import random
import socket
import time
from contextlib import suppress
from ipaddress import IPv4Address

from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from epic.labs.lab import lab_named
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.lab import run_jobs
from epic.labs.mininet.processes import visiting_network
from epic.labs.settings import Settings
from epic.labs.workload.jobs import make_jobs
from epic.tools.trace.flows import TCP, UDP, FiveTuple, Flow
from epic.tools.trace.imbalance import Load
from epic.tools.trace.p4 import P4Network
from epic.tools.trace.pin_ports import pin_ports
from epic.tools.trace.planned import planned_flows
from epic.tools.trace.walk import walk
from tests.support.common import compile_text

# Three tiers, with two cables from each spine to each of its cores: eight paths up, and two down from a core.
FABRIC = """fabric f {{
    switch leaf0 : bmv2  switch leaf1 : {0}  switch leaf2 : {1}  switch leaf3 : plain
    switch spine[4] : plain  switch core[2] : {0}  switch top[2] : plain  host node[8]
    link node[0:2] -- leaf0  link node[2:4] -- leaf1  link node[4:6] -- leaf2  link node[6:8] -- leaf3
    link leaf0, leaf1 -- spine[0:2]  link leaf2, leaf3 -- spine[2:4]
    link spine[0], spine[2] -- core[*]  link spine[1], spine[3] -- top[*]
    link spine[0], spine[2] -- core[*]  link spine[1], spine[3] -- top[*]
}}
group all = node[*]  group ring = node[0], node[1], node[3], node[6], node[7]
collective tree = allreduce(sum) of int32[8000] over all
collective product = allreduce(prod) of int32[60000] over ring
collective meet = allreduce(prod) of int32[4] over all
"""
_RCVBUFFORCE, _SOL_PACKET, _IGNORE_OUTGOING = 33, 263, 23


class Taps:
    """A packet socket in each node, which sees what arrives on each of its links."""

    def __init__(self, network):
        self._network, self._sockets = network, {}
        for node in (*network.plan.fabric.hosts, *(switch.name for switch in network.plan.fabric.switches)):
            with visiting_network(network.pid(node)):
                tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.htons(3))
                tap.setsockopt(socket.SOL_SOCKET, _RCVBUFFORCE, 256 << 20)
                tap.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
                self._sockets[node] = tap

    def _arrivals(self):
        for node, tap in self._sockets.items():
            ports = {f"eth{port.number}": port for port in self._network.topology.ports[node] if port.number < 510}
            with suppress(BlockingIOError):
                while True:
                    frame, (device, *_) = tap.recvfrom(64)
                    if device in ports and frame[12:14] == b"\x08\x00":
                        yield frame[22:24] + frame[26:38], frame, (ports[device].peer, ports[device].peer_port)

    def ways(self, flows):
        """Each flow's links, in the order of its falling TTL."""
        hops, deadline = {flow.key: set() for flow in flows}, time.monotonic() + 30
        waiting, seen = {flow.key: flow.destination for flow in flows}, set()
        peers = {
            (node, port.number): port.peer for node, ports in self._network.topology.ports.items() for port in ports
        }
        for is_last in iter(lambda: not waiting or time.monotonic() > deadline, None):
            for fields, frame, link in self._arrivals():
                if (fields, link) not in seen and frame[23] in (TCP, UDP):
                    seen.add((fields, link))
                    packet = Ether(frame)[IP]
                    ends = int(IPv4Address(packet.src)), int(IPv4Address(packet.dst))
                    key = FiveTuple(*ends, packet.proto, packet.sport, packet.dport)
                    hops.get(key, set()).add((-packet.ttl, link))
                    if waiting.get(key) == peers[link]:
                        del waiting[key]
            if is_last:
                break
            time.sleep(0.05)
        return [tuple(link for _, link in sorted(hops[flow.key])) for flow in flows]


def random_flows(network, count=200):
    chance, hosts = random.Random(1), network.links.topology.fabric.hosts
    flows = []
    for port in chance.sample(range(1024, 65536), count):
        ends = [network.address(host) for host in chance.sample(hosts, 2)]
        key = FiveTuple(*ends, *chance.choice([(UDP, port, 4791), (TCP, port, 80)]))
        places = network.locate(ends)
        flows.append(Flow(key, places[key.source], places[key.destination].node))
    return flows


def send(lab, flows):
    """From the kernel's own sockets: a datagram, or a SYN."""
    for flow in flows:
        with visiting_network(lab.pid(flow.source.node)):
            sender = socket.socket(type=socket.SOCK_DGRAM if flow.key.protocol == UDP else socket.SOCK_STREAM)
        with sender:
            sender.setblocking(False)
            sender.bind(("", flow.key.source_port))
            sender.connect_ex((str(IPv4Address(flow.key.destination)), flow.key.destination_port))
            if flow.key.protocol == UDP:
                sender.send(bytes(32))


def compare(lab, load):
    taps, flows = Taps(lab), [trace.flow for trace in load.traces]
    send(lab, flows)
    return [trace.way for trace in load.traces], taps.ways(flows)


def on_our_switches(bundle, on):
    emulation, network = lab_named(on).emulation(bundle, Settings()), P4Network(bundle)
    before = Load(walk(random_flows(network), network, network.links), network.links)
    results = [compare(emulation.network, load) for load in (before, pin_ports(before, network))]
    planned, taps = planned_flows(bundle.plan, network).flows, Taps(emulation.network)
    assert all(outcome.ok for outcome in run_jobs(emulation, make_jobs(bundle.plan, {}, 0)))
    return [*results, ([trace.way for trace in walk(planned, network, network.links)], taps.ways(planned))]


def check_our_switches(on, *kinds):
    bundle = compile_text(FABRIC.format(*kinds))
    assert {each.choices[0].algorithm for each in bundle.plan.collectives} >= {"ring", "doubling"}
    assert bundle.plan.groups[0].trees
    lab_named(on).emulation.prepare(bundle)
    results = isolated(on_our_switches, bundle, on)
    for traced, captured in results:
        assert traced == captured
    assert len({link for way in results[0][0] for link in way}) == 2 * len(bundle.plan.fabric.links)
