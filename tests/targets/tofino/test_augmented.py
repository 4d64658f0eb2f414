"""Augmented mode on Tofino 2: its ACKs, NAKs and resends frame by frame, and what they gain."""

from dataclasses import replace

import pytest
from scapy.contrib.roce import AETH, BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

import epic
from epic.emit.entries import switch_entries
from epic.ir.wire import PROCESSOR_PORT
from epic.labs.settings import Faults
from epic.support.errors import SourceError
from epic.targets.tofino.chips import PAYLOAD_SIZES
from tests.support.bench import CAPABLE, MARKED, ONE, PAIR, THREE, TWO, Bench, with_class
from tests.support.common import EXAMPLES, compile_text, run_right
from tests.support.frames import MAX, generator_for, has_valid_icrc, immediate, payload_of

ACK, NAK, GENERATOR = 0x1F, 0x60, PROCESSOR_PORT
FIRST, LAST = 1, 2
WRAP = 1 << 24


class Augmented(Bench):
    def packets(self, arrival):
        frames = self.switch.process(*arrival)
        for _, frame in frames:
            packet = Ether(frame)
            assert has_valid_icrc(frame) and packet[IP].len == packet[UDP].len + 20 == len(frame) - 14
            del packet[IP].chksum
            assert bytes(packet) == frame
        return [(port, Ether(frame)) for port, frame in frames]

    def __call__(self, arrival):
        """The port, the PSN, and the syndrome or the payload of each frame that comes out."""
        found = self.packets(arrival)
        return [(port, p[BTH].psn, p[AETH].syndrome if AETH in p else payload_of(bytes(p))) for port, p in found]


def pair_with(settings="window = 4"):
    return Augmented(compile_text(PAIR.replace("window = 1", settings), target="tofino2", mode="augmented"), "s")


@pytest.fixture
def pair():
    return pair_with()


def tick(peer):
    return generator_for(peer).step(0, b"")


def blank(peer, psn, place=0):
    return generator_for(peer).step(psn, bytes(0 if place == LAST else 256), check=place)


def test_each_packet_is_acknowledged_at_once_and_a_gap_draws_one_nak(pair):
    for peer in pair.children:
        assert pair(peer.step(1, ONE)) == [(peer.port, 0, NAK)]
    a, _ = pair.children
    assert pair(a.step(0, ONE * 64)) == [(1, 0, ACK)]
    assert pair(a.step(2, ONE * 64)) == [(1, 1, NAK)]
    assert pair(a.step(3, ONE)) == []
    assert pair(a.step(1, ONE)) == pair(a.step(0, ONE)) == [(1, 1, ACK)]


def test_psns_wrap_and_acks_count_messages():
    pair = pair_with(f"window = 4, first_psn = {WRAP - 1}")
    a, _ = pair.children
    replies = [pair.packets(a.step(psn, ONE))[0][1] for psn in (WRAP - 1, 0, 2, WRAP - 1)]
    found = [(each[BTH].psn, each[AETH].syndrome, each[AETH].msn) for each in replies]
    assert found == [(WRAP - 1, ACK, 1), (0, ACK, 2), (1, NAK, 2), (0, ACK, 2)]


def test_a_nak_resends_to_that_child_alone_and_in_order(pair):
    a, b = pair.children
    for psn in range(4):
        pair(a.step(psn, ONE))
    assert pair(b.step(0, ONE)) == [(32, 0, ACK), (1, 0, TWO), (32, 0, TWO)]
    pair(b.step(1, TWO))
    assert pair(a.ack(0, NAK)) == [(GENERATOR, 0, NAK)]
    assert pair(blank(a, 1)) == []
    assert pair(blank(a, 0, FIRST)) == [(1, 0, TWO)]
    assert pair(b.step(2, ONE)) == [(32, 2, ACK), (32, 2, TWO)]
    assert [pair(blank(a, psn)) for psn in (1, 2, 3)] == [[(1, 1, THREE)], [(1, 2, TWO)], []]
    assert [pair(blank(a, psn, LAST)) for psn in (2, 3)] == [[(GENERATOR, 2, ACK)], []]
    assert pair(b.step(3, ONE)) == [(32, 3, ACK), (1, 3, TWO), (32, 3, TWO)]


def test_a_resent_step_of_any_size_is_the_same_frame():
    pair = pair_with("window = 4, dscp = 26")
    a, b = pair.children
    for psn, size in enumerate(PAYLOAD_SIZES):
        data, fields = bytes(range(size)), {"operation": MAX, "last": 1, "receiver": 1, "check": psn}
        pair(with_class(a.step(psn, data, **fields), MARKED if psn % 2 else CAPABLE))
        *_, sent = pair.packets(with_class(b.step(psn, bytes(size), **fields), CAPABLE))
        assert bytes(sent[1][BTH].payload) == immediate(size, **fields).to_bytes(4, "big") + data
        assert sent[1][IP].tos == 26 << 2 | (MARKED if psn % 2 else CAPABLE)
        assert pair.packets(blank(b, psn, FIRST)) == [sent]


