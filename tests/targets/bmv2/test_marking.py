"""The v1model program marks congestion, and the simulator leaves that to it."""

import numpy as np
import pytest
from scapy.layers.inet import IP, UDP
from scapy.utils import RawPcapReader

from epic.emit.bundle import Bundle
from epic.emit.explanation import explain
from epic.labs.settings import Marking
from epic.labs.switches import start_switches
from tests.support.bench import CAPABLE, MARKED, ONE
from tests.support.common import compile_text, run_right
from tests.support.frames import ethernet, has_valid_icrc, peers_of

PAIR = "group g = 2 ranks { window = 1 }\ncollective c = allreduce(sum) of int32[*] over g"
SQUEEZED = """fabric f {
    switch top
    switch rack : plain
    host h[4]
    link h[0:2] -- rack  link h[2:4] -- top  link rack -- top
}
group g = h[*] { window = 128, congestion = dcqcn }
collective c = allreduce(sum) of int32[128Ki] over g"""


@pytest.mark.parametrize(
    ("ecn", "kibibytes", "share"),
    [(CAPABLE, 100, 0), (CAPABLE, 160, 0.04), (1, 340, 0.16), (CAPABLE, 400, 1), (0, 400, 0)],
)
def test_the_share_of_marks_follows_the_queue(ecn, kibibytes, share):
    switch = start_switches(compile_text(PAIR))["switch0"]

    def packet(**fields):
        return bytes(IP(src="10.0.0.2", dst="10.0.0.3", **fields) / UDP())

    frame = bytes(ethernet())[:12] + b"\x08\x00" + packet(tos=ecn)
    sent = [switch.process(1, frame, queued={1: 1 << 20, 2: kibibytes << 10})[0][1][14:] for _ in range(500)]
    assert set(sent) <= {packet(tos=ecn, ttl=63), packet(tos=MARKED, ttl=63)}
    assert np.mean([each[1] == MARKED for each in sent]) == pytest.approx(share, rel=0.1)


def test_each_copy_of_a_result_is_marked_by_its_own_queue():
    bundle = compile_text(PAIR, mode="translated")
    switch, ((a, b), _) = start_switches(bundle)["switch0"], peers_of(bundle.plan, "switch0")
    switch.process(*a.step(0, ONE))
    results = switch.process(*b.step(0, ONE), queued={b.port: 1 << 20})
    assert {port: frame[15] for port, frame in results if has_valid_icrc(frame)} == {a.port: CAPABLE, b.port: MARKED}


@pytest.mark.parametrize(
    ("edit", "marking", "marks"),
    [
        (("", ""), Marking(), True),
        (("", ""), Marking(chance=0), False),
        (("", ""), Marking(1 << 20, 2 << 20), False),
        (("if (is_full || phase < chance)", "if (false)"), Marking(0, 1, 1.0), False),
        (("std.enq_qdepth", "19w0"), Marking(), True),
    ],
    ids=["default", "off", "high", "broken", "absent"],
)
def test_the_simulators_marks_are_the_programs_if_it_reads_the_queues(edit, marking, marks, tmp_path):
    bundle = compile_text(SQUEEZED, mode="translated")
    rack = {name: text.replace(*edit) for name, text in bundle.files.items() if name.startswith("switch/rack.")}
    run_right(Bundle(bundle.plan, bundle.files | rack), pcap=tmp_path / "p", marking=marking)
    top = bundle.plan.address("top").to_bytes(4, "big")
    with RawPcapReader(str(tmp_path / "p")) as reader:
        assert any(frame[30:34] == top and frame[15] == MARKED for frame, _ in reader) == marks


@pytest.mark.parametrize("congestion", ["dcqcn", "none"])
def test_explain_names_the_switches_that_do_not_mark(congestion):
    (explanation,) = explain(compile_text(SQUEEZED.replace("dcqcn", congestion)).plan)
    remarks = [each for each in explanation.remarks if "ECN" in each]
    expected = "No emitted program marks congestion on rack, so turn on ECN there yourself."
    assert remarks == ([expected] if congestion == "dcqcn" else [])
