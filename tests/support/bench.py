"""One embedded switch that is fed frame by frame."""

from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from epic.labs.switches import start_switches
from tests.support.frames import has_valid_icrc, payload_of, peers_of

ONE, TWO, THREE = (number.to_bytes(4, "big") for number in (1, 2, 3))


class Bench:
    def __init__(self, bundle, name):
        self.bundle, self.switch = bundle, start_switches(bundle)[name]
        self.children, self.parent = peers_of(bundle.plan, name)

    def __call__(self, arrival):
        """The port and payload of each frame that comes out."""
        frames = self.switch.process(*arrival)
        assert all(has_valid_icrc(frame) for _, frame in frames)
        return [(port, payload_of(frame)) for port, frame in frames]


CAPABLE, MARKED = 2, 3
# On either chip, ports 1 and 32 of the front panel are in different pipes.
PAIR = """fabric f { switch s host a, b  link a -- s  link b -- s { right_port = 32 } }
group g = a, b { window = 1 }
collective c = allreduce(sum) of int32[*] over g"""


def with_class(arrival, ecn):
    port, frame = arrival
    packet = Ether(frame)
    packet[IP].tos, packet[IP].chksum = 26 << 2 | ecn, None
    return port, bytes(packet)
