"""VLANs, ARP, ping and learning on a Tofino, frame by frame."""

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.l2 import ARP, Dot1Q, Ether

from epic.ir.wire import PROCESSOR_PORT
from epic.labs.switches import start_switches
from tests.support.bench import ONE, THREE, TWO
from tests.support.common import ROUGH, compile_text, need_mininet, run_right
from tests.support.frames import ACKNOWLEDGE, has_valid_icrc, payload_of, peers_of, tagged
from tests.support.site import A_MAC, BROADCAST, GATEWAY, OWN, OWN_MAC, SITE, A, B, C, from_a, from_c
from tests.support.site_capture import check_capture, short_site

C_MAC = "02:00:00:00:0c:0c"
MODES = [("tofino", "translated"), ("tofino2", "translated"), ("tofino2", "augmented")]


@pytest.fixture(params=["tofino", "tofino2"])
def switch(request):
    return start_switches(compile_text(SITE, target=request.param))["s"]


def for_a(packet, mac=A_MAC, priority=0):
    return [(1, bytes(Ether(src=OWN_MAC, dst=mac) / Dot1Q(vlan=100, prio=priority) / packet))]


def mac_of_a(switch):
    ((_, frame),) = switch.process(*from_c(IP(src=C, dst=A) / UDP()))
    return Ether(frame).dst


def test_arp_is_answered_for_the_gateway_and_for_the_subnet(switch):
    for wanted in (GATEWAY, B):
        reply = ARP(op=2, hwsrc=OWN_MAC, psrc=wanted, hwdst=A_MAC, pdst=A)
        assert switch.process(*from_a(ARP(hwsrc=A_MAC, psrc=A, pdst=wanted))) == for_a(reply)
    ((port, frame),) = switch.process(*from_c(ARP(hwsrc=C_MAC, psrc=C, pdst=OWN)))
    assert (port, Ether(frame).dst, Ether(frame).payload.hwsrc) == (3, C_MAC, OWN_MAC)


def test_only_the_hosts_own_requests_are_answered(switch):
    request = {"hwsrc": A_MAC, "psrc": A, "pdst": GATEWAY}
    for change in ({"psrc": "0.0.0.0", "pdst": A}, {"pdst": A}, {"psrc": B}, {"op": 2}, {"hwtype": 6, "hwlen": 6}):
        assert switch.process(*from_a(ARP(**request | change))) == [], change
    port, frame = from_a(ARP(**request))
    assert switch.process(port, frame[:-1]) == []


def test_a_mac_is_learnt_from_the_hosts_own_arp_unless_it_is_named(switch):
    switch.process(*from_a(ARP(hwsrc="0a:00:00:00:00:99", psrc="192.0.2.99", pdst=GATEWAY)))
    assert mac_of_a(switch) == BROADCAST
    for mac in (A_MAC, "00:00:00:00:00:01", "0a:01:00:00:00:00"):
        switch.process(*from_a(ARP(hwsrc=mac, psrc=A, pdst=A), mac))
        assert mac_of_a(switch) == mac
    switch.process(*from_c(ARP(hwsrc=A_MAC, psrc=C, pdst=C)))
    out = switch.process(*from_a(IP(src=A, dst=C) / UDP()))
    assert out == [(3, bytes(Ether(src=OWN_MAC, dst=C_MAC) / IP(src=A, dst=C, ttl=63) / UDP()))]


def test_ping_is_answered_and_nothing_else_is(switch):
    for address in (GATEWAY, OWN):
        # These put the request's checksum on either side of the carry.
        for data in (b"", b"hello", b"\xff\xfe", b"\xff\x00"):
            reply = switch.process(*from_a(IP(src=A, dst=address, ttl=1) / ICMP() / data))
            assert reply == for_a(IP(src=address, dst=A, ttl=1) / ICMP(type=0) / data, BROADCAST)
    ends = {"src": A, "dst": GATEWAY}
    for packet in (IP(**ends) / ICMP(type=0), IP(**ends) / UDP(sport=0x0800), IP(**ends, flags="MF") / ICMP()):
        assert switch.process(*from_a(packet)) == []


def test_a_tag_has_the_priority_of_the_dscp(switch):
    out = switch.process(*from_c(IP(src=C, dst=A, tos=26 << 2) / TCP()))
    assert out == for_a(IP(src=C, dst=A, tos=26 << 2, ttl=63) / TCP(), BROADCAST, priority=3)


def test_each_port_takes_only_its_vlan(switch):
    frame = bytes(Ether(src=A_MAC, dst=OWN_MAC) / IP(src=A, dst=B) / UDP())
    frames = {None: frame} | {vlan: tagged(frame, vlan) for vlan in (0, 100, 101)}
    passed = {(port, vlan) for port in (1, 3) for vlan, each in frames.items() if switch.process(port, each)}
    assert passed == {(1, 100), (3, None), (3, 0)}


@pytest.mark.parametrize("lanes", [1, 64])
@pytest.mark.parametrize(("target", "mode"), MODES)
def test_tags_pass_through_aggregation(target, mode, lanes):
    """The tagged hosts are in two pipes, so their packets are also steered or handed over."""
    spec = SITE.replace("vlan = 100", "vlan = 100, right_port = 16")
    bundle = compile_text(spec, target=target, mode=mode)
    switch, ((a, b, c), _) = start_switches(bundle)["s"], peers_of(bundle.plan, "s")

    def in_vlan(arrival, vlan=100):
        return arrival[0], tagged(arrival[1], vlan)

    stray = a.step(0, THREE * lanes)
    arrivals = [stray, in_vlan(stray, 101), c.step(0, bytes(4 * lanes)), in_vlan(a.step(0, ONE * lanes))]
    arrivals += [in_vlan(b.step(0, TWO * lanes)), in_vlan(b.ack(0, 0x60))]
    results, acknowledged = {}, []
    for port, frame in (each for arrival in arrivals for each in switch.process(*arrival)):
        packet = Ether(frame)
        assert has_valid_icrc(frame) and len(packet[IP]) == packet[IP].len
        assert (packet[Dot1Q].vlan if Dot1Q in packet else None) == (100 if port in (a.port, b.port) else None)
        if packet[BTH].opcode == ACKNOWLEDGE:
            acknowledged.append(port)
        else:
            results[port] = payload_of(frame)
    assert results == dict.fromkeys((a.port, b.port, c.port), THREE * lanes)
    assert acknowledged == ([c.port, a.port, b.port, PROCESSOR_PORT] if mode == "augmented" else [b.port])


@pytest.mark.parametrize(("target", "mode"), MODES)
def test_the_site_is_right_under_faults_with_only_its_own_addresses_and_tags(target, mode, tmp_path):
    run_right(short_site(target=target, mode=mode), faults=ROUGH, pcap=tmp_path / "run.pcap")
    check_capture(tmp_path / "run.pcap")


def test_the_kernels_of_the_site_find_their_gateways(tmp_path):
    need_mininet()
    run_right(short_site(target="tofino", mode="translated"), on="mininet", pcap=tmp_path / "run.pcap")
    for macs in check_capture(tmp_path / "run.pcap").values():
        assert len(macs) == 1 and not min(macs).startswith("02:00:c")
