"""GSO batches of frames on a veth pair, with Linux's own segmentation as the judge."""

import ctypes
import random
import select
import socket
import subprocess
from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from epic.labs.mininet.isolation import isolated
from tests.support.common import need
from tests.support.frames import ethernet, has_valid_icrc
from tests.support.internals import internals
from tests.support.softrc import End

UDP_SEGMENT, ETH_P_IP, CAP_NET_ADMIN, CAPABILITY_VERSION = 103, 0x800, 12, 0x20080522
SPLITTING_SHAPER = "tc qdisc add dev near root tbf rate 10gbit burst 3000 limit 1000000"


@pytest.fixture(autouse=True)
def _namespaces():
    need(tools=("ip", "tc", "ethtool"), root=True)
    if not internals().c.kernel_has_gso_batches():
        pytest.skip("GSO batches need Linux 6.2")


def wire(*commands):
    for command in ("ip link add near type veth peer far", "ip link set near up", "ip link set far up", *commands):
        subprocess.run(command.split(), check=True, capture_output=True)


class Port:
    def __init__(self, interface, slots=256):
        self._c, self._ffi = internals().c, internals().ffi
        self._port = self._ffi.new("packet_port *")
        assert self._c.port_open(self._port, interface.encode(), 1514, slots, self._ffi.NULL) == 0

    def send(self, frames):
        for frame in frames:
            self._ffi.memmove(self._c.port_reserve(self._port), frame, len(frame))
            self._c.port_commit(self._port, len(frame))
        self._c.port_flush(self._port)

    def receive(self):
        frames, length = [], self._ffi.new("size_t *")
        while select.select([self._port.socket], [], [], 0.5)[0]:
            frames.append(self._ffi.buffer(self._c.port_peek(self._port, length), length[0])[:])
            self._c.port_release(self._port)
        return frames


def carry(frames, *commands):
    """What a capture sees at the far end, and what a port there gets."""
    wire(*commands)
    far, captured = Port("far"), []
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap:
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        tap.bind(("far", ETH_P_IP))
        Port("near").send(frames)
        received = far.receive()
        while select.select([tap], [], [], 0)[0]:
            captured.append(tap.recv(1 << 16))
    return captured, received


def roce_frames():
    """Across the wrap of both the PSN and the IP identification."""
    end = End("10.0.0.1", "10.0.0.2", first_psn=2**24 - 9)
    for length in (*[1024] * 40, 5, 1024, 512, 512, 1024):
        end.send(random.Random(length).randbytes(length), immediate=7)
    return end.transmit()


def test_a_gso_batch_arrives_as_the_frames_that_were_sent():
    frames = roce_frames()
    captured, received = isolated(carry, frames)
    assert received == frames
    assert len(captured) <= 5


def test_linux_cuts_a_gso_batch_into_the_same_frames_with_valid_checksums():
    frames = roce_frames()[:32]
    captured, received = isolated(carry, frames, SPLITTING_SHAPER)
    assert [each[:40] + bytes(2) + each[42:] for each in captured] == frames
    assert all(has_valid_icrc(each) and each[40:42] != bytes(2) and each == with_checksum(each) for each in received)
    assert len(received) == len(frames)


def with_checksum(frame):
    packet = Ether(frame[:34]) / UDP(frame[34:42]) / frame[42:]
    packet[UDP].chksum = None
    return bytes(packet)


@pytest.mark.parametrize("feature", ["tx", "tx-udp-segmentation"])
def test_without_the_offload_frames_go_one_by_one(feature):
    frames = roce_frames()
    assert isolated(carry, frames, f"ethtool -K near {feature} off") == (frames, frames)


def udp_frame(number, payload):
    return bytes(ethernet() / IP(src="10.0.0.1", dst="10.0.0.2", id=number) / UDP(chksum=0) / payload)


def test_a_gso_batch_is_for_one_queue_pair():
    frames = [udp_frame(number, (number // 4).to_bytes(8, "big") + bytes(90)) for number in range(12)]
    captured, received = isolated(carry, frames)
    assert (len(captured), received) == (3, frames)


def carry_without_net_admin(frames):
    """Each frame of the port's ring needs room in the socket's buffer, and this ring is larger than Linux allows."""
    wire()
    far, libc = Port("far"), ctypes.CDLL(None)
    header, sets = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    sets[0] &= ~(1 << CAP_NET_ADMIN)
    assert libc.capset(header, sets) == 0
    Port("near", slots=int(Path("/proc/sys/net/core/rmem_max").read_text()) // 500).send(frames)
    return far.receive(), int(Path("/proc/net/dev").read_text().split("near:")[1].split()[9])


def test_a_port_without_room_for_gso_batches_sends_none():
    frames = roce_frames()
    received, packets = isolated(carry_without_net_admin, frames)
    assert received == frames and packets >= len(frames)


def test_frames_that_cutting_would_change_are_left_alone():
    generator, frames = random.Random(1), []
    for number in range(200):
        frame = bytearray(udp_frame(number, bytes(8) + generator.randbytes(91)))
        if number % 3 == 0:
            frame[generator.choice([*range(12), *range(14, 42)])] ^= 1 << generator.randrange(8)
        frames.append(bytes(frame))
    captured, received = isolated(carry, frames)
    assert received == frames
    assert len(captured) < len(frames)


def send_from_linux(messages):
    wire("ip address add 10.0.0.1/24 dev near", "ip neighbour add 10.0.0.2 lladdr 02:00:00:00:00:02 dev near")
    far = Port("far")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, 1001)
        for message in messages:
            sender.sendto(message, ("10.0.0.2", 9))
    return far.receive()


def test_what_linux_leaves_to_the_interface_is_done_on_arrival():
    single, long = b"odd", random.Random(2).randbytes(3500)
    frames = isolated(send_from_linux, [single, long])
    assert [each[42:] for each in frames] == [single, *(long[at : at + 1001] for at in range(0, len(long), 1001))]
    assert frames[0] == with_checksum(frames[0])
    for frame in frames[1:]:
        packet = Ether(frame)
        del packet[IP].len, packet[IP].chksum, packet[UDP].len
        assert bytes(packet) == frame and packet[UDP].chksum == 0
