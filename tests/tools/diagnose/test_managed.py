"""The diagnosis of jobs that migrate, and of jobs under a manager that runs by itself."""

import os
import subprocess
import sys

import pytest

from epic.tools.diagnose.evidence import Thresholds, diagnose, read_evidence
from tests.support.common import ROOT, epicc
from tests.support.managed import ROOM_FOR_TWO, add_rightly, hang_without, job, on_ranks, service


@pytest.fixture
def records(tmp_path, monkeypatch):
    monkeypatch.setenv("EPIC_RECORDS", str(tmp_path / "records"))
    return tmp_path / "records"


def test_ranks_keep_their_numbers_through_moves_and_swaps(records, start):
    moved = start()
    moved.move({1: "h4"})
    moved.move({0: "h2", 2: "h0"})
    diagnosis = diagnose(read_evidence(records))
    assert (diagnosis.verdict, diagnosis.problems) == ("healthy", ()) and "read 3 ranks" in diagnosis.scope
    pair = on_ranks(lambda comm: comm.subgroup([2, 1], use_switches=False), moved.comms[1:])
    hang_without(1, pair)  # The job's rank 1, on h4.
    on_ranks(lambda comm: comm.close(), pair)
    diagnosis = diagnose(read_evidence(records))
    assert (diagnosis.verdict, diagnosis.ranks) == ("hang_not_entered", [1]), diagnosis.lines()
    assert "rank 2 waits in" in diagnosis.findings[0].evidence[0]


def test_a_launched_spare_is_named_by_the_rank_that_it_took(records):
    script = """import epic, os, time
if os.environ["RANK"] == "3":
    comm, _ = epic.take_over()
    time.sleep(3)
else:
    comm = epic.connect(size=3)
    comm.migrate({1: 3}).has_left or comm.barrier(timeout=1)"""
    command = ["--", sys.executable, "-c", f"import sys; sys.excepthook = lambda _, error, __: print(error)\n{script}"]
    done = epicc("launch", "--ranks", 4, *command, status=1)
    assert "rank 1 has not entered the call" in done.stdout and "diagnosis: hang, not entered: rank 1\n" in done.stderr


def test_an_abandoned_transfer_is_no_hang_and_hides_none(records, start):
    survivor = start()
    environment = os.environ | {"EPIC_MANAGER": survivor.address, "EPIC_HOST": "h4", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, ROOT / "tests" / "programs" / "doomed.py", "transfer"]
    with survivor.fabric.agents.confirmed(records):
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == "ready\n"
            survivor.fail_to_move("replacement for rank 1", {1: "h4"}, b"\1" * (1 << 25), timeout=3)
        diagnosis = diagnose(read_evidence(records), Thresholds(patience=0.5))
        assert diagnosis.verdict == "healthy" and "transfer of state is unfinished" in diagnosis.notes[0]
        hang_without(2, survivor.comms)
    diagnosis = diagnose(read_evidence(records))
    assert (diagnosis.verdict, diagnosis.ranks, diagnosis.links) == ("hang_not_entered", [2], []), diagnosis.lines()


def test_a_fabric_that_runs_by_itself_polls_its_counters(records, tmp_path):
    spec = tmp_path / "f.epic"
    spec.write_text(ROOM_FOR_TWO)
    assert "cannot keep records in" in epicc("fabric", spec, "--records", spec, status=2).stderr
    records.mkdir()
    (records / "earlier.probe").touch()
    with service("fabric", spec, "--records", records) as (fabric, agents):
        options = "--mode", "translated", "--agents", agents, "--state", tmp_path / "state"
        manager = service("manager", spec, *options, "--listen", "127.0.0.1:0")
        with manager as (_, address), job(address, "a") as comms:
            add_rightly(comms, 0)
            hang_without(1, comms)
            fabric.terminate()
            fabric.wait(30)
            diagnosis = diagnose(read_evidence(records))
    assert (diagnosis.verdict, diagnosis.ranks, diagnosis.problems) == ("hang_not_entered", [1], ())
    assert "the oldest open slot of s lacks rank 1" in diagnosis.findings[0].evidence
