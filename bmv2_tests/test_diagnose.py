"""BMv2's counters, read over P4Runtime."""

from dataclasses import replace

from epic.tools.diagnose.evidence import diagnose, read_evidence
from tests.support.common import EXAMPLES, epicc, need_mininet
from tests.support.incidents import TRUNK, scenario
from tests.support.scenarios.diagnosis_labs import emulate


def test_it_knows_who_is_missing_as_the_embedded_switch_does(tmp_path):
    need_mininet()
    trees = {}
    for on in ("sim", "bmv2"):
        options = "--on", on, "--absent", 5, "--timeout", 3, "--records", tmp_path / on
        epicc("run", EXAMPLES / "pod.epic", *options, status=1)
        trees[on] = [
            (tree.switch, tree.missing()) for tree in read_evidence(tmp_path / on).counter_samples.samples[-1].trees
        ]
    assert trees["bmv2"] == trees["sim"] and ("leaf1", ["node5"]) in trees["bmv2"]
    assert "the oldest open slot of leaf1 lacks rank 5" in epicc("diagnose", tmp_path / "bmv2", status=1).stdout


def test_it_names_a_dead_link_between_switches(tmp_path):
    need_mininet()
    chosen = scenario("translated", ("cut", 3, TRUNK), rate=200e6)
    short = tuple(each._replace(call=replace(each.call, count=100)) for each in chosen.step)
    truth = emulate(replace(chosen, step=short, times_out=False), tmp_path, "bmv2")
    hangs = [each for each in diagnose(read_evidence(tmp_path)).findings if each.verdict.startswith("hang")]
    assert [(each.ranks, *map(frozenset, each.links)) for each in hangs] == [((), *truth.links)]
