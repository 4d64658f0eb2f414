"""One reliable connection of the software transport, driven frame by frame with a clock that tests set."""

import ctypes
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Annotated

from epic.ir.host import U32, U64, Connection, Counters
from epic.runtime.binding import POINTER, library, struct_of, to_c

Bool = Annotated[int, 8]
SENT, RECEIVED, BROKEN = range(3)
RETRANSMIT_NS, LINK_RATE = 1000, 100 * 10**9


@dataclass
class Arena:
    base: U64
    used: U64


@dataclass
class RcSettings:
    mac: U64
    gateway_mac: U64
    address: U32
    min_retransmit_ns: U64
    counters: U64
    traffic_class: U32 = 0
    link_rate: U64 = 0
    keeps_marks: Bool = 0


@dataclass
class QueueSpec:
    connection: Connection
    datagram: Bool
    first_psn: U32
    send_depth: U32
    receive_depth: U32
    reserve: U32 = 0


@dataclass
class Send:
    data: U64
    length: U32
    immediate: U32
    has_immediate: Bool
    is_write: Bool
    remote_key: U32
    remote_address: U64
    remote_qpn: U32


class Transport(ctypes.Structure):
    _fields_ = (
        ("register_memory", ctypes.CFUNCTYPE(ctypes.c_uint32, POINTER, POINTER, ctypes.c_size_t)),
        ("post_send", ctypes.CFUNCTYPE(ctypes.c_bool, POINTER, ctypes.c_uint32, POINTER)),
        ("post_receive", ctypes.CFUNCTYPE(ctypes.c_bool, POINTER, ctypes.c_uint32, POINTER, ctypes.c_uint32)),
        ("poll", ctypes.CFUNCTYPE(ctypes.c_bool, POINTER, POINTER)),
    )


class End:
    def __init__(self, address, peer, qpn=17, first_psn=100, window=128, receives=64, traffic_class=0):
        self._library = library()
        self._library.softrc_create.restype = POINTER
        self._memory, self._kept = ctypes.create_string_buffer(1 << 20), []
        self.counters = struct_of(Counters)()
        connection = Connection(qpn, int(IPv4Address(peer)), qpn, 50000, 1024, window, RETRANSMIT_NS)
        arena = Arena(-(-ctypes.addressof(self._memory) // 16) * 16, 0)
        settings = RcSettings(
            1, 2, int(IPv4Address(address)), 0, ctypes.addressof(self.counters), traffic_class, LINK_RATE
        )
        structs = (ctypes.byref(to_c(each)) for each in (arena, settings, QueueSpec(connection, 0, first_psn, 64, 64)))
        self._rc = POINTER(self._library.softrc_create(*structs, 1))
        self._transport = Transport.from_address(self._rc.value)
        self._buffers = []
        for _ in range(receives):
            self.post_receive()

    def post_receive(self):
        self._buffers.append(ctypes.create_string_buffer(1 << 17))
        assert self._transport.post_receive(self._rc, 0, self._buffers[-1], 1 << 17)

    def defer_acks(self, margin):
        self._library.softrc_defer_acks(self._rc, 0, ctypes.c_uint64(margin))

    def register(self, memory):
        return self._transport.register_memory(self._rc, memory, len(memory))

    def send(self, data, immediate=None, write_to=None):
        self._kept.append(ctypes.create_string_buffer(data))
        key, address = write_to or (0, 0)
        flags = immediate is not None, write_to is not None
        request = Send(ctypes.addressof(self._kept[-1]), len(data), immediate or 0, *flags, key, address, 0)
        assert self._transport.post_send(self._rc, 0, ctypes.byref(to_c(request)))

    def receive(self, frames, now=0):
        for frame in frames:
            self._library.softrc_receive(self._rc, frame, ctypes.c_size_t(len(frame)), ctypes.c_uint64(now))

    def transmit(self, now=0):
        frames, room = [], ctypes.create_string_buffer(8192)
        while length := self._library.softrc_transmit(self._rc, room, ctypes.c_uint64(now)):
            frames.append(room.raw[:length])
        return frames

    def completions(self):
        """Each as its event, the bytes received if any, and its immediate."""
        found, completion = [], (ctypes.c_uint32 * 4)()
        while self._transport.poll(self._rc, completion):
            event, _, length, immediate = completion
            found.append((event, self._buffers.pop(0).raw[:length] if event == RECEIVED else b"", immediate))
        return found
