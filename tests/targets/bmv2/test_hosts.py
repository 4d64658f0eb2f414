"""VLANs, ARP, ping and learning, frame by frame, on the embedded switch."""

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.l2 import ARP, Dot1Q, Ether

from epic.ir.entries import format_mac
from epic.labs.switches import start_switches
from tests.support.bench import ONE, THREE, TWO
from tests.support.common import compile_text
from tests.support.frames import ACKNOWLEDGE, has_valid_icrc, payload_of, peers_of, tagged
from tests.support.site import A_MAC, BROADCAST, GATEWAY, OWN, OWN_MAC, SITE, A, B, C, from_a, from_c


@pytest.fixture(params=["bmv2", "engine", "plain"])
def switch(request):
    return start_switches(compile_text(SITE, target=request.param))["s"]


def to_a(packet, mac=A_MAC, priority=0):
    return [(1, bytes(Ether(src=OWN_MAC, dst=mac) / Dot1Q(vlan=100, prio=priority) / packet))]


@pytest.mark.parametrize("address", [GATEWAY, OWN, B, C])
def test_arp_is_answered_for_the_switch_and_for_what_lies_behind_it(switch, address):
    port, frame = from_a(ARP(hwsrc=A_MAC, psrc=A, pdst=address))
    assert switch.process(port, frame + bytes(18)) == to_a(ARP(op=2, hwsrc=OWN_MAC, psrc=address, hwdst=A_MAC, pdst=A))


@pytest.mark.parametrize(
    "fields",
    [
        {"psrc": "0.0.0.0", "pdst": A},
        {"psrc": B, "pdst": B},
        {"psrc": A, "pdst": "198.18.0.1"},
        {"psrc": A, "pdst": GATEWAY, "op": 2},
        {"psrc": A, "pdst": GATEWAY, "hwtype": 6, "hwlen": 6},
    ],
    ids=["a probe for its own address", "an announcement", "no route", "a reply", "not Ethernet"],
)
def test_other_arp_is_dropped(switch, fields):
    assert switch.process(*from_a(ARP(hwsrc=A_MAC, **fields))) == []


@pytest.mark.parametrize("address", [GATEWAY, OWN])
@pytest.mark.parametrize("data", [b"", b"hello", b"\xf7\xff", b"\xff\x00"])
def test_ping_is_answered(switch, address, data):
    reply = switch.process(*from_a(IP(src=A, dst=address, ttl=1) / ICMP() / data))
    assert reply == to_a(IP(src=address, dst=A) / ICMP(type=0) / data)


def test_a_tag_comes_off_and_goes_on(switch):
    out = switch.process(*from_a(IP(src=A, dst=C) / ICMP()))
    assert out == [(3, bytes(Ether(src=OWN_MAC, dst="02:00:00:00:0c:0c") / IP(src=A, dst=C, ttl=63) / ICMP()))]
    back = switch.process(*from_c(IP(src=C, dst=A, tos=26 << 2) / TCP()))
    assert back == to_a(IP(src=C, dst=A, tos=26 << 2, ttl=63) / TCP(), priority=3)


@pytest.mark.parametrize(("port", "vlan", "passes"), [(1, None, 0), (1, 0, 0), (1, 101, 0), (3, 100, 0), (3, 0, 1)])
def test_only_the_ports_vlan_is_let_in(switch, port, vlan, passes):
    frame = bytes(Ether(src=A_MAC, dst=OWN_MAC) / IP(src=A, dst=B) / UDP())
    assert len(switch.process(port, frame if vlan is None else tagged(frame, vlan))) == passes


def test_a_silent_host_is_reached_and_then_learnt(switch):
    datagram, segment = (IP(src=C, dst=A) / each / b"data" for each in (UDP(), TCP()))
    assert switch.process(*from_c(datagram)) == to_a(IP(src=C, dst=A, ttl=63) / UDP() / b"data", BROADCAST)
    assert switch.process(*from_c(segment)) == to_a(ARP(hwsrc=OWN_MAC, psrc=GATEWAY, pdst=A), BROADCAST)
    switch.process(*from_a(ARP(op=2, hwsrc=A_MAC, psrc=A, hwdst=OWN_MAC, pdst=GATEWAY)))
    assert switch.process(*from_c(segment)) == to_a(IP(src=C, dst=A, ttl=63) / TCP() / b"data")


@pytest.mark.parametrize(
    ("address", "mac", "is_learnt"),
    [(A, "0a:00:00:00:00:99", True), ("192.0.2.99", "0a:00:00:00:00:99", False), (A, "01:00:5e:00:00:01", False)],
)
def test_only_the_hosts_own_frames_change_its_mac(switch, address, mac, is_learnt):
    switch.process(*from_a(IP(src=A, dst=C) / UDP()))
    switch.process(*from_a(IP(src=address, dst=C) / UDP(), mac))
    ((_, frame),) = switch.process(*from_c(IP(src=C, dst=A) / UDP()))
    assert format_mac(int.from_bytes(frame[:6], "big")) == (mac if is_learnt else A_MAC)


@pytest.mark.parametrize("mode", ["translated", "augmented"])
def test_results_and_acks_have_each_ports_tag(mode):
    bundle = compile_text(SITE, mode=mode)
    switch, ((a, b, c), _) = start_switches(bundle)["s"], peers_of(bundle.plan, "s")
    assert switch.process(*a.step(0, THREE)) == []
    arrivals = [(peer.port, tagged(peer.step(0, data)[1], 100) + b"pad") for peer, data in ((a, ONE), (b, TWO))]
    arrivals += [c.step(0, bytes(4)), (a.port, tagged(a.ack(0)[1], 100))]
    results, acks = {}, 0
    for port, frame in (each for arrival in arrivals for each in switch.process(*arrival)):
        packet = Ether(frame)
        assert has_valid_icrc(frame) and len(packet[IP]) == packet[IP].len
        assert (packet[Dot1Q].vlan if Dot1Q in packet else None) == (None if port == c.port else 100)
        if packet[BTH].opcode == ACKNOWLEDGE:
            acks += 1
        else:
            results[port] = payload_of(frame)
    assert results == dict.fromkeys((1, 2, 3), THREE) and acks == (3 if mode == "augmented" else 1)
