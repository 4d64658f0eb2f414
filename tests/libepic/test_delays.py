"""Timeouts on the real clock, where a peer is likelier late than a packet lost."""

import pytest

from epic.labs.settings import Faults, Settings
from epic.labs.sim.simulator import Simulator
from tests.support.common import compile_text
from tests.support.queued import Calls
from tests.support.softrc import SENT, End

A, B = "10.0.0.1", "10.0.0.2"
FLOOR = 20_000_000
SPEC = "group g = 4 ranks  collective total = allreduce(sum) of int32[200000] over g"


def with_messages(count):
    a, b = End(A, B, floor=FLOOR), End(B, A)
    for number in range(count):
        a.send(bytes([number]))
    return a, b, a.transmit()


def test_a_late_peer_costs_one_packet_for_each_timeout():
    a, b, frames = with_messages(20)
    probes = a.transmit(FLOOR) + a.transmit(2 * FLOOR)
    assert len(probes) == 2
    b.receive(frames[:10])
    a.receive(b.transmit() or b.receive(probes[:1]) or b.transmit(), 3 * FLOOR - 1)
    assert a.transmit(3 * FLOOR) == [] and a.counters.retransmissions == 2


def test_the_rest_follows_a_probe_that_has_mended_a_loss():
    a, b, frames = with_messages(20)
    b.receive(a.transmit(FLOOR))
    a.receive(b.transmit(), FLOOR)
    assert a.transmit(FLOOR) == frames[1:]
    b.receive(frames[1:])
    a.receive(b.transmit(), FLOOR)
    assert a.completions() == [(SENT, b"", 0)] * 20


def test_the_rest_follows_the_second_probe_that_is_slowly_answered_alone():
    a, b, frames = with_messages(20)
    for now, expected in ((FLOOR, []), (100 * FLOOR, frames[2:])):
        b.receive(a.transmit(now))
        a.receive(b.transmit(), now + FLOOR // 2)
        assert a.transmit(now + FLOOR // 2) == expected


def round_trips(a, b, start, delay, count):
    """Returns the time afterwards."""
    for now in range(start, start + count * delay, delay):
        a.send(b"x")
        b.post_receive()
        b.receive(a.transmit(now))
        for step in range(1, 10):
            a.transmit(now + delay * step // 10)
        a.receive(b.transmit(), now + delay)
        a.completions(), b.completions()
    return start + count * delay


def test_the_timeout_follows_the_round_trips_up_and_down():
    a, b = End(A, B, floor=FLOOR), End(B, A, receives=0)
    now = round_trips(a, b, 0, 5 * FLOOR, 3)
    learning = a.counters.retransmissions
    now = round_trips(a, b, now, 5 * FLOOR, 20)
    assert 0 < learning == a.counters.retransmissions
    now = round_trips(a, b, now, FLOOR // 100, 40)
    a.send(b"x")
    assert a.transmit(now) == a.transmit(now + FLOOR) != []


@pytest.mark.parametrize("mode", ["translated", "augmented", "host"])
def test_a_rank_that_is_seconds_late_sets_off_few_resends(mode):
    bundle = compile_text(SPEC, mode=mode)
    simulator = Simulator(bundle, Settings(min_retransmit=0.02))
    calls = Calls(simulator, bundle, pause=lambda name, rank: 2 * (rank == 3))
    simulator.run()
    calls.finished()
    assert max(simulator.counters("g", rank).retransmissions for rank in range(4)) <= 12


def test_ranks_in_lock_step_do_not_lengthen_each_others_timeouts():
    bundle = compile_text("group g = 8 ranks  collective c = allreduce(sum) of int32[4] over g", mode="translated")
    simulator = Simulator(bundle, Settings(Faults(loss=0.02), min_retransmit=0.02))
    calls = [Calls(simulator, bundle) for _ in range(200)]
    simulator.run()
    assert calls[-1].finished() < 200 * 0.02  # A quarter of them lose a packet.
