"""The same frames into BMv2 and into the embedded switch must bring the same frames out."""

import random
import select
import socket
import struct
import subprocess
from collections import Counter
from dataclasses import replace

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.l2 import ARP, Dot1Q, Ether

from epic.emit.bundle import Bundle
from epic.ir.entries import TableEntry
from epic.ir.plan import Route
from epic.ir.topology import Topology
from epic.ir.wire import PROCESSOR_PORT
from epic.labs.mininet.bmv2 import Bmv2Switch, compile_programs
from epic.labs.mininet.isolation import isolated
from epic.labs.switches import start_switches
from epic.softswitch.switch import EmbeddedSwitch, load_program
from epic.support.stored import to_json
from epic.targets.bmv2.compiler import compile_program
from tests.support.common import EXAMPLES, compile_text, need
from tests.support.frames import ethernet, tagged
from tests.support.ordinary import LABELS_SOURCES, MARKER, RULES, merged_example, order
from tests.support.site import A_MAC, GATEWAY, OWN, SITE, A, B, C, from_a, from_c
from tests.support.traffic import arrivals

ETH_P_ALL, SOL_PACKET, PACKET_AUXDATA, HAS_VLAN = 3, 263, 8, 1 << 4
IPV6 = b"\x86\xdd"
MARK = b"all before this has been processed"


def start_bmv2(compiled, entries, ports):
    links = {}
    for port in ports:
        script = f"link add eth{port} mtu 9000 type veth peer name far{port} mtu 9000\nlink set eth{port} up\n"
        subprocess.run(
            ["ip", "-batch", "-"], input=f"{script}link set far{port} up\nlink set lo up\n", text=True, check=True
        )
        # With offloads on, libpcap holds only a few frames.
        subprocess.run(["ethtool", "-K", f"eth{port}", "tx", "off", "gso", "off"], check=True, capture_output=True)
        links[port] = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        links[port].setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
        links[port].bind((f"far{port}", ETH_P_ALL))
    return Bmv2Switch("s", list(ports), compiled, entries), links


def until_marker(link):
    """Linux takes a frame's tag off, and hands it over apart."""
    while True:
        assert select.select([link], [], [], 30)[0], "a marker is missing"
        frame, ((_, _, auxiliary),), _, _ = link.recvmsg(65536, 64)
        status, *_, tag, protocol = struct.unpack("IIIHHHH", auxiliary)
        if frame.endswith(MARK):
            return
        if frame[12:14] != IPV6:
            yield frame[:12] + struct.pack("!HH", protocol, tag) + frame[12:] if status & HAS_VLAN else frame


def through_bmv2(compiled, entries, frames, markers, counted):
    switch, links = start_bmv2(compiled, entries, markers)
    results = []
    for port, frame in frames:
        for each in (frame, *markers[port]):
            links[port].send(each)
        results.append([(out, each) for out, link in links.items() for each in until_marker(link)])
    return results, list(map(switch.direct_count, counted))


def compare(switch, compiled, entries, frames, markers, counted=()):
    """After each frame, the markers of its port go in, and one out by every port. That keeps the frames in order."""
    need(modules=["p4runtime_sh"], root=True)
    theirs, counts = isolated(through_bmv2, compiled, entries, frames, markers, counted)
    for (port, frame), expected in zip(frames, theirs, strict=True):
        # The order of a multicast group's replicas is not defined.
        assert sorted(switch.process(port, frame)) == sorted(expected), frame.hex()
    assert list(map(switch.direct_count, counted)) == counts and all(packets for packets, _ in counts)
    return theirs


def compare_bundle(bundle, name, frames, vlans=None, counted=()):
    switch, vlans = start_switches(bundle)[name], vlans or {}
    found = markers_for(bundle, name, switch)
    markers = {
        port: [tagged(each, vlans[port]) if port in vlans else each for each in found.values()] for port in found
    }
    return compare(switch, compile_programs(bundle)[name], bundle.entries(name), frames, markers, counted)


def with_processor_route(bundle, name):
    plan = bundle.plan
    routes = (*plan.routes[name], Route(f"{plan.addresses[name]}/32", (PROCESSOR_PORT,)))
    return Bundle.from_plan(replace(plan, routes=plan.routes | {name: routes}))


def markers_for(bundle, name, switch):
    found = {}
    for source_port in range(20):
        for address in bundle.plan.addresses.values():
            frame = bytes(ethernet() / IP(src="10.9.9.9", dst=address) / UDP(sport=source_port, dport=9) / MARK)
            found |= {port: frame for port, _ in switch.process(PROCESSOR_PORT, frame)}
    assert len(found) == len(Topology(bundle.plan.fabric).ports[name]) + 1
    return dict(sorted(found.items()))


@pytest.mark.parametrize("mode", ["translated", "augmented"])
@pytest.mark.parametrize(("name", "seed"), [("leaf0", 1), ("spine0", 2)])
def test_same_frames_out(name, seed, mode):
    text = (EXAMPLES / "pod.epic").read_text().replace("= node[*]", "= node[*] { window = 4, first_psn = 16777100 }")
    group = compile_text(text).plan.groups[0].name
    text += f"""collective shards = reduce_scatter(sum) of int32[8Mi] over {group}
        collective weights = allgather of int32[1Mi] over {group} {{ overlaps = shards }}"""
    bundle = compile_text(text, mode=mode)
    assert bundle.plan.groups[0].trees[0].exchanges
    # A route to the processor's port, so that it too can be sent a marker.
    bundle = with_processor_route(bundle, name)
    theirs = compare_bundle(bundle, name, list(arrivals(bundle.plan, name, seed, steps=300)))
    # Steps completed to the very end. Not all show as several frames, since multicast skips edges that are behind.
    assert sum(len(each) > 1 for each in theirs) > 200 and any(len(each) > 1 for each in theirs[-50:])


