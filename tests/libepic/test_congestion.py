"""DSCP, ECN, CNPs, DCQCN and PFC."""

from itertools import count

import pytest
from scapy.contrib.roce import BTH, cnp
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

from epic.labs.settings import Faults, Marking, Settings
from epic.labs.switches import start_switches
from epic.support.errors import SourceError
from tests.support.common import EXAMPLES, FORCED, compile_text, epicc, run_right
from tests.support.frames import ACKNOWLEDGE, ethernet, has_valid_icrc, peers_of
from tests.support.scenarios.sharing import share
from tests.support.softrc import End

A, B = "10.0.0.1", "10.0.0.2"
CAPABLE, MARKED, CLASS = 2, 3, 26 << 2
PERIOD_NS = 42_000


def marked(frame):
    packet = Ether(frame)
    packet[IP].tos |= MARKED
    del packet[IP].chksum
    return bytes(packet)


def notification():
    return bytes(ethernet() / IP(src=B, dst=A) / UDP(sport=50000, chksum=0) / cnp(17))


def test_marks_draw_one_notification_a_period_as_scapy_builds_it():
    sender, receiver = End(A, B, traffic_class=CLASS | CAPABLE), End(B, A, traffic_class=CLASS | CAPABLE)
    sender.send(bytes(4096))
    frames = sender.transmit()
    assert {Ether(frame)[IP].tos for frame in frames} == {CLASS | CAPABLE}
    answers = []
    for frame, now in zip(frames, (0, 1000, PERIOD_NS // 2, PERIOD_NS), strict=True):
        receiver.receive([marked(frame)], now)
        answers.append(receiver.transmit(now))
    opcodes = [[Ether(frame)[BTH].opcode for frame in each] for each in answers]
    assert opcodes == [[0x81], [], [], [0x81, ACKNOWLEDGE]]
    assert answers[0][0][42:-4] == notification()[42:-4] and has_valid_icrc(answers[0][0])
    assert [Ether(frame)[IP].tos for frame in answers[3]] == [48 << 2, CLASS]


def nanoseconds_to_send(sender, start, packets=120):
    sender.send(bytes(1024 * packets))
    frames = []
    for now in count(start, 100):
        frames += sender.transmit(now)
        if len(frames) >= packets:
            return now - start, frames


@pytest.mark.parametrize("reacts", [True, False])
def test_a_notification_halves_the_rate_and_calm_restores_it(reacts):
    sender, receiver = End(A, B, traffic_class=CAPABLE * reacts), End(B, A)
    sender.receive([notification()], 10**6)
    took, frames = nanoseconds_to_send(sender, 10**6)
    wire_ns, burst_ns = 120 * (1024 + 86) * 8 / 100, PERIOD_NS / 8
    assert took == (pytest.approx(2 * wire_ns - burst_ns, rel=0.05) if reacts else 0)
    assert sender.counters.rate_cuts == reacts
    receiver.receive(frames)
    sender.receive(receiver.transmit(), 10**6 + took)
    assert nanoseconds_to_send(sender, 10**7)[0] < 1000


@pytest.mark.parametrize("mode", ["translated", "augmented"])
@pytest.mark.parametrize("first", [CAPABLE, MARKED])
def test_a_mark_on_an_absorbed_contribution_is_on_every_result(mode, first):
    text = "group g = 3 ranks { dscp = 26, window = 1 }\ncollective c = allreduce(sum) of int32[*] over g"
    bundle = compile_text(text, mode=mode)
    switch, (children, _) = start_switches(bundle)["switch0"], peers_of(bundle.plan, "switch0")

    def results(psn, marks):
        sent = (child.step(psn, bytes(4), tos=CLASS | ecn) for child, ecn in zip(children, marks, strict=True))
        frames = [frame for arrival in sent for _, frame in switch.process(*arrival)]
        assert all(map(has_valid_icrc, frames))
        return [Ether(frame)[IP].tos for frame in frames if Ether(frame)[BTH].opcode != ACKNOWLEDGE]

    assert results(0, (first, CAPABLE, CAPABLE)) == [CLASS | first] * 3
    # Step 2 takes over the slot, but not its mark.
    assert results(1, [CAPABLE] * 3) == results(2, [CAPABLE] * 3) == [CLASS | CAPABLE] * 3


SQUEEZED = """
fabric f {
    switch top
    switch rack : plain
    host h[4]
    link h[0:2] -- rack
    link h[2:4] -- top
    link rack -- top
}
group g = h[*] { dscp = 26, window = 256, congestion = %s }
collective c = allreduce(sum) of int32[1Mi] over g
"""


@pytest.mark.parametrize("choices", FORCED[:3], ids=lambda choices: choices["mode"])
def test_congestion_below_a_tree_reaches_the_ranks_that_did_not_meet_it(choices, tmp_path):
    bundle = compile_text(SQUEEZED % "dcqcn", **choices)
    run_right(bundle, pcap=tmp_path / "run.pcap")
    with RawPcapReader(str(tmp_path / "run.pcap")) as reader:
        frames = [frame for frame, _ in reader]
    assert {frame[15] >> 2 for frame in frames} == {26}
    bystander = bundle.plan.address("h3").to_bytes(4, "big")
    assert any(frame[30:34] == bystander and frame[15] & 3 == MARKED for frame in frames)


def test_a_group_without_congestion_control_is_never_marked(tmp_path):
    run_right(compile_text(SQUEEZED % "none", mode="translated"), pcap=tmp_path / "p", marking=Marking(0, 1, 1.0))
    with RawPcapReader(str(tmp_path / "p")) as reader:
        assert {frame[15] for frame, _ in reader} == {CLASS}


def test_a_tree_and_a_ring_share_a_link_only_with_congestion_control():
    greedy, fair = share("none", 512, Settings(), packets=3072), share("dcqcn", 512, Settings(), packets=12288)
    assert greedy.queues.overflows and not fair.queues.overflows
    assert greedy.ring < 0.4 <= min(fair.tree, fair.ring)
    assert fair.queues.longest_bytes < Settings.buffer / 2


@pytest.mark.parametrize("pfc", [0, 50_000])
def test_pause_frames_keep_small_buffers_from_overflowing(pfc):
    found = share("none", 64, Settings(buffer=100_000, pfc=pfc), packets=768)
    assert (bool(found.queues.pauses), bool(found.queues.overflows)) == (bool(pfc), not pfc)


def test_switches_that_pause_each_other_for_good_are_freed():
    text = """
    fabric f {
        switch a, b
        host h[4]
        link h[0:2] -- a
        link h[2:4] -- b
        link a -- b { rate = 10Gbps }
    }
    group g = h[*]
    collective c = allreduce(sum) of int32[100000] over g
    """
    outcome = run_right(compile_text(text, mode="augmented"), pfc=1024, faults=Faults(duplicate=0.3))["c"]
    assert outcome.seconds > 0.1


@pytest.mark.parametrize(
    ("attributes", "message"),
    [("dscp = 64", "0 to 63"), ("congestion = cubic", "none or dcqcn"), ("paths = 4", "multipath = cells")],
)
def test_bad_settings_are_named(attributes, message):
    with pytest.raises(SourceError, match=message):
        compile_text(f"group g = 2 ranks {{ {attributes} }}\ncollective c = barrier over g")


def test_only_the_simulator_takes_pfc():
    epicc("run", EXAMPLES / "allreduce.epic", "--pfc", "64KiB")
    refused = epicc("run", EXAMPLES / "allreduce.epic", "--pfc", "64KiB", "--on", "mininet", status=2)
    assert "only the simulator" in refused.stderr
