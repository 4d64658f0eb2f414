import json
import os
import subprocess

import pytest

import epic
from tests.support.common import EXAMPLES, compile_text, epicc


def contents(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_output_is_reproducible(tmp_path):
    for seed in "12":
        epicc("compile", EXAMPLES / "pod.epic", "-o", tmp_path / seed, env=os.environ | {"PYTHONHASHSEED": seed})
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    assert {"plan.json", "switch/leaf0.p4", "switch/leaf0.entries.json", "host/Makefile"} < contents(
        tmp_path / "1"
    ).keys()


def test_a_mistake_leaves_the_last_output_intact(tmp_path):
    epicc("compile", EXAMPLES / "allreduce.epic", "-o", tmp_path / "out")
    before = contents(tmp_path / "out")
    (tmp_path / "bad.epic").write_text("group g = 4 rnaks\n")
    done = epicc(
        "compile", "bad.epic", "-o", "out", status=2, cwd=tmp_path, env=os.environ | {"PYTHONPATH": EXAMPLES.parent}
    )
    assert done.stderr.startswith("bad.epic:1:13: error: ") and "did you mean 'ranks'?" in done.stderr
    assert contents(tmp_path / "out") == before


def test_writing_replaces_only_what_is_ours(tmp_path):
    epic.compile(EXAMPLES / "pod.epic").write(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    bundle = epic.compile(EXAMPLES / "allreduce.epic")
    bundle.write(tmp_path)
    assert contents(tmp_path).keys() == bundle.files.keys() | {"notes.txt"}
    assert epic.Bundle.read(tmp_path) == bundle


def test_a_foreign_directory_is_refused(tmp_path):
    (tmp_path / "host").mkdir()
    with pytest.raises(epic.InputError, match="not epicc's output"):
        epic.compile(EXAMPLES / "allreduce.epic").write(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda plan: plan.update(version=99), "format version 99"),
        (lambda plan: plan.pop("fabric"), "missing required field `fabric`"),
        (lambda plan: plan["groups"][0]["trees"][0]["edges"].pop(), "does not add each rank once"),
        (lambda plan: plan["groups"][0]["trees"][0].update(window=3), "bad window"),
        (lambda plan: plan["addresses"].pop("host0"), "host0"),
        (lambda plan: plan.pop("routes"), "no routes for 'switch0'"),
        (lambda plan: plan.update(groups=[], collectives=[]), "it has no groups"),
        (lambda plan: plan["groups"][0].pop("everyone"), "the ring of group 'workers' is missing"),
        (lambda plan: plan["groups"][0]["everyone"]["paths"][0].insert(1, "lost"), "does not follow the links"),
    ],
)
def test_a_damaged_plan_is_refused(damage, message, tmp_path):
    epic.compile(EXAMPLES / "allreduce.epic").write(tmp_path)
    plan = json.loads((tmp_path / "plan.json").read_text())
    damage(plan)
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(epic.InputError, match=message):
        epic.Bundle.read(tmp_path)


def test_adding_a_group_changes_entries_but_not_p4():
    text = "group a = 4 ranks\ncollective x = allreduce(sum) of int32[1Mi] over a\n"
    more = "group b = 3 ranks { payload = 64 }\ncollective y = allreduce(sum) of float32[1Mi] over b\n"
    one, two = (compile_text(each, mode="translated") for each in (text, text + more))
    assert one.program("switch0") == two.program("switch0")
    assert len(two.entries("switch0").tables) > len(one.entries("switch0").tables)


def test_the_shim_builds_without_warnings_whatever_the_names(tmp_path):
    text = (EXAMPLES / "six.epic").read_text() + "group int = 2 ranks\ncollective default = barrier over int\n"
    compile_text(text).write(tmp_path)
    done = subprocess.run(["make", "-j2", "-C", tmp_path / "host"], capture_output=True, text=True, check=True)
    assert "-Wall -Wextra" in done.stdout and "python" not in done.stdout
    assert "warning" not in done.stderr.replace("warning: -j", "").replace("warning: jobserver", "")
    assert (tmp_path / "host" / "libepicshim.a").exists()
