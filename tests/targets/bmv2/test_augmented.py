"""Augmented mode's own ACKs, NAKs and resends, frame by frame."""

import pytest
from scapy.contrib.roce import AETH, BTH
from scapy.layers.l2 import Ether

from epic.ir.wire import PROCESSOR_PORT
from epic.labs.switches import start_switches
from tests.support.common import compile_text
from tests.support.frames import generator_for, has_valid_icrc, payload_of, peers_of

ONE, TWO = (number.to_bytes(4, "big") for number in (1, 2))
ACK, NAK = 0x1F, 0x60


@pytest.fixture
def bench():
    bundle = compile_text("group g = 2 ranks\ncollective c = allreduce(sum) of int32[*] over g", mode="augmented")
    switch = start_switches(bundle)["switch0"]

    def send(arrival):
        frames = switch.process(*arrival)
        assert all(has_valid_icrc(frame) for _, frame in frames)
        packets = [(port, Ether(frame), frame) for port, frame in frames]
        found = [(port, p[BTH].psn, p[AETH].syndrome if AETH in p else payload_of(frame)) for port, p, frame in packets]
        return ["request" if each[0] == PROCESSOR_PORT else each for each in found]

    return send, *peers_of(bundle.plan, "switch0")[0]


def test_each_packet_is_acknowledged_at_once_and_a_gap_draws_one_nak(bench):
    send, a, _ = bench
    assert send(a.step(0, ONE)) == [(1, 0, ACK)]
    assert send(a.step(2, ONE)) == [(1, 1, NAK)]
    assert send(a.step(3, ONE)) == []
    assert send(a.step(1, ONE)) == send(a.step(0, ONE)) == [(1, 1, ACK)]


def test_a_nak_resends_to_that_child_alone_and_in_order(bench):
    send, a, b = bench
    for psn in range(3):
        send(a.step(psn, ONE))
    assert send(b.step(0, ONE)) == [(2, 0, ACK), (1, 0, TWO), (2, 0, TWO)]
    assert send(a.ack(0, NAK)) == ["request"]
    assert send(b.step(1, ONE)) == [(2, 1, ACK), (2, 1, TWO)]
    blank = generator_for(a).step(9, bytes(4096))
    assert [send(blank) for _ in range(3)] == [[(1, 0, TWO)], [(1, 1, TWO)], []]
    assert send(b.step(2, ONE)) == [(2, 2, ACK), (1, 2, TWO), (2, 2, TWO)]


def test_the_second_tick_without_an_ack_is_a_timeout(bench):
    send, a, b = bench
    for child in (a, b):
        send(child.step(0, ONE))
    send(b.ack(0))
    assert [send(generator_for(child).step(0, b"")) for child in (a, a, b, b)] == [[], ["request"], [], []]
