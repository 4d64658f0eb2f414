"""Finding an interface and its gateway, with the kernel at both ends of a veth pair as the judge."""

import json
import os
import socket
import subprocess
import time
from ipaddress import IPv4Address

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, Dot1Q, Ether

from epic.labs.mininet.isolation import isolated
from tests.support.common import need
from tests.support.frames import ethernet
from tests.support.internals import internals

OWN, GATEWAY, NOBODY = "192.0.2.10", "192.0.2.1", 65534


@pytest.fixture(autouse=True)
def _namespaces():
    need(tools=("ip", "bridge"), root=True)
    internals()


def ip(*commands):
    for command in commands:
        printed = subprocess.run(["ip", *command.split()], check=True, capture_output=True, timeout=30).stdout
    return printed


def wire():
    """Returns the MACs that the kernel gave to both ends. The far one is in a namespace of its own."""
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True, timeout=30)
    ip("netns add router", "link add name near up type veth peer name far netns router", "-n router link set far up")
    ip(f"address add {OWN}/24 dev near label near:1", f"-n router address add {GATEWAY}/24 dev far")
    return [json.loads(ip(show))[0]["address"] for show in ("-j link show near", "-j -n router link show far")]


def look_up(commands, address, toward, seconds=5.0):
    """Without privileges. Returns the interface's name with its MAC and the next hop's, or else the error."""
    c, ffi, macs = internals().c, internals().ffi, wire()
    ip("link set lo up", *commands)
    os.setuid(NOBODY)
    found, mac, error = ffi.new("host_interface *"), ffi.new("uint64_t *"), ffi.new("char[512]")
    started = time.monotonic()
    if c.interface_find(found, int(IPv4Address(address)), b"rank 3", error, len(error)) and c.interface_resolve(
        found, int(IPv4Address(toward)), round(seconds * 1e9), mac, error, len(error)
    ):
        return [ffi.string(found.name).decode(), *(n.to_bytes(6, "big").hex(":") for n in (found.mac, mac[0]))], macs
    return ffi.string(error).decode(), time.monotonic() - started


@pytest.mark.parametrize(
    ("commands", "toward"),
    [([], GATEWAY), ([f"route add default via {GATEWAY}"], "203.0.113.1")],
    ids=["on the link", "by a route"],
)
def test_both_macs_are_the_kernels(commands, toward):
    found, macs = isolated(look_up, commands, OWN, toward)
    assert found == ["near", *macs]


def test_a_static_neighbour_needs_no_answer():
    found, _ = isolated(look_up, ["neighbour add 192.0.2.9 lladdr 02:00:00:00:00:09 dev near"], OWN, "192.0.2.9")
    assert found[2] == "02:00:00:00:00:09"


def test_a_silent_gateway_is_named_in_time():
    error, seconds = isolated(look_up, [], OWN, "192.0.2.9", 0.3)
    assert error.startswith("the gateway 192.0.2.9 did not answer ARP on near within 0.3 s") and 0.3 <= seconds < 2.5


@pytest.mark.parametrize(
    ("commands", "address", "words"),
    [
        ([], "192.0.2.11", "no interface of this host has the address 192.0.2.11 of rank 3"),
        (["link set near down"], OWN, "near has no route to 192.0.2.1: Network is unreachable"),
    ],
)
def test_a_host_that_is_not_set_up_is_told_why(commands, address, words):
    assert isolated(look_up, commands, address, GATEWAY)[0] == words


def attached():
    c, ffi, macs = internals().c, internals().ffi, wire()
    owner, port, error = ffi.new("char[]", b"a reducer"), ffi.new("roce_port *"), ffi.new("char[512]")
    planned = {"address": int(IPv4Address(OWN)), "gateway": int(IPv4Address(GATEWAY)), "mac": 0x0200C000020A}
    endpoint = ffi.new("roce_endpoint *", {**planned, "owner": owner, "timeout_ns": 5 * 10**9})
    assert c.roce_port_attach(port, endpoint, ffi.NULL, error, len(error))
    accepted = subprocess.run(["bridge", "fdb", "show", "dev", "near"], capture_output=True, text=True, timeout=30)
    return [n.to_bytes(6, "big").hex(":") for n in (port.mac, port.gateway_mac)], macs, accepted.stdout


def test_a_port_sends_with_the_real_macs_and_also_receives_for_the_planned_one():
    used, macs, accepted = isolated(attached)
    assert used == macs and "02:00:c0:00:02:0a" in accepted


def forwarded(frames):
    c, ffi = internals().c, internals().ffi
    ip("link add name near up type veth peer name far", "link set far up")
    port, length, received = ffi.new("packet_port *"), ffi.new("size_t *"), []
    assert c.port_open_forwarding(port, b"far", 1514, 64) == 0
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
        for frame in frames:
            sender.sendto(frame, ("near", 0))
    deadline = time.monotonic() + 5
    while len(received) < len(frames) and time.monotonic() < deadline:
        if frame := c.port_peek(port, length):
            received.append(ffi.buffer(frame, length[0])[:])
            c.port_release(port)
    return received


def test_a_forwarding_port_gets_arp_and_puts_tags_back():
    full = IP(src=OWN, dst=GATEWAY) / UDP() / bytes(1472)
    asking = ARP(hwsrc="02:00:00:00:00:01", psrc=OWN, pdst=GATEWAY)
    packets = (full, Dot1Q(vlan=100, prio=3) / full, asking, Dot1Q(vlan=4094) / asking)
    frames = [bytes(ethernet() / packet) for packet in packets]
    assert [Ether(frame).type for frame in frames] == [0x800, 0x8100, 0x806, 0x8100]
    assert isolated(forwarded, frames) == frames
