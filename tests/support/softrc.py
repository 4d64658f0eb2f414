"""One reliable connection of the software transport, driven frame by frame with a clock that tests set."""

from ipaddress import IPv4Address

from epic.ir.host import Connection
from tests.support.internals import internals

SENT, RECEIVED, BROKEN = range(3)
RETRANSMIT_NS, LINK_RATE = 1000, 100 * 10**9


class End:
    def __init__(
        self, address, peer, qpn=17, first_psn=100, window=128, receives=64, traffic_class=0, reserve=0, floor=0
    ):
        self._c, self._ffi, new = internals().c, internals().ffi, internals().new
        self._memory, self._kept = self._ffi.new("uint8_t[]", 1 << 20), []
        self.counters = self._ffi.new("epic_counters *")
        connection = Connection(qpn, int(IPv4Address(peer)), qpn, 50000, 1024, window, RETRANSMIT_NS)
        arena = {"base": self._memory + -int(self._ffi.cast("uintptr_t", self._memory)) % 16}
        settings = {"mac": 1, "gateway_mac": 2, "address": int(IPv4Address(address)), "counters": self.counters}
        settings |= {"traffic_class": traffic_class, "link_rate": LINK_RATE, "min_retransmit_ns": floor}
        queue = {"connection": connection, "first_psn": first_psn, "send_depth": 64, "receive_depth": 64}
        queue["reserve"] = reserve
        structs = new("epic_arena", arena), new("softrc_settings", settings), new("epic_queue_spec", queue)
        self._rc = self._c.softrc_create(*structs, 1)
        self._transport = self._c.softrc_transport(self._rc)
        self._buffers = []
        for _ in range(receives):
            self.post_receive()

    def post_receive(self):
        self._buffers.append(self._ffi.new("uint8_t[]", 1 << 17))
        assert self._transport.post_receive(self._transport, 0, self._buffers[-1], 1 << 17)

    def defer_acks(self, margin):
        self._c.softrc_defer_acks(self._rc, 0, margin)

    def seek_path(self):
        self._transport.seek_path(self._transport, 0)

    def register(self, memory):
        """Returns the key and the address with which a peer writes to this bytearray."""
        pointer = self._ffi.from_buffer(memory)
        key = self._transport.register_memory(self._transport, pointer, len(memory))
        return key, int(self._ffi.cast("uintptr_t", pointer))

    def send(self, data, immediate=None, write_to=None):
        self._kept.append(self._ffi.new("uint8_t[]", data))
        key, address = write_to or (0, 0)
        request = {"data": self._kept[-1], "length": len(data), "remote_key": key, "remote_address": address}
        request |= {"immediate": immediate or 0, "has_immediate": immediate is not None, "is_write": bool(write_to)}
        assert self._transport.post_send(self._transport, 0, internals().new("epic_send", request))

    def receive(self, frames, now=0):
        for frame in frames:
            self._c.softrc_receive(self._rc, frame, len(frame), now)

    def transmit(self, now=0):
        frames, room = [], self._ffi.new("uint8_t[]", 8192)
        while length := self._c.softrc_transmit(self._rc, room, now):
            frames.append(self._ffi.buffer(room, length)[:])
        return frames

    def completions(self):
        """Each as its event, the bytes received if any, and its immediate."""
        found, done = [], self._ffi.new("epic_completion *")
        while self._transport.poll(self._transport, done):
            data = self._ffi.buffer(self._buffers.pop(0))[: done.length] if done.event == RECEIVED else b""
            found.append((done.event, data, done.immediate))
        return found
