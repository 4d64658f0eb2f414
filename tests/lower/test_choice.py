import json
from dataclasses import replace
from itertools import pairwise

import pytest
from scapy.layers.inet import IP, UDP

import epic
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, Mode
from epic.labs.switches import start_switches
from epic.lower.check import InvalidPlan, check_complete
from epic.support.errors import SourceError
from tests.support.common import EXAMPLES, ROUGH, compile_text, epicc, run_right
from tests.support.frames import ethernet
from tests.support.pages import Tags
from tests.support.scenarios.predictions import COLLECTIVES, FABRICS, measure

SUM = "collective c = allreduce(sum) of int32[1Mi] over g\n"
RACKS = """fabric f {
    switch spine : plain  switch leaf[4]  switch old : plain  host h[34]
    link h[0:8] -- leaf[0]  link h[8:16] -- leaf[1]  link h[16:24] -- leaf[2]  link h[24:32] -- leaf[3]
    link h[32:] -- old  link leaf[*], old -- spine { TRUNK }
}
group g = h[*]
"""


def algorithms(bundle):
    return [choice.algorithm for choice in bundle.plan.collectives[0].choices]


@pytest.mark.parametrize("spec", sorted(EXAMPLES.glob("*.epic")), ids=lambda path: path.stem)
def test_every_example_compiles_and_offloads(spec):
    assert algorithms(epic.compile(spec))[0] is Algorithm.TREE


@pytest.mark.parametrize("fabric", FABRICS)
def test_predictions_match_the_simulator_and_auto_is_never_far_behind(fabric):
    for collective in COLLECTIVES:
        case = measure(fabric, FABRICS[fabric], collective)
        assert len(case.simulated) >= 3 and case.worst_error <= 0.15 and case.regret <= 0.10, case


def test_hosts_use_doubling_for_short_inputs_and_a_ring_for_long_ones():
    bundle = compile_text("group g = 16 ranks\n" + SUM.replace("1Mi", "*"), target="plain")
    assert algorithms(bundle) == [Algorithm.DOUBLING, Algorithm.RING]


@pytest.mark.parametrize(("loss", "mode"), [(0, Mode.TRANSLATED), (0.001, Mode.AUGMENTED)])
def test_expected_loss_decides_the_mode(loss, mode):
    bundle = compile_text(
        f"fabric f = clos(leaves = 2, hosts = 4, spines = 1) {{ loss = {loss} }}\ngroup g = 8 ranks\n{SUM}"
    )
    assert set(bundle.plan.groups[0].trees[0].modes.values()) == {mode}


def test_a_switch_that_would_be_slower_is_not_used():
    fabric = "fabric f { switch s { memory = 32KiB } host h[4] link h[*] -- s }\ngroup g = h[*]\n"
    assert algorithms(compile_text(fabric + SUM)) == [Algorithm.RING]
    assert algorithms(compile_text(fabric + SUM.replace("1Mi", "8"))) == [Algorithm.TREE]


def test_racks_under_a_plain_spine_aggregate_for_each_other():
    bundle = compile_text(RACKS.replace("TRUNK", "rate = 300Gbps") + SUM)
    (tree,) = bundle.plan.groups[0].trees
    assert len({edge.parent for edge in tree.edges if len(edge.path) > 2}) > 1
    assert run_right(bundle)["c"].seconds < 1.1 * 4 * 2**20 * 8 / 100e9


@pytest.mark.parametrize(
    ("length", "algorithm"), [("1000", Algorithm.HYBRID_DOUBLING), ("20000", Algorithm.HYBRID_RING)]
)
def test_a_hybrid_serves_a_group_too_large_for_its_tolerance(length, algorithm):
    collective = f"collective c = allreduce(avg) of float32[{length}] over g {{ tolerance = 3e-7 }}"
    bundle = compile_text(RACKS.replace("TRUNK", "rate = 100Gbps") + collective)
    assert algorithms(bundle) == [algorithm]
    assert (len(bundle.plan.groups[0].trees), len(bundle.plan.groups[0].leaders.paths)) == (4, 6)
    run_right(bundle, faults=ROUGH)


