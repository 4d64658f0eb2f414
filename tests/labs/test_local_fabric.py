"""The links between ranks and the local fabric."""

import random
import socket
import struct
from collections import deque
from functools import cache
from ipaddress import IPv4Address

import numpy as np
import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from epic.runtime.binding import library_path, runtime_includes
from epic.support.headers import Library
from tests.support.managed import ROOM_FOR_TWO, job, on_ranks

RING_BYTES = 1 << 14


@cache
def library():
    return Library(library_path(), ["frame_ring.h"], runtime_includes())


class Ring:
    def __init__(self):
        self.c, self.ffi = library().c, library().ffi
        self.memory = np.zeros(self.c.FRAME_RING_HEAD_BYTES + RING_BYTES + 64, np.uint8)
        self.memory = self.memory[-self.memory.ctypes.data % 64 :][: self.c.FRAME_RING_HEAD_BYTES + RING_BYTES]
        view = self.c.frame_ring_at(self.ffi.from_buffer("uint8_t[]", self.memory), RING_BYTES)
        self.writer, self.reader = (self.ffi.new("frame_ring *", view) for _ in range(2))

    def write(self, frame):
        if room := self.c.frame_ring_reserve(self.writer, len(frame)):
            self.ffi.memmove(room, frame, len(frame))
            self.c.frame_ring_commit(self.writer, len(frame))
        return bool(room)

    def read(self):
        length = self.ffi.new("size_t *")
        if not (start := self.c.frame_ring_peek(self.reader, length)):
            return None
        assert int(self.ffi.cast("uintptr_t", start)) + length[0] <= self.memory.ctypes.data + self.memory.size
        frame = self.ffi.buffer(start, length[0])[:]
        self.c.frame_ring_release(self.reader, length[0])
        return frame


def test_a_ring_is_a_queue():
    ring, chance, expected, refusals = Ring(), random.Random(0), deque(), 0
    for _ in range(5000):
        if chance.random() < 0.5:
            assert ring.read() == (expected.popleft() if expected else None)
        elif ring.write(frame := chance.randbytes(chance.choice([1, 58, 59, chance.randrange(1, 4200)]))):
            expected.append(frame)
            ring.c.frame_ring_publish(ring.writer)
        else:
            refusals += 1
            assert sum(len(each) + 70 for each in expected) > RING_BYTES - 2 * 4300
    assert refusals


def test_a_reader_is_woken_once_and_only_if_it_has_asked():
    ring = Ring()
    assert ring.write(b"a") and not ring.c.frame_ring_publish(ring.writer) and ring.read()
    assert ring.c.frame_ring_ask_for_waking(ring.reader)
    assert [ring.write(b"b") and ring.c.frame_ring_publish(ring.writer) for _ in range(2)] == [True, False]
    assert not ring.c.frame_ring_ask_for_waking(ring.reader)


def test_a_ring_that_was_scribbled_on_is_not_left():
    for seed in range(20):
        ring, chance = Ring(), np.random.default_rng(seed)
        ring.memory[:] = chance.integers(0, 256, ring.memory.size) * (chance.random(ring.memory.size) < 0.3)
        for _ in range(300):
            ring.read()  # It checks the bounds.
        assert ring.reader.own


def test_ranks_of_the_first_release_use_the_socket_alone(cluster, tmp_path):
    site = cluster()
    addresses = [site.manager._ledger.base.addresses[host] for host in ("h0", "h1")]
    frame = Ether() / IP(src=addresses[0], dst=addresses[1]) / UDP(dport=4791) / BTH(opcode=100, dqpn=0x4200)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as a, socket.socket(a.family, a.type) as b:
        for end, address in ((b, addresses[1]), (a, addresses[0])):
            end.settimeout(30)
            end.connect(str(tmp_path / "f"))
            end.send(struct.pack("II", int(IPv4Address(address)), 0x4200))
        for _ in range(3):
            a.send(bytes(Ether(dst="02:00:00:00:00:01", src="02:00:00:00:00:02") / frame.payload))
        assert [bytes(Ether(b.recv(5000))[UDP]) for _ in range(3)] == [bytes(Ether(bytes(frame))[UDP])] * 3


@pytest.mark.parametrize("rate", ["100Gbps", "1Gbps"])
def test_more_than_a_ring_holds_is_not_lost(cluster, rate):
    spec = ROOM_FOR_TWO.replace("-- s }", f"-- s {{ rate = {rate} }} }}")
    rows = np.random.default_rng(0).integers(0, 99, (3, 3, 400_000), np.int32)
    with job(cluster(spec=spec).address, "a") as comms:
        parts = on_ranks(lambda comm: comm.alltoall(rows[comm.rank]), comms)
        assert all(comm.counters.retransmissions < comm.counters.packets_sent / 20 for comm in comms)
    assert (np.array(parts) == rows.swapaxes(0, 1)).all()
