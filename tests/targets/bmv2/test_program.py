"""The emitted P4, frame by frame, on the embedded switch."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scapy.contrib.roce import AETH, BTH
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

import epic
from epic.emit.entries import switch_entries
from epic.labs.switches import start_switches
from tests.support.bench import ONE, THREE, TWO, Bench
from tests.support.common import EXAMPLES, compile_text
from tests.support.frames import ADD, MAX, OR, XOR, Peer, ethernet, has_valid_icrc


@pytest.fixture
def pair():
    text = "group g = 2 ranks { window = 1 }\ncollective c = allreduce(sum) of int32[*] over g"
    return Bench(compile_text(text, mode="translated"), "switch0")


@pytest.mark.parametrize("size", [4, 128, 256, 768, 4096])
@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.parametrize(
    ("operation", "ufunc"), [(ADD, np.add), (MAX, np.maximum), (OR, np.bitwise_or), (XOR, np.bitwise_xor)]
)
def test_lanes_agree_with_numpy(pair, size, bits, operation, ufunc):
    size = max(size, bits // 8)
    # Bytes at the edges of their range make carries and ties likely.
    data = np.random.default_rng(size).choice(np.uint8([0, 1, 127, 128, 254, 255]), (2, size)).view(f">u{bits // 8}")
    a, b = (
        child.step(0, row.tobytes(), operation=operation, lane_bits=bits)
        for child, row in zip(pair.children, data, strict=True)
    )
    result = ufunc(*data).astype(data.dtype).tobytes()
    assert pair(a) == []
    assert pair(b) == [(1, result), (2, result)]


def test_a_duplicate_is_not_added_and_is_answered_alone(pair):
    a, b = pair.children
    assert pair(a.step(0, ONE)) == pair(a.step(0, ONE)) == []
    assert pair(b.step(0, TWO)) == [(1, THREE), (2, THREE)]
    assert pair(a.step(0, ONE)) == [(1, THREE)]


def test_a_very_late_duplicate_leaves_a_live_slot_alone(pair):
    a, b = pair.children
    last = 2**24 - 2
    for psn in (last, last + 1):
        pair(a.step(psn, THREE))
        pair(b.step(psn, THREE))
    pair(a.step(0, ONE))
    assert pair(b.step(last, THREE)) == []
    assert pair(b.step(0, TWO)) == [(1, THREE), (2, THREE)]


def test_a_new_epoch_does_not_see_old_sums(pair):
    a, b = pair.children
    pair(a.step(0, THREE))
    plan = pair.bundle.plan
    group = replace(plan.groups[0], trees=(replace(plan.groups[0].trees[0], epoch=2),))
    pair.switch.install(switch_entries(replace(plan, groups=(group,)))["switch0"])
    assert pair(b.step(0, ONE)) == []
    assert pair(a.step(0, ONE)) == [(1, TWO), (2, TWO)]


@pytest.mark.parametrize("spoil", ["icrc", "port", "check", "truncation"])
def test_a_frame_that_does_not_belong_is_not_added(pair, spoil):
    a, b = pair.children
    pair(a.step(0, ONE))
    port, frame = b.step(0, THREE, check=spoil == "check")
    frame = {"icrc": frame[:-5] + b"\x07" + frame[-4:], "truncation": frame[:-1]}.get(spoil, frame)
    assert pair((a.port if spoil == "port" else port, frame)) == []
    assert pair(b.step(0, ONE)) == [(1, TWO), (2, TWO)]


def test_another_jobs_frames_never_change_a_result():
    text = "fabric f { switch s host h[4] link h[*] -- s }\ngroup g = h[0:2]\ngroup other = h[2:4]\n"
    text += "collective c = barrier over g\ncollective d = barrier over other"
    bench = Bench(compile_text(text, mode="translated"), "s")
    a, b = bench.children
    stranger = bench.bundle.plan.addresses["h2"]
    bench(a.step(0, ONE))
    for port, source in ((3, stranger), (3, b.ends[0]), (b.port, stranger), (a.port, a.ends[0])):
        assert bench(Peer(port, source, b.ends[1], b.qpn).step(0, THREE)) == []
    assert bench(b.step(0, ONE)) == [(1, TWO), (2, TWO)]


@pytest.mark.parametrize("syndrome", [0x1F, 0x60])
def test_acks_and_naks_are_reflected(pair, syndrome):
    ((port, frame),) = pair.switch.process(*pair.children[1].ack(7, syndrome))
    packet = Ether(frame)
    assert (port, packet[IP].dst, packet[BTH].psn, packet[AETH].syndrome) == (2, "10.0.0.3", 7, syndrome)
    assert has_valid_icrc(frame)


def test_a_leaf_sends_its_sum_up_and_the_result_down():
    leaf = Bench(epic.compile(EXAMPLES / "pod.epic", mode="translated"), "leaf0")
    sent = [leaf(child.step(0, ONE)) for child in leaf.children]
    assert sent == [[], [], [], [(leaf.parent.port, (4).to_bytes(4, "big"))]]
    assert leaf(leaf.children[0].step(0, ONE)) == sent[-1]
    assert leaf(leaf.parent.step(0, THREE)) == [(child.port, THREE) for child in leaf.children]
    assert leaf(leaf.children[2].step(0, ONE)) == [(leaf.children[2].port, THREE)]


def test_other_traffic_is_routed_over_every_path():
    bundle = epic.compile(EXAMPLES / "pod.epic", mode="translated")
    leaf, addresses, ports = start_switches(bundle)["leaf0"], bundle.plan.addresses, Counter()
    for source_port in range(200):
        packet = IP(src=addresses["node0"], dst=addresses["node7"], ttl=9) / TCP(sport=source_port)
        ((port, frame),) = leaf.process(1, bytes(ethernet() / packet))
        assert leaf.process(1, bytes(ethernet() / packet)) == [(port, frame)]
        packet.ttl = 8
        assert frame[14:] == bytes(packet)
        ports[port] += 1
    assert ports.keys() == {5, 6} and min(ports.values()) > 70
    assert leaf.process(1, bytes(ethernet() / IP(dst=addresses["node7"], src="10.9.9.9", ttl=1))) == []
    assert leaf.process(1, bytes(ethernet() / IP(dst="192.0.2.1", src="10.9.9.9"))) == []
