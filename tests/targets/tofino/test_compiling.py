"""Tofinos in the compiler and in the simulator."""

import json
import subprocess

import pytest
from scapy.utils import RawPcapReader

from epic.emit.explanation import explain
from epic.ir.types import Algorithm
from epic.labs.settings import Faults
from epic.labs.sim import simulator
from epic.labs.switches import start_switches
from epic.support.errors import SourceError
from epic.targets.tofino.program import Event
from tests.support.common import EXAMPLES, MIXED_RACKS, ROUGH, compile_text, epicc, example_on, need, run_right
from tests.support.frames import has_valid_icrc

TARGETS = pytest.mark.parametrize("target", ["tofino", "tofino2"])
MODES = pytest.mark.parametrize(
    ("target", "mode"), [("tofino", "translated"), ("tofino2", "translated"), ("tofino2", "augmented")]
)
SUM = "collective c = allreduce(sum) of int32[64Ki] over g"
SIX = {
    "allreduce(sum) of int32[1001] over g": 16,
    "allreduce(min) of int32[640] over g": 10,
    "allreduce(max) of float32[65] over g": 2,
    "reduce(sum) of uint32[130] over g to 5": 3,
    "broadcast of float32[200] over g from 1": 4,
    "reduce_scatter(max) of int32[600] over g": 12,
    "allgather of int32[70] over g": 12,
    "barrier over g": 1,
}
"""With the steps that each takes on six ranks."""


@pytest.fixture
def switches(monkeypatch):
    """Those of the latest simulation."""
    latest = {}

    def start(bundle):
        latest.update(start_switches(bundle))
        return latest

    monkeypatch.setattr(simulator, "start_switches", start)
    return latest


def events(switch, event):
    return sum(switch.read("events", event))


@TARGETS
@pytest.mark.parametrize("spec", ["allreduce", "pod", "six", pytest.param("mixed", marks=pytest.mark.slow)])
def test_the_examples_are_right_under_faults(spec, target):
    # The library's tests run mixed.epic at its full length.
    bundle = compile_text(example_on(target, spec).replace("int32[1Mi] ", "int32[128Ki]"), target=target)
    assert target in {switch.kind for switch in bundle.plan.fabric.switches}
    run_right(bundle, faults=Faults(0.01, 0.02, 0.02, seed=1))


def test_resends_do_not_swamp_the_recirculation_port():
    bundle = compile_text(f"group g = 16 ranks {{ window = 256 }}\n{SUM}", target="tofino", mode="translated")
    # With a timeout that ignores the port's queue, four times as many are sent.
    assert run_right(bundle, faults=Faults(0.01, 0.02, 0.02))["c"].retransmissions < 400_000


@MODES
@pytest.mark.parametrize("collective", SIX)
def test_the_switches_do_each_collective_once_whatever_is_lost(collective, target, mode, switches):
    text = MIXED_RACKS.format(*[target] * 3) + f"collective c = {collective}"
    bundle = compile_text(text, mode=mode)
    run_right(bundle, faults=ROUGH)
    (tree,) = bundle.plan.groups[0].trees
    for name, children in tree.children().items():
        counts = [events(switches[name], event) for event in (Event.ABSORBED, Event.COMPLETED, Event.RELAYED)]
        assert counts == [SIX[collective] * each for each in (len(children) - 1, 1, name != tree.root)]


@MODES
def test_the_model_checker_passes_each_collective(target, mode, tmp_path):
    collectives = "".join(f"\ncollective c{index} = {each}" for index, each in enumerate(SIX))
    (tmp_path / "six.epic").write_text("group g = 6 ranks" + collectives)
    bounds = "--ranks", 2, "--window", 1, "--faults", 1, "--payload", 256
    done = epicc("verify", tmp_path / "six.epic", "--target", target, "--mode", mode, *bounds, "--json")
    cases = json.loads(done.stdout)["cases"]
    assert [call["algorithm"] for case in cases for call in case["calls"]] == ["tree"] * len(SIX)
    assert all(case["verdict"] == "ok" and case["switches"] == {"switch0": mode} for case in cases)


@MODES
def test_the_model_checker_passes_a_reduce_below_bmv2(target, mode, tmp_path):
    """There the parent sends only a header, and a resend must be the same."""
    text = MIXED_RACKS.format("bmv2", target, target).replace("window = 4", "payload = 256")
    (tmp_path / "racks.epic").write_text(text + "collective c = reduce(sum) of int32[640] over g to 5")
    bounds = "--ranks", 2, "--window", 1, "--faults", 1
    (case,) = json.loads(epicc("verify", tmp_path / "racks.epic", "--mode", mode, *bounds, "--json").stdout)["cases"]
    assert case["verdict"] == "ok" and len(case["switches"]) == 3


@pytest.mark.parametrize(
    ("kinds", "mode"),
    [
        (("bmv2", "tofino", "tofino2"), "translated"),
        (("tofino", "bmv2", "tofino2"), "translated"),
        (("bmv2", "tofino2", "bmv2"), "augmented"),
        (("tofino2", "bmv2", "tofino2"), "augmented"),
    ],
)
def test_tofino_and_bmv2_share_a_tree(kinds, mode):
    collectives = "\n".join(f"collective c{index} = {each}" for index, each in enumerate(SIX))
    bundle = compile_text(MIXED_RACKS.format(*kinds).replace("window = 4", "payload = 256") + collectives, mode=mode)
    assert len(bundle.plan.groups[0].trees[0].aggregators) == 3
    run_right(bundle, faults=ROUGH)


