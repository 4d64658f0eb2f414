"""Targets from other packages, with the manual's toy as the example."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.common import EXAMPLES, ROOT, epicc

ALLREDUCE = EXAMPLES / "allreduce.epic"


def installed(directory, **targets):
    """An environment in which a package registers these targets, and the toy's module can be imported."""
    package = directory / "plugin-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    lines = ["[epicc.targets]", *(f"{name} = {place}" for name, place in targets.items())]
    (package / "entry_points.txt").write_text("\n".join(lines))
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, directory, EXAMPLES / "toy_target")))}


def test_the_toys_limits_shape_the_plan(tmp_path):
    env = installed(tmp_path, toy="toy_target:Toy")
    epicc("compile", ALLREDUCE, "--target", "toy", "-o", tmp_path / "toy", env=env)
    plan = json.loads((tmp_path / "toy" / "plan.json").read_text())
    assert [(each["kind"], each["memory"]) for each in plan["fabric"]["switches"]] == [("toy", 512 << 10)]
    assert [tree["payload"] for tree in plan["groups"][0]["trees"]] == [512]
    epicc("run", tmp_path / "toy", env=env)
    assert "needs the target 'toy', which is not installed" in epicc("run", tmp_path / "toy", status=2).stderr

    (tmp_path / "big.epic").write_text("group g = 17 ranks\ncollective c = barrier over g")
    refusal = epicc("compile", tmp_path / "big.epic", "--target", "toy", "--emit", "ir", env=env, status=2)
    assert "has 16 ports, and no port 17" in refusal.stderr


def test_entries_for_an_include_file_that_is_missing_are_refused(tmp_path):
    (tmp_path / "partial.py").write_text(
        "from toy_target import Toy\n"
        "from epic.targets.interface import Target\n"
        "class Partial(Toy):\n"
        "    include_file = Target.include_file\n"
        "    def include_entries(self, switch): return []\n"
    )
    env = installed(tmp_path, toy="partial:Partial")
    refusal = epicc("compile", ALLREDUCE, "--target", "toy", "-o", tmp_path / "toy", env=env, status=2)
    assert "the target 'toy' has `include_entries` but no `include_file`" in refusal.stderr
    assert not (tmp_path / "toy").exists()


def test_the_toy_conforms(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", ROOT / "tests" / "targets" / "test_conformance.py", "-k", "toy"]
    done = subprocess.run(command, env=installed(tmp_path, toy="toy_target:Toy"), capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("absent:Toy", "cannot load the target 'broken' from absent:Toy: No module named 'absent'"),
        ("epic.targets.interface:Target", "abstract"),
        ("builtins:object", "builtins:object is not a Target"),
    ],
)
def test_a_broken_target_is_named_and_harms_no_other(place, cause, tmp_path):
    env = installed(tmp_path, broken=place)
    assert cause in epicc("compile", ALLREDUCE, "--target", "broken", "--emit", "ir", env=env, status=2).stderr
    epicc("compile", ALLREDUCE, "--emit", "ir", env=env)


def test_a_package_cannot_replace_a_built_in_target(tmp_path):
    done = epicc("compile", ALLREDUCE, "--emit", "ir", env=installed(tmp_path, bmv2="toy_target:Toy"))
    assert done.stdout == epicc("compile", ALLREDUCE, "--emit", "ir").stdout
    assert "toy_target:Toy is not used" in done.stderr