def test_the_second_tick_without_an_ack_is_a_timeout(pair):
    a, b = pair.children
    assert pair(tick(a)) == pair(tick(a)) == []
    for psn in range(2):
        for child in (a, b):
            pair(child.step(psn, ONE))
    pair(a.ack(0))
    pair(b.ack(1))
    pair(b.ack(0))
    assert [pair(tick(a)) for _ in range(4)] == [[], [(GENERATOR, 1, NAK)]] * 2
    assert pair(tick(b)) == pair(tick(b)) == []


def test_a_congestion_mark_in_the_slot_that_ticks_pass_does_not_stop_the_timer(pair):
    for child in pair.children:
        pair(with_class(child.step(0, ONE), MARKED))
    assert [pair(tick(pair.children[0])) for _ in range(2)] == [[], [(GENERATOR, 0, NAK)]]


def test_a_contribution_acknowledges_the_result_a_window_before_it():
    pair = pair_with("window = 1")
    a, b = pair.children
    for psn in range(3):
        for child in (a, b):
            pair(child.step(psn, ONE))
    assert [pair(tick(a)) for _ in range(2)] == [[], [(GENERATOR, 2, NAK)]]


def test_a_damaged_frame_is_neither_added_nor_acknowledged(pair):
    a, b = pair.children
    pair(a.step(0, ONE))
    port, frame = b.step(0, THREE)
    assert pair((port, frame[:-5] + b"\x07" + frame[-4:])) == []
    assert pair(b.step(0, ONE))[-1] == (32, 0, TWO)


def test_only_the_cpu_port_speaks_for_the_generator(pair):
    a, b = pair.children
    for child in (a, b):
        pair(child.step(0, ONE))
    assert pair((a.port, blank(b, 0, FIRST)[1])) == []


def test_ranks_that_disagree_get_no_result_however_often_it_is_asked_for(pair):
    a, b = pair.children
    assert pair(a.step(0, ONE)) + pair(b.step(0, ONE, check=1)) == [(1, 0, ACK), (32, 0, ACK)]
    assert pair(tick(a)) == pair(tick(a)) == pair(blank(a, 0, FIRST)) == []


def test_a_new_epoch_is_a_new_connection(pair):
    a, b = pair.children
    for psn in range(2):
        for child in (a, b):
            pair(child.step(psn, THREE))
    pair(a.ack(1))
    plan = pair.bundle.plan
    group = replace(plan.groups[0], trees=(replace(plan.groups[0].trees[0], epoch=2),))
    pair.switch.install(switch_entries(replace(plan, groups=(group,)))["s"])
    assert pair(blank(a, 0, FIRST)) == []
    assert pair(a.step(0, ONE)) + pair(b.step(0, ONE)) == [(1, 0, ACK), (32, 0, ACK), (1, 0, TWO), (32, 0, TWO)]
    assert [pair(tick(a)) for _ in range(2)] == [[], [(GENERATOR, 0, NAK)]]


@pytest.mark.parametrize("agrees", [True, False])
def test_a_leaf_resends_its_sum_up_and_only_the_result_down(agrees):
    leaf = Augmented(epic.compile(EXAMPLES / "pod.epic", target="tofino2", mode="augmented"), "leaf0")
    child, parent, four = leaf.children[0], leaf.parent, (4).to_bytes(4, "big")
    assert [leaf(each.step(0, ONE)) for each in leaf.children][-1] == [(4, 0, ACK), (parent.port, 0, four)]
    assert (leaf(blank(parent, 0, FIRST)), leaf(blank(child, 0, FIRST))) == ([(parent.port, 0, four)], [])
    results = [(each.port, 0, TWO) for each in leaf.children if agrees]
    assert leaf(parent.step(0, TWO, check=not agrees)) == [(parent.port, 0, ACK), *results]
    assert (leaf(blank(parent, 0, FIRST)), leaf(blank(child, 0, FIRST))) == ([], results[:1])


@pytest.mark.parametrize("spec", ["allreduce", "pod"])
def test_the_examples_are_right_under_faults(spec):
    bundle = epic.compile(EXAMPLES / f"{spec}.epic", target="tofino2", mode="augmented")
    run_right(bundle, faults=Faults(0.01, 0.02, 0.02, seed=1))


def test_a_loss_costs_less_than_in_translated_mode():
    text = "group g = 8 ranks\ncollective c = allreduce(sum) of int32[128Ki] over g"
    bundles = (compile_text(text, target="tofino2", mode=mode) for mode in ("augmented", "translated"))
    augmented, translated = (run_right(bundle, faults=Faults(loss=0.001))["c"].seconds for bundle in bundles)
    assert augmented < 0.7 * translated


def test_tofino_1_has_no_augmented_mode():
    with pytest.raises(SourceError, match=r"(?s)has augmented mode.*use bmv2 or tofino2"):
        compile_text("group g = 2 ranks\ncollective c = barrier over g", target="tofino", mode="augmented")