@pytest.mark.parametrize(
    ("collective", "choices", "missing"),
    [
        ("allreduce(prod) of int32[8] over g", {"mode": "translated"}, "bmv2 switch 'switch0' cannot multiply"),
        ("allreduce(sum) of float64[8] over g", {"mode": "augmented"}, "cannot compute in floating point"),
        ("allreduce(sum) of float32[8] over g { tolerance = 1e-9 }", {"mode": "translated"}, "more than the tolerance"),
        ("barrier over g", {"mode": "terminated"}, "no switch that 'g' reaches has terminated mode"),
        ("barrier over g", {"mode": "augmented", "target": "plain"}, "has augmented mode"),
    ],
)
def test_a_forced_mode_that_cannot_be_met_cites_the_line(collective, choices, missing):
    with pytest.raises(SourceError, match=missing) as caught:
        compile_text(f"group g = 4 ranks\n\ncollective c = {collective}", **choices)
    assert str(caught.value).startswith("test.epic:3:12: error: 'c' cannot run in")


def test_groups_share_memory_until_it_runs_out():
    text = "fabric f { switch s { memory = 1MiB } host h[4] link h[*] -- s }\n"
    text += "".join(
        f"group g{n} = h[*] {{ window = 64 }}\n" + SUM.replace(" c ", f" c{n} ").replace("over g", f"over g{n}")
        for n in range(2)
    )
    plan = compile_text(text).plan
    assert [each.choices[0].algorithm for each in plan.collectives] == [Algorithm.TREE, Algorithm.RING]
    assert any("has no room" in other.reason for other in plan.collectives[1].alternatives)


@pytest.mark.parametrize(
    "damage", [lambda paths: paths[:-1], lambda paths: (paths[0], *paths), lambda paths: (*paths[:-1], paths[0])]
)
def test_the_symbolic_check_refuses_a_ring_that_misses_or_repeats_a_rank(damage):
    plan = compile_text("group g = 5 ranks\n" + SUM, mode="host").plan
    ring = plan.groups[0].everyone
    ring = replace(ring, paths=damage(ring.paths), source_ports=damage(ring.source_ports))
    with pytest.raises(InvalidPlan, match="does not add each rank once"):
        check_complete(replace(plan, groups=(replace(plan.groups[0], everyone=ring),)))


def test_the_p4_sends_a_ring_along_the_planned_paths():
    bundle = compile_text(
        "fabric f = clos(pods = 2, leaves = 2, hosts = 1, spines = 3, cores = 6)\ngroup g = host[*]\n" + SUM
    )
    plan, switches, topology = bundle.plan, start_switches(bundle), Topology(bundle.plan.fabric)
    ring = plan.groups[0].everyone
    for path, port in zip(ring.paths, ring.source_ports, strict=True):
        frame = bytes(
            ethernet()
            / IP(src=plan.addresses[path[0]], dst=plan.addresses[path[-1]])
            / UDP(sport=port, dport=4791)
            / bytes(16)
        )
        taken = [switches[node].process(1, frame)[0][0] for node in path[1:-1]]
        assert taken == [topology.port(*hop).number for hop in pairwise(path[1:])]


def test_explain(tmp_path):
    report = json.loads(
        epicc("explain", EXAMPLES / "mixed.epic", "--cpu", "ideal", "--json", "--html", tmp_path / "page.html").stdout
    )
    gradients, *_, native = report["collectives"]
    assert gradients["predicted_seconds"] < min(
        each["seconds"] or 1 for each in gradients["alternatives"] if not each["uses_switches"]
    )
    assert gradients["switches"]["asic"]["realization"] == "translated" and gradients["switches"]["asic"]["memory"]
    assert gradients["switches"]["legacy"] == {
        "realization": "forward",
        "reason": "a plain switch only routes",
        "memory": 0,
    }
    assert any("cannot compute in floating point" in each["reason"] for each in native["alternatives"])
    tags = Tags((tmp_path / "page.html").read_text()).found
    assert sum(tag == "section" for tag, _ in tags) == 4
    assert not any(tag == "script" or "src" in attrs or attrs.get("href", "#")[0] != "#" for tag, attrs in tags)
    assert "ring on the hosts" in epicc("explain", EXAMPLES / "mixed.epic").stdout
