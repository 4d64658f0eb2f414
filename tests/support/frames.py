"""RoCE frames made and judged by scapy, which shares no code with the product."""

import struct

from scapy.contrib.roce import AETH, BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.packet import Raw

from epic.ir.wire import PROCESSOR_PORT

SEND_ONLY_WITH_IMMEDIATE, ACKNOWLEDGE = 0x05, 0x11
SIZES = (0, 4, 8, 16, 32, 64, 128, *range(256, 4097, 256))
ADD, MAX, OR, XOR = range(4)


def ethernet():
    return Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")


def roce(source, destination, body=b"", tos=0, **bth):
    ip = IP(src=source, dst=destination, tos=tos)
    return bytes(ethernet() / ip / UDP(sport=50000, chksum=0) / BTH(**bth) / body)


def tagged(frame, vlan):
    return frame[:12] + struct.pack("!HH", 0x8100, vlan) + frame[12:]


def immediate(size, operation=ADD, lane_bits=32, last=0, receiver=None, check=0):
    fields = operation << 29 | (8, 16, 32, 64).index(lane_bits) << 27 | SIZES.index(size) << 22 | last << 21
    return fields | (0 if receiver is None else 1 << 20 | receiver << 8) | check


def has_valid_icrc(frame):
    packet = Ether(frame)
    packet[BTH].icrc = None
    return bytes(packet) == frame


def payload_of(frame):
    """Of a step."""
    return bytes(Ether(frame)[BTH].payload)[4:]


class Peer:
    """The far end of one of a switch's tree edges."""

    def __init__(self, port, address, switch_address, switch_qpn):
        self.port, self.ends, self.qpn = port, (address, switch_address), switch_qpn

    def step(self, psn, payload, tos=0, **fields):
        body = struct.pack("!I", immediate(**{"size": len(payload)} | fields)) + payload
        return self.port, roce(*self.ends, Raw(body), tos, opcode=SEND_ONLY_WITH_IMMEDIATE, dqpn=self.qpn, psn=psn)

    def ack(self, psn, syndrome=0x1F):
        return self.port, roce(*self.ends, AETH(syndrome=syndrome), opcode=ACKNOWLEDGE, dqpn=self.qpn, psn=psn)


def generator_for(peer):
    """The switch's packet generator, speaking of that peer's edge."""
    return Peer(PROCESSOR_PORT, peer.ends[1], peer.ends[1], peer.qpn)


def peers_of(plan, switch):
    """The children of a switch in the first tree, and its parent or None."""
    ports = {(link.a, link.b): link.a_port for link in plan.fabric.links}
    ports |= {(link.b, link.a): link.b_port for link in plan.fabric.links}
    address, children, parent = plan.addresses, [], None
    for edge in plan.groups[0].trees[0].edges:
        if edge.parent == switch:
            children.append(Peer(ports[switch, edge.path[-2]], address[edge.child], address[switch], edge.parent_qpn))
        if edge.child == switch:
            parent = Peer(ports[switch, edge.path[1]], address[edge.parent], address[switch], edge.child_qpn)
    return children, parent
