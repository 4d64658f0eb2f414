"""The aggregation as an include file, in a program that epicc did not generate."""

import json
import re
import shutil

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Dot1Q

import epic
from epic.control.manager.ledger import Terms
from epic.emit.merging import merge
from epic.ir.cpu import MEASURED
from epic.labs.managed import Managed
from epic.labs.switches import start_switches
from epic.softswitch.syntax import parse, parts, unwrapped
from epic.softswitch.v1model import TYPE_NAMES
from tests.support.bench import ONE, THREE, Bench
from tests.support.common import ROUGH, compile_text, epicc, run_right
from tests.support.frames import ethernet
from tests.support.ordinary import OWN_PROGRAM, merged_example

SPEC = (OWN_PROGRAM / "rack.epic").read_text()


@pytest.mark.parametrize("mode", ["translated", "augmented"])
def test_the_example_gives_the_whole_programs_bits(mode):
    merged, whole = run_right(merged_example(mode=mode), faults=ROUGH), run_right(compile_text(SPEC, mode=mode))
    assert all(merged[name].outputs.tobytes() == whole[name].outputs.tobytes() for name in whole)


def test_its_acl_still_drops_and_counts():
    bundle = merged_example()
    switch = start_switches(bundle)["tor"]

    def passes(host, segment):
        frame = bytes(ethernet() / Dot1Q(vlan=7) / IP(src=f"192.0.2.{10 + host}", dst="192.0.2.12") / segment)
        return [port for port, _ in switch.process(host + 1, frame)] == [3]

    assert [passes(host, TCP(dport=23)) for host in (0, 1, 3)] == [True, False, False]
    assert [passes(host, UDP(dport=23)) for host in (0, 1, 3)] == [True, True, False]
    assert list(map(switch.direct_count, bundle.entries("tor").of_table("acl"))) == [(1, 58), (2, 116), (1, 46)]


@pytest.mark.parametrize(("group", "completes"), [("node[0:3]", True), ("node[1:4]", False)])
def test_the_acl_comes_before_the_aggregation(group, completes):
    bench = Bench(merged_example(group, mode="translated"), "tor")
    results = [each for child in bench.children for each in bench(child.step(0, ONE))]
    assert results == ([(port, THREE) for port in (1, 2, 3)] if completes else [])
    assert bench.switch.counts({"edge_accepted": [1]}) == {"edge_accepted": {1: 1}}


def test_every_name_in_the_include_file_has_the_prefix():
    text = re.sub(r"(?m)^#.*|//.*", "", compile_text(SPEC).files["switch/include/epic.p4"])
    declarations = parts(parse(text, TYPE_NAMES | {"packet_in", "packet_out"}))
    names = [unwrapped(each, "")[1] for each in declarations]
    assert len(names) > 90 and [name for name in names if not re.match("epic[_.]|Epic[A-Z]|EPIC_", name)] == []


def test_a_merged_directory_runs_and_can_be_merged_again(tmp_path):
    sources, built = shutil.copytree(OWN_PROGRAM, tmp_path / "sources"), tmp_path / "built"
    options = ["--switch", "tor", "--program", sources / "router.p4", "--entries", sources / "router.entries.json"]
    epicc("merge", sources / "rack.epic", *options, "-o", built)
    assert epic.Bundle.read(built).files == merged_example(default_cpu=MEASURED).files
    epicc("run", built)
    (sources / "headers.p4").write_text((sources / "headers.p4").read_text().replace("MAX_TAGS 2", "MAX_TAGS 0"))
    epicc("merge", built, *options)
    assert re.match(r"switch/headers.p4:\d+:5: error: a stack holds 1 to", epicc("run", built, status=2).stderr)


def test_a_manager_keeps_the_programs_own_entries_and_none_of_the_trees():
    bundle = Managed.of(merged_example(mode="translated"), Terms()).bundle
    assert {entry.table for entry in bundle.entries("tor").tables} == {"acl", "fib", "next_hop", "icrc.payloads"}
    assert not bundle.entries("tor").multicast
    start_switches(bundle)


@pytest.mark.parametrize(
    ("switch", "target", "program", "multicast", "message"),
    [
        ("top", "bmv2", '#include "epic.p4"', [], "no switch 'top': did you mean 'tor'"),
        ("tor", "plain", '#include "epic.p4"', [], "no include file for 'tor'"),
        ("tor", "bmv2", "", [], "does not include the bundle's aggregation"),
        ("tor", "bmv2", '#include "epic.p4"\n#include "tor.p4"', [], "would replace a switch's own switch/tor.p4"),
        ("tor", "bmv2", '#include "epic.p4"', [{"id": 1, "replicas": []}], "cannot join .* multicast group 1"),
    ],
)
def test_what_cannot_be_merged_is_named(tmp_path, switch, target, program, multicast, message):
    (tmp_path / "own.p4").write_text(program)
    (tmp_path / "tor.p4").write_text("// Not the switch's program.")
    (tmp_path / "own.json").write_text(json.dumps({"version": 1, "multicast": multicast}))
    with pytest.raises(epic.InputError, match=message):
        merge(compile_text(SPEC, target=target), switch, tmp_path / "own.p4", tmp_path / "own.json")
