"""The log that -v and EPIC_LOG turn on."""

import json
import os
import subprocess
import sys

import pytest

from epic.support import native
from tests.support.common import EXAMPLES, epicc, need_mininet

SPEC = EXAMPLES / "allreduce.epic"
COMPILE = f"import epic; epic.compile({str(SPEC)!r})"


@pytest.fixture(autouse=True)
def _quiet(monkeypatch):
    monkeypatch.delenv("EPIC_LOG", raising=False)


def python(program, level):
    environment = os.environ | {"EPIC_LOG": level}
    return subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=100)


def test_nothing_is_logged_unless_it_is_asked_for():
    assert epicc("explain", SPEC).stderr == python(COMPILE, "0").stderr == ""


@pytest.mark.parametrize("words", [("-v", "run"), ("run", "--verbose")])
def test_the_log_says_what_was_chosen_and_leaves_the_output_alone(words):
    done = epicc(*words, SPEC, "--mode", "translated", "--json")
    assert json.loads(done.stdout)["ok"] and "DEBUG" not in done.stderr
    for phrase in ("pass compute_routes took", "(translated)", "runs as tree", "starting a Simulator"):
        assert phrase in done.stderr


def test_builds_and_cache_hits_are_logged(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("EPICC_CACHE", str(tmp_path))
    caplog.set_level("DEBUG", "epic")
    for _ in range(2):
        directory = native.cached("toy", [], lambda _: None)
    assert caplog.messages == [f"building toy, into {directory}", f"toy is in the cache, at {directory}"]


@pytest.mark.parametrize("on", ["local", "mininet"])
def test_launch_passes_it_on_to_the_ranks(on):
    if on == "mininet":
        need_mininet()
    program = "import epic; epic.connect().close()"
    log = epicc("launch", "-vv", "--on", on, "--ranks", 2, "--", sys.executable, "-c", program).stderr
    for phrase in ("DEBUG", "of 2 ranks has formed", "rank 1 of 2 has joined", "rank 0 leaves", " ends\n"):
        assert phrase in log


def test_the_manager_still_finds_its_subcommand():
    assert "running manager" in epicc("manager", "-v", "status", "--help").stdout


@pytest.mark.parametrize("level", ["1", "info", "Debug"])
def test_a_program_gets_each_line_once_and_keeps_its_root_logger(level):
    untouched = "import epic, logging; assert not logging.root.handlers and logging.root.level == logging.WARNING"
    done = python(f"{untouched}; logging.basicConfig(level='INFO'); {COMPILE}", level)
    assert done.returncode == 0 and done.stderr.count("pass compute_routes") == 1


def test_a_bad_level_is_refused():
    message = "EPIC_LOG is 'loud': set it to debug, info"
    assert message in epicc("explain", SPEC, status=2, env=os.environ | {"EPIC_LOG": "loud"}).stderr
    for program in (COMPILE, "import epic; epic.connect(rank=0, size=1, group='g')"):
        assert f"InputError: {message}" in python(program, "loud").stderr
