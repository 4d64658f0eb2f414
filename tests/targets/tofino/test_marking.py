"""A Tofino marks congestion by the depth of its queues."""

import pytest
from scapy.layers.inet import IP, TCP, IPOption_NOP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

from epic.labs.settings import Marking
from tests.support.bench import CAPABLE, MARKED, ONE, PAIR, Bench, with_class
from tests.support.common import compile_text, run_right
from tests.support.frames import ethernet, has_valid_icrc

FULL = {32: 400 << 10}


@pytest.fixture(params=["tofino", "tofino2"])
def pair(request):
    return Bench(compile_text(PAIR, target=request.param, mode="translated"), "s")


def routed(**fields):
    return IP(src="10.0.0.2", dst="10.0.0.3", **fields) / TCP()


def test_the_share_of_marks_follows_the_queue(pair):
    frame = bytes(ethernet() / routed(tos=CAPABLE))
    for kibibytes, share in ((99, 0), (160, 0.04), (340, 0.16), (400, 1)):
        queued = {1: 1 << 20, 32: kibibytes << 10}
        marks = sum(pair.switch.process(1, frame, 37 * time, queued)[0][1][15] == MARKED for time in range(2000))
        assert marks / 2000 == pytest.approx(share, rel=0.2)


@pytest.mark.parametrize(("ecn", "result"), [(0, 0), (1, MARKED), (CAPABLE, MARKED), (MARKED, MARKED)])
def test_the_checksum_of_a_marked_packet_stays_right(pair, ecn, result):
    for checksum in (0, 1, 2, 0xFFFE):
        # The packet has this checksum when it comes to be marked, after its hop has been counted.
        packet = routed(tos=ecn, ttl=8, id=0, options=[IPOption_NOP()] * 4)
        packet.id, packet.ttl = (IP(bytes(packet)).chksum - checksum) % 0xFFFF, 9
        ((_, frame),) = pair.switch.process(1, bytes(ethernet() / packet), queued=FULL)
        packet.tos, packet.ttl = result, 8
        assert frame[14:] == bytes(packet)


def test_each_copy_of_a_result_is_marked_by_its_own_queue(pair):
    for child in pair.children:
        results = pair.switch.process(*with_class(child.step(0, ONE * 64), CAPABLE), queued=FULL)
    assert {port: Ether(frame)[IP].tos & 3 for port, frame in results} == {1: CAPABLE, 32: MARKED}
    assert all(has_valid_icrc(frame) and with_class((0, frame), frame[15] & 3) == (0, frame) for _, frame in results)


@pytest.mark.parametrize("has_thresholds", [True, False])
def test_the_simulators_marks_are_the_programs(has_thresholds, tmp_path):
    text = """fabric f { switch s : tofino  host a, b  link a -- s  link b -- s { rate = 10Gbps } }
        group g = a, b { congestion = dcqcn }  collective c = allreduce(sum) of int32[16Ki] over g"""
    bundle = compile_text(text, mode="host")
    marking = Marking(1 << 10, 2 << 10, 1.0 if has_thresholds else 0.0)
    run_right(bundle, pcap=tmp_path / "p", marking=marking)
    with RawPcapReader(str(tmp_path / "p")) as reader:
        assert any(frame[15] & 3 == MARKED for frame, _ in reader) == has_thresholds