@pytest.mark.parametrize("mode", ["translated", "augmented"])
def test_same_tags_arp_and_ping(mode):
    bundle, generator = with_processor_route(compile_text(SITE, mode=mode), "s"), random.Random(3)
    frames = [from_c(IP(src=C, dst=A) / each) for each in (TCP(), UDP(dport=9), ICMP())]
    for port, frame in arrivals(bundle.plan, "s", 4, steps=80):
        # Linux drops a frame that ends right after its tag.
        if len(frame) > 20:
            if generator.random() < 0.1:
                frames.append((port, tagged(frame, generator.choice([0, 7, 100]))))
            frames.append((port, tagged(frame, 100) if port < 3 else frame))
        source, target = generator.choices([A, A, B, C, GATEWAY, OWN, "0.0.0.0", "198.18.0.1"], k=2)
        arp = ARP(op=generator.choice([1, 1, 2]), hwsrc=A_MAC, psrc=source, pdst=target)
        ping = IP(src=source, dst=target) / ICMP(type=generator.choice([8, 8, 0])) / generator.randbytes(5)
        if generator.random() < 0.3:
            frames.append(generator.choice([from_a, from_c])(generator.choice([arp, ping])))
    sent = [Ether(frame) for each in compare_bundle(bundle, "s", frames, {1: 100, 2: 100}) for _, frame in each]
    assert {packet[ARP].op for packet in sent if ARP in packet} == {1, 2}
    assert any(ICMP in packet and packet[IP].src == GATEWAY and packet[ICMP].type == 0 for packet in sent)
    assert sum(Dot1Q in packet and packet[Dot1Q].type == 0x800 and packet[IP].src == OWN for packet in sent) > 100


@pytest.mark.parametrize("mode", ["translated", "augmented"])
def test_same_frames_out_of_the_merged_example(mode):
    bundle = merged_example("node[0:3] { window = 4 }", mode=mode)
    entries = bundle.entries("tor")
    entries.tables.append(TableEntry("fib", {"hdr.ipv4.dstAddr": "192.0.2.1/32"}, "forward", {"port": PROCESSOR_PORT}))
    bundle = Bundle(bundle.plan, bundle.files | {"switch/tor.entries.json": to_json(entries)})
    telnet = [IP(src=f"192.0.2.{10 + host}", dst="192.0.2.12") / TCP(dport=23) for host in range(4)]
    frames = [(1, bytes(ethernet() / Dot1Q(vlan=5) / Dot1Q(vlan=6) / each)) for each in telnet]
    frames += [(4, bytes(ethernet() / IP(src="192.0.2.13", dst="192.0.2.12") / UDP(dport=9)))]
    frames += arrivals(bundle.plan, "tor", 5, steps=100)
    theirs = compare_bundle(bundle, "tor", frames, counted=entries.of_table("acl"))
    assert list(map(len, theirs[:5])) == [1, 0, 0, 0, 0] and sum(len(each) > 1 for each in theirs) > 50


def test_same_frames_out_of_an_ordinary_program():
    switch, generator = EmbeddedSwitch(load_program("labels.p4", *LABELS_SOURCES)), random.Random(6)
    switch.install(RULES)
    frames = []
    for _ in range(600):
        labels = generator.choices([1, 4, 5, 6, 8, 127], [5, 5, 5, 5, 5, 1], k=generator.randrange(1, 5))
        frame = order(generator.randrange(8), generator.randrange(4), labels)
        frames.append((1, frame[: generator.randrange(14, 24)] if generator.random() < 0.1 else frame))
    markers = {port: [order(MARKER, out, [], MARK) for out in (1, 2)] for port in (1, 2)}
    # The first rule is hidden by the second.
    theirs = compare(switch, compile_program(*LABELS_SOURCES), RULES, frames, markers, RULES.tables[1:])
    assert {frame[16] for each in theirs for _, frame in each} >= {12, 21, 66, 100, 101, 201, 202}


def flood(compiled, entries, frames, marker):
    switch, links = start_bmv2(compiled, entries, [1, 2])
    sent = []
    for _ in range(100):
        for frame in (*frames, marker):
            links[1].send(frame)
        sent += until_marker(links[2])
    del switch
    return sent


def test_bmv2_marks_by_its_own_queues():
    need(modules=["p4runtime_sh"], root=True)
    bundle = compile_text("group g = 2 ranks\ncollective c = barrier over g", target="plain")
    entries = bundle.entries("switch0")
    for entry in entries.of_table("marking.thresholds"):
        entry.parameters.update(low=0, high=1)

    def packet(ecn, ttl=64, data=b"data"):
        return IP(src="10.0.0.2", dst="10.0.0.3", tos=ecn, ttl=ttl) / UDP(dport=9) / data

    frames, marker = [bytes(ethernet() / packet(ecn)) for ecn in (0, 2)] * 20, bytes(ethernet() / packet(0, data=MARK))
    sent = Counter(
        frame[14:] for frame in isolated(flood, compile_programs(bundle)["switch0"], entries, frames, marker)
    )
    unable, unmarked, marked = (sent[bytes(packet(ecn, ttl=63))] for ecn in (0, 2, 3))
    assert marked and unable == unmarked + marked == 2000
