"""Traced paths against the packets that really arrive on each link, of our switches and of Linux routers."""

import json
import random
import socket
import subprocess
import time
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from epic.labs.mininet.emulation import Emulation, prepare
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.network import require_mininet
from epic.labs.mininet.processes import visiting_network
from epic.labs.mininet.routers import RoutedNetwork
from epic.labs.mininet.run import run_jobs
from epic.labs.settings import Settings
from epic.labs.workload.jobs import make_jobs
from epic.tools.trace.flows import TCP, UDP, FiveTuple, Flow
from epic.tools.trace.imbalance import Load
from epic.tools.trace.linux import LinuxNetwork
from epic.tools.trace.p4 import P4Network
from epic.tools.trace.pin_ports import pin_ports
from epic.tools.trace.pin_routes import pin_routes
from epic.tools.trace.planned import planned_flows
from epic.tools.trace.walk import walk
from tests.support.common import EPICC, compile_text, need_mininet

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


@pytest.fixture(autouse=True)
def _mininet():
    need_mininet()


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
    emulation, network = Emulation(bundle, on, Settings()), P4Network(bundle)
    before = Load(walk(random_flows(network), network, network.links), network.links)
    results = [compare(emulation.network, load) for load in (before, pin_ports(before, network))]
    planned, taps = planned_flows(bundle.plan, network).flows, Taps(emulation.network)
    assert all(outcome.ok for outcome in run_jobs(emulation, make_jobs(bundle.plan, {}, 0)))
    return [*results, ([trace.way for trace in walk(planned, network, network.links)], taps.ways(planned))]


def check_our_switches(on, *kinds):
    bundle = compile_text(FABRIC.format(*kinds))
    assert {each.choices[0].algorithm for each in bundle.plan.collectives} >= {"ring", "doubling"}
    assert bundle.plan.groups[0].trees
    prepare(bundle, on)
    results = isolated(on_our_switches, bundle, on)
    for traced, captured in results:
        assert traced == captured
    assert len({link for way in results[0][0] for link in way}) == 2 * len(bundle.plan.fabric.links)


@pytest.mark.parametrize("kinds", [("bmv2", "engine"), ("tofino", "tofino")])
def test_paths_on_our_switches(kinds):
    check_our_switches("mininet", *kinds)


def on_linux(plan):
    lab = RoutedNetwork(plan, Settings())
    network = LinuxNetwork(plan, lab.prefix)
    before = Load(walk(random_flows(network), network, network.links), network.links)
    few = Load(before.traces[:16], network.links)  # Many flows to few addresses leave routes little to choose.
    pinned, (routed, routes) = pin_ports(before, network), pin_routes(few, network)
    results = [compare(lab, before), compare(lab, pinned)]
    for route, command in zip(routes, network.commands(routes), strict=True):
        lab.configure(route.switch, "ip", [command.removeprefix("ip ")])
    return [*results, compare(lab, routed)], pinned.fim - before.best_fim, few.badness, routed.badness


def test_paths_on_linux_routers_before_and_after_each_kind_of_pinning():
    plan = compile_text(FABRIC.format("plain", "plain"), mode="host").plan
    require_mininet(plan, {})
    results, above_best, unrouted, routed = isolated(on_linux, plan)
    for traced, captured in results:
        assert traced == captured
    assert above_best == pytest.approx(0) and routed < unrouted