@MODES
def test_groups_keep_to_their_own_slots_and_pipes(target, mode, switches):
    text = f"""fabric f {{ switch s {{ pipes = 2 }}  host h[5]
        link h[0:2] -- s  link h[2:5] -- s {{ right_port = {29 if target == "tofino" else 13} }} }}
        group g = h[0:3] {{ window = 2 }}  group other = h[1:5] {{ payload = 16 }}
        {SUM.replace("64Ki", "640")}  collective d = allreduce(max) of int32[400] over other"""
    run_right(compile_text(text, target=target, mode=mode), faults=ROUGH)
    assert switches["s"].read("events", Event.COMPLETED) == [10, 100, 0, 0]


@MODES
def test_scapy_and_tshark_accept_every_frame(target, mode, tmp_path):
    need(tools=["tshark"])
    text = f"""fabric f = clos(pods = 2, leaves = 2, hosts = 2, spines = 2, cores = 2)
        group g = host[*]  {SUM.replace("64Ki", "70")}  collective b = barrier over g"""
    run_right(compile_text(text, target=target, mode=mode), faults=ROUGH, pcap=tmp_path / "all.pcap")
    with RawPcapReader(str(tmp_path / "all.pcap")) as reader:
        frames = [frame for frame, _ in reader]
    assert len(frames) > 100 and all(map(has_valid_icrc, frames))
    command = ["tshark", "-r", tmp_path / "all.pcap", "-Y", "infiniband.bth", "-T", "fields", "-e", "frame.number"]
    assert len(subprocess.run(command, capture_output=True, check=True).stdout.split()) == len(frames)


@pytest.mark.parametrize(("first_port", "passes"), [(3, 1), (17, 2)])
def test_recirculation_sets_the_pace_as_predicted(first_port, passes):
    text = f"""fabric f {{ switch s : tofino  host h[4]
        link h[0:2] -- s  link h[2:4] -- s {{ right_port = {first_port} }} }}
        group g = h[*] {{ window = 256 }}  {SUM.replace("64Ki", "1Mi")}"""
    bundle = compile_text(text, mode="translated")
    assert explain(bundle.plan)[0].switches["s"].reason.endswith(f"recirculation allows {100 / passes:.3g} Gbps")
    seconds = run_right(bundle)["c"].seconds
    assert seconds == pytest.approx(bundle.plan.collectives[0].predicted_seconds, rel=0.03)
    assert seconds == pytest.approx(passes * 2**14 * (256 + 94) * 8 / 100e9, rel=0.03)


@pytest.mark.parametrize(
    ("collective", "reason"),
    [
        ("allreduce(sum) of int64[8]", "has no 64-bit lanes"),
        ("allreduce(xor) of int32[8]", "cannot apply bitwise operators"),
    ],
)
def test_what_a_tofino_cannot_compute_falls_back_or_is_refused(collective, reason):
    text = f"group g = 16 ranks\ncollective c = {collective} over g"
    assert compile_text(text, target="tofino").plan.collectives[0].choices[0].algorithm is not Algorithm.TREE
    with pytest.raises(SourceError, match=f"(?s)^test.epic:2:.*{reason}"):
        compile_text(text, target="tofino", mode="translated")


@pytest.mark.parametrize(
    ("switch", "link", "line", "message"),
    [
        ("memory = 7MiB", "", 2, "Tofino 1 's' cannot set 7MiB aside"),
        ("pipes = 3", "", 2, "cannot have 3 pipes"),
        ("breakout = 8", "", 2, "cannot split a cage in 8"),
        ("pipes = 2, breakout = 1", "right_port = 33", 2, "has 32 ports, and no port 33"),
        ("", "right_port = 1", 4, "port 1 of 's' has two links"),
        ("", "left_port = 2", 4, "'b' is a host"),
    ],
)
def test_an_impossible_switch_is_refused_at_its_line(switch, link, line, message):
    text = f"fabric f {{ host a, b\nswitch s : tofino {{ {switch} }}\nlink a -- s\nlink b -- s {{ {link} }} }}"
    with pytest.raises(SourceError, match=f"(?s)^test.epic:{line}:.*{message}"):
        compile_text(f"{text}\ngroup g = a, b\n{SUM}")


def test_too_many_connections_are_refused_at_their_group():
    fabric = """fabric f { switch s : tofino  switch spine[100] : plain  switch far : plain  host h[42], near[43]
        link h[*] -- far  link near[*] -- s  link s, far -- spine[*] }"""
    groups = "".join(f"\ngroup g{n} = h[*], near[*] collective c{n} = barrier over g{n}" for n in range(2))
    with pytest.raises(SourceError, match=r"(?s)^test\.epic:4:.*8192 entries of its table 'lookup\.endpoints'"):
        compile_text(fabric + groups, mode="translated")


@pytest.mark.parametrize(
    ("kind", "port", "device_port", "label", "gbps"),
    [
        ("tofino", 17, 128, "17/0", 100),
        ("tofino { breakout = 4 }", 6, 5, "2/1", 25),
        ("tofino2", 10, 144, "10/0", 100),
        ("tofino2", 40, 284 + 8, "20/4", 100),
    ],
)
def test_front_panel_ports(kind, port, device_port, label, gbps):
    text = f"fabric f {{ switch s : {kind}  host h  link h -- s {{ right_port = {port} }} }}\ngroup g = h\n{SUM}"
    binding, *_ = json.loads(compile_text(text).files["switch/s.entries.json"])["ports"]
    assert binding == {"number": port, "device_port": device_port, "label": label, "gbps": gbps}


def test_check_names_the_compiler_that_is_missing(tmp_path):
    arguments = "compile", EXAMPLES / "allreduce.epic", "--target", "tofino", "--check", "-o", tmp_path
    done = epicc(*arguments, status=2, env={"PATH": str(tmp_path)}, cwd=EXAMPLES.parent)
    assert "p4c-barefoot is not on PATH" in done.stderr
    assert (tmp_path / "switch" / "setup_tofino.py").is_file()
