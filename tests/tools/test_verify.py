"""The model checker on the code as it is, and its command line. `make verify` checks larger bounds."""

import json
import struct

import pytest

import epic
from epic.ir.types import Mode
from epic.labs.sim.trace import Action, Step, read_trace, write_trace
from epic.support.errors import InputError
from epic.tools.verify.cases import Case, Size, list_cases
from epic.tools.verify.checker import Budget, check
from epic.tools.verify.instance import make_instance
from epic.tools.verify.listing import format_counterexample
from epic.tools.verify.sweeps import plan_sweeps
from tests.support.common import EXAMPLES, epicc
from tests.support.scenarios.verify_matrix import (
    ALLREDUCE,
    ANY_ONE,
    FLOATS,
    HYBRIDS,
    LAYOUTS,
    MANY_LOSSES,
    ON_HOSTS,
    ONE_LOSS,
    ONE_OF_EACH,
    PAIR,
    TREES,
    Row,
)

ALLREDUCE_SPEC = EXAMPLES / "allreduce.epic"
ROWS = [
    *(Row(layout, PAIR, Size(2, 1), ONE_OF_EACH) for layout in TREES),
    *(Row(layout, FLOATS, Size(2, 2), ANY_ONE) for layout in TREES),
    *(Row(layout, calls, Size(2, 2), ONE_OF_EACH) for layout in ON_HOSTS for calls in (ALLREDUCE, PAIR)),
    *(Row(layout, ALLREDUCE, Size(3, 2), ANY_ONE) for layout in ON_HOSTS),
    *(Row(layout, ALLREDUCE, Size(3, 1), ANY_ONE) for layout in HYBRIDS),
    Row("three translated switches", ALLREDUCE, Size(4, 1), ONE_LOSS),
    Row("ring", ALLREDUCE, Size(2, 2, 6), ANY_ONE, has_credits=True),
    *(Row(layout, ALLREDUCE, Size(2, 2), ANY_ONE, probes=True) for layout in ("translated", "terminated", "ring")),
    Row("translated", ALLREDUCE, Size(2, 1), MANY_LOSSES, probes=True),
]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_the_protocol_holds(row):
    finding = row.check()
    assert finding.verdict == "ok", "\n".join(format_counterexample(finding))
    assert finding.states > 1000


@pytest.mark.parametrize("layout", ["translated", "augmented", "terminated under translated", "ring"])
def test_the_reduction_hides_no_state_of_any_node(layout):
    bundle = LAYOUTS[layout]()
    instance = make_instance(bundle, list_cases(bundle, Size(2, 2, 3), ALLREDUCE)[0])
    reduced, full = (check(instance, ANY_ONE, reduces=reduces) for reduces in (True, False))
    assert reduced.verdict == full.verdict == "ok"
    assert reduced.node_states == full.node_states
    assert reduced.states < full.states


def test_each_kind_of_fault_adds_states():
    bundle = LAYOUTS["translated"]()
    instance = make_instance(bundle, list_cases(bundle, Size(2, 1), ALLREDUCE)[0])
    without = check(instance, Budget(0, 0, 0, 0)).states
    assert check(instance, Budget(faults=0)).states == without
    for kind in range(4):
        one, two = (Budget(*(count * (kind == each) for each in range(4))) for count in (1, 2))
        assert without < check(instance, one).states < check(instance, two).states


def test_default_instances_keep_every_kind_of_edge_and_reuse_a_slot_across_the_wrap():
    for instance, _ in plan_sweeps(epic.compile(EXAMPLES / "pod.epic"), {}):
        (tree,) = instance.group.trees
        assert list(tree.modes.values()) == [Mode.TRANSLATED] * 3
        assert len(instance.jobs) * instance.case.packets > tree.slots
        assert instance.group.first_psn < 1 << 24 <= instance.group.first_psn + tree.slots
    bundle = LAYOUTS["hybrid_ring, augmented"]()
    group = make_instance(bundle, list_cases(bundle, Size(), ALLREDUCE)[0]).group
    assert (len(group.trees[0].hosts), len(group.leaders.hosts)) == (2, 2)


def test_every_kind_of_collective_can_be_checked():
    report = json.loads(epicc("verify", EXAMPLES / "six.epic", "--window", 1, "--faults", 1, "--json").stdout)
    assert report["ok"]
    assert len({call["name"] for case in report["cases"] for call in case["calls"]}) == 9


def test_the_defaults_pass_and_are_printed():
    lines = epicc("verify", ALLREDUCE_SPEC).stdout.splitlines()
    assert "losses 1, duplicates 1, reorders 1, early timeouts 1" in lines[0]
    assert lines[1].split()[-6:] == ["ranks", "window", "packets", "faults", "states", "result"]
    assert [line.split()[-1] for line in lines[2:]] == ["ok", "ok"]


def test_hitting_a_limit_is_incomplete_and_fails():
    assert "incomplete" in epicc("verify", ALLREDUCE_SPEC, "--max-states", 1000, status=1).stdout


def test_a_compiled_directory_is_checked_as_it_is_and_its_counterexample_replays(tmp_path):
    built, pcap = tmp_path / "built", tmp_path / "bug.pcap"
    epicc("compile", ALLREDUCE_SPEC, "-o", built)
    program = built / "switch" / "switch0.p4"
    program.write_text(program.read_text().replace("if (latest != meta.slot.tag) {", "if (true) {"))
    epicc("run", built)  # Without faults, the bug does not show.
    listing = epicc("verify", built, "--pcap", pcap, status=1).stdout
    assert "host0 -> switch0: data ffffff" in listing
    assert "counterexample" in listing
    assert not json.loads(epicc("run", built, "--replay", pcap, "--json", status=1).stdout)["ok"]
    assert "cannot happen here" in epicc("run", ALLREDUCE_SPEC, "--replay", pcap, status=2).stderr
    assert "does not have" in epicc("run", EXAMPLES / "pod.epic", "--replay", pcap, status=2).stderr
    assert "own data and faults" in epicc("run", built, "--replay", pcap, "--loss", 0.1, status=2).stderr

    from scapy.all import rdpcap

    assert any(frame.haslayer("UDP") and frame["UDP"].dport == 4791 for frame in rdpcap(str(pcap)))

    entries = built / "switch" / "switch0.entries.json"
    entries.write_text(entries.read_text().replace('"children": 4', '"children": 3'))
    assert "could not have its edits" in epicc("verify", built, status=2).stderr


def test_bad_bounds_are_refused():
    assert "did you mean 'tokens'" in epicc("verify", ALLREDUCE_SPEC, "--collective", "token", status=2).stderr
    assert "fewer packets" in epicc("verify", ALLREDUCE_SPEC, "--packets", 32, status=2).stderr
    assert "--payload" in epicc("verify", ALLREDUCE_SPEC, "--payload", 24, status=2).stderr


def test_a_damaged_trace_is_refused(tmp_path):
    path, case = tmp_path / "trace.pcap", list_cases(epic.compile(ALLREDUCE_SPEC), Size())[0]
    steps = [Step(Action.CALL, "host0"), Step(Action.LOSE, "switch0", 1, 0, bytes(range(70)))]
    write_trace(path, case, steps)
    assert read_trace(path, Case) == (case, steps)
    whole = path.read_bytes()
    unnoted = whole + struct.pack("<4I", 0, 0, 3, 3) + b"abc"
    for damaged in (b"", whole[:24], whole[:30], whole[:-1], unnoted, whole.replace(b'"window":2', b'"window":0')):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="is not a counterexample"):
            read_trace(path, Case)