# A network that someone else built: its own addresses and interface names, and a bridge in one rack.
RACKS = """fabric racks { switch tor[2] switch spine[2] host gpu[4]
    link tor[*] -- spine[*]  link gpu[0:2] -- tor[0]  link gpu[2:4] -- tor[1] }
group g = gpu[*]  collective c = allreduce(sum) of int32[1Mi] over g"""
BUILD = """
mount -t tmpfs tmpfs /run
for n in tor0 tor1 spine0 spine1 gpu0 gpu1 gpu2 gpu3; do ip netns add $n; ip -n $n link set lo up; done
cable() { ip -n $1 link add $2 up type veth peer name $4 netns $3; ip -n $3 link set $4 up; }
for t in 0 1; do for s in 0 1; do
    cable tor$t swp$((s + 1)) spine$s swp$((t + 1))
    ip -n tor$t address add 172.16.1$t$s.0/31 dev swp$((s + 1))
    ip -n spine$s address add 172.16.1$t$s.1/31 dev swp$((t + 1))
    ip -n spine$s route add 192.168.$t.0/24 via 172.16.1$t$s.0
done; done
ip -n tor1 link add rack up type bridge
ip -n tor1 address add 192.168.1.1/24 dev rack
for g in 0 1 2 3; do
    cable tor$((g / 2)) swp$((g % 2 + 3)) gpu$g ens7
    ip -n gpu$g address add 192.168.$((g / 2)).1$g/24 dev ens7
done
for p in 3 4; do ip -n tor1 link set swp$p master rack; ip -n tor0 route add 192.168.0.1$((p - 3)) dev swp$p; done
for t in 0 1; do ip -n tor$t route add default nexthop via 172.16.1${t}0.1 nexthop via 172.16.1${t}1.1; done
for n in tor0 tor1 spine0 spine1; do ip netns exec $n sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'; done
"""
SWAP_CABLES = """
rename() { ip -n tor0 link set $1 down; ip -n tor0 link set $1 name $2; ip -n tor0 link set $2 up; }
rename swp1 spare; rename swp2 swp1; rename spare swp2
ip -n tor0 route replace default via 172.16.100.1
"""
POLICY = "for n in tor0 tor1; do ip netns exec $n sh -c 'echo {} > /proc/sys/net/ipv4/fib_multipath_hash_policy'; done"


def as_a_user(directory, steps):
    """Each step is a change to the network, and the arguments of the command that follows it."""
    results = []
    for script, arguments in steps:
        subprocess.run(["sh", "-ec", script], check=True, timeout=60)
        command = [*EPICC, "trace", f"{directory}/racks.epic", "--json", "--routers", "ip netns exec {}", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=100)
        results.append((done.returncode, json.loads(done.stdout) if done.stdout else done.stderr))
    return results


def test_routers_in_a_users_own_namespaces(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    (tmp_path / "racks.epic").write_text(RACKS)
    rows = [f"192.168.0.10,192.168.1.1{2 + port % 2},udp,{port},4791" for port in range(50000, 50016)]
    (tmp_path / "flows.csv").write_text("\n".join(["src,dst,proto,sport,dport", *rows]))
    flows, saved = ["--flows", tmp_path / "flows.csv"], tmp_path / "routes.csv"
    faults = "ip -n spine0 route add blackhole 192.168.1.12; ip -n spine1 route add 192.168.1.12 via 172.16.101.0"
    steps = [
        (BUILD + POLICY.format(0), [*flows, "--by=routes", "-o", saved]),
        (POLICY.format(1), [*flows, "--pin"]),
        ("", []),
        (faults, flows),
        ("for p in 1 2 3 4; do ip -n tor0 link add eth$p type bridge; done", flows),
        ("", [*flows, "--interfaces", "swp{}"]),
        (SWAP_CABLES, [*flows, "--interfaces", "swp{}"]),
    ]
    by_routes, by_ports, planned, broken, unclear, named, miswired = isolated(as_a_user, tmp_path, steps)

    assert by_routes[0] == 0 and "leaves out source ports" in by_routes[1]["notes"][0]
    if by_routes[1]["collisions"]:  # The kernel's seed is random, and may have split the two destinations.
        assert "tor0,ip route replace 192.168.1.12/32 via 172.16.10" in saved.read_text()
    assert not by_routes[1]["pinned"]["collisions"]
    assert {flow["path"][-1] for flow in by_ports[1]["flows"]} == {"gpu2", "gpu3"}
    assert [link["flows"] for link in by_ports[1]["pinned"]["links"] if link["from"] == "tor0"][:2] == [8, 8]
    assert {flow["source"] for flow in planned[1]["flows"]} == {f"192.168.{g // 2}.1{g}" for g in range(4)}
    assert planned[1]["ok"]
    assert broken[0] == 1 and named == broken
    for flow in broken[1]["flows"]:
        fate = {"spine0": "black hole", "spine1": "loop"}[flow["path"][2]]
        assert flow["fate"] == (fate if flow["destination"].endswith("12") else "delivered")
    assert unclear[0] == 2 and "could be 'eth1' and 'swp1'" in unclear[1]
    assert miswired[0] == 2 and "the fabric has spine1 on swp2 of tor0, but the gateway there is spine0" in miswired[1]
