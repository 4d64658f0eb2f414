"""The program of a Tofino, frame by frame, on the embedded switch."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scapy.contrib.roce import AETH, BTH
from scapy.layers.inet import IP, TCP, UDP, IPOption_NOP
from scapy.layers.l2 import Ether

import epic
from epic.emit.entries import switch_entries
from epic.ir.topology import Topology
from epic.labs.switches import start_switches
from epic.targets import ecmp
from epic.targets.tofino.program import Event
from tests.support.bench import CAPABLE, MARKED, ONE, PAIR, THREE, TWO, Bench, with_class
from tests.support.common import EXAMPLES, compile_text
from tests.support.frames import ADD, MAX, XOR, ethernet, has_valid_icrc


@pytest.fixture(params=["tofino", "tofino2"])
def target(request):
    return request.param


@pytest.fixture
def pair(target):
    return Bench(compile_text(PAIR, target=target, mode="translated"), "s")


@pytest.fixture
def leaf(target):
    return Bench(epic.compile(EXAMPLES / "pod.epic", target=target, mode="translated"), "leaf0")


@pytest.mark.parametrize(("operation", "ufunc"), [(ADD, np.add), (MAX, np.maximum)])
def test_lanes_of_every_size_agree_with_numpy(pair, operation, ufunc):
    for psn, size in enumerate([256, 0, 4, 8, 16, 32, 64, 128, 256]):
        data = np.random.default_rng(size).choice(np.uint8([0, 1, 127, 128, 254, 255]), (2, size)).view(">u4")
        a, b = (
            child.step(psn, row.tobytes(), operation=operation, last=1)
            for child, row in zip(pair.children, data, strict=True)
        )
        result = ufunc(*data).astype(data.dtype).tobytes()
        assert pair(a) == pair(a) == []
        assert pair(b) == [(1, result), (32, result)]
        assert (pair(a), pair(b)) == ([(1, result)], [(32, result)])


def test_the_slots_are_in_one_pipe_and_the_other_steers(pair):
    a, b = pair.children
    pair(b.step(0, THREE))
    assert pair.switch.read("pair31.words", 0) == [3, 0, 0, 0]
    pair(a.step(0, ONE))
    assert pair.switch.read("events", Event.ABSORBED) == pair.switch.read("events", Event.COMPLETED) == [1, 0, 0, 0]


def test_nothing_comes_out_without_recirculation(pair):
    switch = type(pair.switch)(pair.switch._program)
    switch.install(replace(pair.bundle.entries("s"), recirculation=[]))
    assert [switch.process(*child.step(0, ONE)) for child in pair.children] == [[], []]


@pytest.mark.parametrize("behind", [2, 1 << 16, (1 << 23) - 2])
def test_a_late_duplicate_leaves_a_live_slot_alone_across_the_wrap(pair, behind):
    a, b = pair.children
    late = (1 << 24) - behind
    for psn in (late, (1 << 24) - 2):
        pair(a.step(psn, THREE))
        pair(b.step(psn, THREE))
    pair(a.step(0, ONE))
    assert pair(b.step(late, THREE)) == []
    assert pair(b.step(0, TWO)) == [(1, THREE), (32, THREE)]


def test_a_new_epoch_does_not_see_old_sums(pair):
    a, b = pair.children
    pair(a.step(0, THREE))
    plan = pair.bundle.plan
    group = replace(plan.groups[0], trees=(replace(plan.groups[0].trees[0], epoch=2),))
    pair.switch.install(switch_entries(replace(plan, groups=(group,)))["s"])
    assert pair(b.step(0, ONE)) == []
    assert pair(a.step(0, ONE)) == [(1, TWO), (32, TWO)]


@pytest.mark.parametrize("spoil", ["port", "truncation", "checksum", "operation", "lanes", "size", "lap"])
def test_a_frame_that_does_not_belong_is_not_added(pair, spoil):
    a, b = pair.children
    pair(a.step(0, ONE))
    fields = {"operation": {"operation": XOR}, "lanes": {"lane_bits": 16}, "size": {"size": 8}}.get(spoil, {})
    port, frame = b.step(0, THREE, **fields)
    frame = {
        "truncation": frame[:-1],
        "checksum": frame[:24] + bytes([frame[24] ^ 1]) + frame[25:],
        "lap": bytes([2, 3, 0, 1, 0, 0, 0, 0]) + frame,
    }.get(spoil, frame)
    assert pair((a.port if spoil == "port" else port, frame)) == []
    assert pair(b.step(0, ONE)) == [(1, TWO), (32, TWO)]


def test_only_tofino_2_checks_the_icrc_of_what_arrives(pair, target):
    a, b = pair.children
    pair(a.step(0, bytes(256)))
    port, frame = b.step(0, bytes(256))
    assert len(pair((port, frame[:100] + b"\x01" + frame[101:]))) == {"tofino": 2, "tofino2": 0}[target]


def test_ranks_that_disagree_get_no_result(leaf):
    steps = [child.step(0, ONE, check=index == 1) for index, child in enumerate(leaf.children)]
    assert [leaf(step) for step in steps * 2] == [[]] * 8


@pytest.mark.parametrize("syndrome", [0x1F, 0x60])
def test_acks_and_naks_are_reflected(pair, syndrome):
    ((port, frame),) = pair.switch.process(*pair.children[1].ack(7, syndrome))
    packet = Ether(frame)
    assert (port, packet[IP].dst, packet[BTH].psn, packet[AETH].syndrome) == (32, "10.0.0.3", 7, syndrome)
    assert has_valid_icrc(frame)


@pytest.mark.parametrize("lanes", [1, 64])
def test_a_leaf_sends_its_sum_up_and_keeps_the_result(leaf, lanes):
    assert leaf(leaf.children[0].step(0, ONE * lanes)) == []
    sent = [leaf(child.step(0, ONE * lanes)) for child in leaf.children]
    assert sent == [[], [], [], [(leaf.parent.port, (4).to_bytes(4, "big") * lanes)]]
    assert leaf(leaf.children[0].step(0, ONE * lanes)) == sent[-1]
    assert leaf(leaf.children[1].step(0, ONE * lanes)) == []
    assert leaf(leaf.parent.step(0, THREE * lanes)) == [(child.port, THREE * lanes) for child in leaf.children]
    assert leaf(leaf.parent.step(0, THREE * lanes)) == []
    assert leaf(leaf.children[2].step(0, ONE * lanes)) == [(leaf.children[2].port, THREE * lanes)]


def marks(bench, arrival, ecn=CAPABLE):
    """The ECN field of each frame that comes out. All must keep the DSCP, and have both checksums right."""
    frames = [frame for _, frame in bench.switch.process(*with_class(arrival, ecn))]
    for frame in frames:
        assert has_valid_icrc(frame) and with_class((0, frame), frame[15] & 3) == (0, frame)
    return [Ether(frame)[IP].tos & 3 for frame in frames]


@pytest.mark.parametrize("lanes", [1, 64])
@pytest.mark.parametrize("marked", [None, 0, 1, 3, "parent"])
def test_a_mark_on_any_packet_of_a_step_reaches_every_rank(leaf, marked, lanes):
    steps = [child.step(0, ONE * lanes) for child in leaf.children]
    up, down = (CAPABLE if marked in unseen else MARKED for unseen in ((None, "parent"), (None,)))
    sent = [marks(leaf, step, MARKED if index == marked else CAPABLE) for index, step in enumerate(steps)]
    assert sent == [[], [], [], [up]] and marks(leaf, steps[0]) == [up]
    assert marks(leaf, leaf.parent.step(0, TWO * lanes), MARKED if marked == "parent" else CAPABLE) == [down] * 4
    assert marks(leaf, steps[2]) == [down]


def test_a_mark_stays_with_its_step(pair):
    a, b = pair.children
    marks(pair, a.step(0, ONE), MARKED)
    assert marks(pair, b.step(0, ONE)) == [MARKED] * 2
    # The same slot each time, and at last the same tag. A late duplicate neither brings a mark nor clears one.
    for psn, ecn in ((2, CAPABLE), (1 << 16, CAPABLE), (2 << 16 | 2, MARKED)):
        marks(pair, a.step(psn, ONE), ecn)
        assert marks(pair, b.step(0, ONE), MARKED + CAPABLE - ecn) == []
        assert marks(pair, b.step(psn, ONE)) == [ecn] * 2


@pytest.mark.parametrize("ecn", [CAPABLE, MARKED])
def test_a_result_keeps_the_class_of_the_packet_that_completes_it(pair, ecn):
    a, b = pair.children
    assert marks(pair, a.step(0, ONE * 64)) == []
    assert marks(pair, b.step(0, ONE * 64), ecn) == [ecn] * 2


def test_a_late_result_is_not_taken_for_that_of_a_later_step(leaf):
    for psn in (0, 1 << 15, 1 << 16):
        for child in leaf.children:
            leaf(child.step(psn, ONE))
        assert len(leaf(leaf.parent.step(0, TWO))) == (0 if psn else 4)
    assert leaf(leaf.parent.step(1 << 16, THREE)) == [(child.port, THREE) for child in leaf.children]


def test_a_result_of_another_call_is_never_handed_out(leaf):
    for child in leaf.children:
        leaf(child.step(0, ONE))
    assert leaf(leaf.parent.step(0, TWO, check=1)) == leaf(leaf.children[0].step(0, ONE)) == []


def test_a_header_only_result_is_passed_down(leaf):
    for child in leaf.children:
        leaf(child.step(0, ONE * 64, receiver=7))
    assert leaf(leaf.parent.step(0, b"", size=256, receiver=7)) == [(child.port, b"") for child in leaf.children]
    assert leaf(leaf.children[1].step(0, ONE * 64, receiver=7)) == [(leaf.children[1].port, b"")]


def test_each_of_256_replicas_has_a_valid_icrc_and_a_port_that_decodes(target):
    text = "group g = 256 ranks\ncollective c = allreduce(sum) of int32[*] over g"
    bench = Bench(compile_text(text, target=target, mode="translated"), "switch0")
    frames = [bench.switch.process(*child.step(5, ONE * 64)) for child in bench.children][-1]
    assert [port for port, _ in frames] == list(range(1, 257))
    for _, frame in frames:
        packet = Ether(frame)
        assert has_valid_icrc(frame) and packet[UDP].sport > packet[UDP].dport
        del packet[IP].chksum
        assert bytes(packet) == frame


def test_other_traffic_takes_the_path_that_the_compiler_foresees(leaf):
    plan, ports, generator = leaf.bundle.plan, Counter(), random.Random(0)
    topology, ends = Topology(plan.fabric), {"src": plan.addresses["node0"], "dst": plan.addresses["node7"]}
    for source_port in range(200):
        packet = IP(**ends, ttl=9, id=generator.getrandbits(16)) / TCP(sport=source_port, dport=80)
        ((port, frame),) = leaf.switch.process(1, bytes(ethernet() / packet))
        packet.ttl = 8
        assert frame[14:] == bytes(packet)
        flow = ecmp.flow_hash(plan.address("node0"), plan.address("node7"), source_port, 80, 6)
        assert port == topology.port("leaf0", ecmp.trace(topology, "node0", "node7", flow)[2]).number
        ports[port] += 1
    assert ports.keys() == {5, 6} and min(ports.values()) > 70
    assert leaf.switch.process(1, bytes(ethernet() / IP(**ends, ttl=1))) == []
    assert leaf.switch.process(1, bytes(ethernet() / IP(dst="192.0.2.1", src="10.9.9.9"))) == []


@pytest.mark.parametrize("checksum", [0, 0xFEFE, 0xFEFF, 0xFF00, 0xFFFE])
def test_the_checksum_of_a_routed_packet_with_options_stays_right(checksum):
    bundle = epic.compile(EXAMPLES / "pod.epic", target="tofino")
    packet = IP(src="10.9.9.9", dst=bundle.plan.addresses["node1"], ttl=9, id=0, options=[IPOption_NOP()] * 4)
    packet.id = (IP(bytes(packet)).chksum - checksum) % 0xFFFF
    assert IP(bytes(packet)).chksum == checksum
    ((_, frame),) = start_switches(bundle)["leaf0"].process(1, bytes(ethernet() / packet))
    packet.ttl = 8
    assert frame[14:] == bytes(packet)
