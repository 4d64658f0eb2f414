import random
import zlib

import pytest
from scapy.contrib.roce import AETH, BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap

from tests.support.common import DATA
from tests.support.frames import has_valid_icrc
from tests.support.internals import internals
from tests.support.softrc import BROKEN, RECEIVED, RETRANSMIT_NS, SENT, End

A, B = "10.0.0.1", "10.0.0.2"
MESSAGE = random.Random(0).randbytes(3 * 1024 + 5)
CAPTURES = sorted((DATA / "roce").glob("*.pcap"))


def replies(frames):
    return [(Ether(frame)[AETH].syndrome, Ether(frame)[BTH].psn) for frame in frames]


def test_crc_is_zlibs():
    data, crc32 = random.Random(1).randbytes(5000), internals().c.epic_crc32
    for length in (*range(900), 4096, 5000):
        assert crc32(7, data, length) == zlib.crc32(data[:length], 7)


@pytest.mark.parametrize("first_psn", [100, 2**24 - 2])
def test_a_lost_packet_draws_one_nak_and_is_sent_again(first_psn):
    a, b = End(A, B, first_psn=first_psn), End(B, A, first_psn=first_psn)
    a.send(MESSAGE, immediate=9)
    frames = a.transmit()
    b.receive([frames[0], *frames[2:]])
    naks = b.transmit()
    assert replies(naks) == [(0x60, first_psn + 1)]
    a.receive(naks)
    assert a.transmit() == frames[1:]
    b.receive(frames[1:])
    a.receive(b.transmit())
    assert (a.completions(), b.completions()) == ([(SENT, b"", 9)], [(RECEIVED, MESSAGE, 9)])
    assert all(map(has_valid_icrc, frames + naks))


def test_a_lost_ack_is_repaired_by_the_timer_without_a_second_delivery():
    a, b = End(A, B), End(B, A)
    a.send(b"x")
    b.receive(a.transmit())
    b.transmit()
    assert a.transmit(RETRANSMIT_NS - 1) == []
    b.receive(a.transmit(RETRANSMIT_NS))
    a.receive(b.transmit())
    assert len(a.completions()) == len(b.completions()) == a.counters.retransmissions == 1


def test_a_deferred_ack_leaves_before_the_timer_or_after_an_eighth_of_the_window():
    a, b = End(A, B, window=32), End(B, A)
    a.defer_acks(margin=RETRANSMIT_NS - 100)
    a.send(b"own")
    a.transmit()

    def ask_for_ack(now):
        b.send(b"x", immediate=1)
        a.receive(b.transmit(), now)
        return replies(a.transmit(now))

    assert [ask_for_ack(0) for _ in range(6)] == [[]] * 4 + [[(0x1F, 104)], []]
    assert a.transmit(99) == []
    assert replies(a.transmit(100)) == [(0x1F, 105)]
    assert ask_for_ack(101) == [(0x1F, 106)]


def test_acks_are_not_deferred_to_a_timer_that_has_backed_off():
    a, b = End(A, B, window=32), End(B, A)
    a.defer_acks(margin=RETRANSMIT_NS - 100)
    a.send(b"own")
    a.transmit()
    assert len(a.transmit(2 * RETRANSMIT_NS)) == 1
    b.send(b"x", immediate=1)
    a.receive(b.transmit(), 2 * RETRANSMIT_NS)
    assert replies(a.transmit(2 * RETRANSMIT_NS)) == [(0x1F, 100)]


def test_the_window_limits_what_is_in_flight():
    a = End(A, B, window=2)
    a.send(MESSAGE)
    assert len(a.transmit()) == 2


def test_a_receiver_that_is_not_ready_pauses_the_sender():
    a, b = End(A, B), End(B, A, receives=0)
    a.send(b"x")
    b.receive(a.transmit())
    a.receive(b.transmit())
    assert a.transmit(50_000) == []
    b.post_receive()
    b.receive(a.transmit(200_000))
    assert b.completions() == [(RECEIVED, b"x", 0)]


@pytest.mark.parametrize("offset", [0, 1])
def test_a_write_stays_inside_its_region(offset):
    a, b, memory = End(A, B), End(B, A), bytearray(len(MESSAGE))
    key, address = b.register(memory)
    a.send(MESSAGE, immediate=1, write_to=(key, address + offset))
    b.receive(a.transmit())
    a.receive(b.transmit())
    assert memory == (bytes(len(MESSAGE)) if offset else MESSAGE)
    assert a.completions() == [(BROKEN, b"", 0x62) if offset else (SENT, b"", 1)]


def test_a_damaged_frame_is_dropped_without_a_reply():
    a, b = End(A, B), End(B, A)
    a.send(b"abcd")
    b.receive([frame.replace(b"abcd", b"abce") for frame in a.transmit()])
    assert (b.transmit(), b.completions(), b.counters.bad_icrcs) == ([], [], 1)


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.stem)
def test_every_soft_roce_frame_passes_our_checks(capture):
    packets = [packet for packet in rdpcap(str(capture)) if BTH in packet]
    assert packets
    for packet in packets:
        end = End(packet[IP].dst, packet[IP].src, packet[BTH].dqpn, receives=0)
        end.receive([bytes(packet)])
        assert (end.counters.packets_received, end.counters.bad_icrcs) == (1, 0)


def requests_in(capture):
    return [packet for packet in rdpcap(str(capture)) if BTH in packet and packet[IP].src == A]


SENDS = [capture for capture in CAPTURES if all(packet[BTH].opcode <= 5 for packet in requests_in(capture))]


@pytest.mark.parametrize("capture", SENDS, ids=lambda path: path.stem)
def test_we_answer_soft_roces_sends_as_soft_roce_did(capture):
    packets = [packet for packet in rdpcap(str(capture)) if BTH in packet]
    first = requests_in(capture)[0][BTH]
    end, ours = End(B, A, first.dqpn, first.psn), []
    for packet in requests_in(capture):
        end.receive([bytes(packet)])
        ours += end.transmit()
    theirs = [bytes(packet) for packet in packets if packet[IP].src == B]
    if any(word in capture.stem for word in ("sender_view", "pkt_lost", "rnr")):
        # That receiver lost frames, or had no buffer; ours did not, so only the end is the same.
        assert replies(ours)[-1] == replies(theirs)[-1]
    else:
        assert replies(ours) == replies(theirs)
    assert {event for event, _, _ in end.completions()} == {RECEIVED}
