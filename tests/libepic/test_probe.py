"""The probe in real processes, on the local fabric."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from epic.tools.diagnose.evidence import read_evidence
from epic.tools.diagnose.job import describe
from epic.tools.diagnose.recording import FAILURES_KEPT, recording
from tests.support.common import EPICC, epicc


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    """Where records go by default."""
    scratch = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.delenv("EPIC_RECORDS", raising=False)
    return scratch / f"epicc-records-{os.geteuid()}"


def program(body):
    return ["--", sys.executable, "-c", f"import epic, numpy, os, time\n{body}"]


def test_records_survive_a_kill_and_the_launcher_explains(home):
    body = """import sys; sys.excepthook = lambda _, error, __: print(error, file=sys.stderr)
with epic.connect() as comm:
    for length in range(1, 601): comm.allreduce(numpy.ones(length, 'i'))
    comm.rank == 1 and os.kill(os.getpid(), 9)
    comm.allreduce(numpy.ones(9), timeout=1)"""
    said = epicc("launch", "--ranks", 3, *program(body), status=1).stderr
    (kept,) = home.iterdir()
    assert f"does not answer (diagnosis: hang, stopped or cut off); `epicc diagnose` can tell more from {kept}" in said
    assert "diagnosis: hang, not entered: rank 1\n" in said
    killed = read_evidence(kept).communicators[0].logs[1]
    assert killed.records["number"].tolist() == killed.records["count"].tolist() == list(range(89, 601))
    assert describe(killed.records[-1]).startswith("allreduce(sum) of int32[600]") and not killed.is_inside
    assert killed.records["sent"].all() and (killed.records["entered"][1:] >= killed.records["finished"][:-1]).all()


def test_a_job_that_ends_well_leaves_nothing_and_clears_what_is_stale(home):
    for job, age in (("old", 8), ("recent", 6)):
        (home / job).mkdir(parents=True)
        (home / job / "a.probe").touch()
        os.utime(home / job / "a.probe", (time.time() - age * 86400,) * 2)
    body = """del os.environ["EPIC_RECORDS"]
with epic.connect() as comm:
    comm.barrier()
    assert len(os.listdir(f"{os.environ['TMPDIR']}/epicc-records-{os.geteuid()}/{os.environ['EPIC_JOB']}")) == 2
    comm.barrier()"""
    epicc("launch", "--ranks", 2, *program(body))
    assert list(home.iterdir()) == [home / "recent"]


def test_a_job_runs_when_records_cannot_be_written(home):
    body = 'os.environ["EPIC_RECORDS"] = "/dev/null/records"\nwith epic.connect() as comm: comm.barrier()'
    epicc("launch", "--ranks", 2, *program(body))


def test_only_the_latest_failures_are_kept(home):
    with recording(None) as running:
        for _ in range(FAILURES_KEPT + 3):
            with recording(None) as failed:
                failed.is_kept = True
        assert running.directory.is_dir() and failed.directory.is_dir()
    assert len(list(home.iterdir())) == FAILURES_KEPT


def test_watch_ends_with_a_healthy_job(home, tmp_path):
    body = "with epic.connect() as comm:\n    for _ in range(3): time.sleep(0.2), comm.barrier()"
    with subprocess.Popen([*EPICC, "launch", "--ranks", "2", "--records", tmp_path, *program(body)]) as job:
        assert epicc("diagnose", tmp_path, "--watch").stdout.startswith("healthy\n  read 2 ranks, 1 communicator and 3")
    assert job.returncode == 0


def test_watch_names_a_rank_while_the_job_is_stuck(home, tmp_path):
    body = """with epic.connect() as world:
    pair = world.subgroup([world.rank & 2, world.rank | 1])
    world.barrier()
    world.rank == 3 and time.sleep(300)
    pair.barrier()
    world.barrier()"""
    command = [*EPICC, "launch", "--ranks", "4", "--records", tmp_path, *program(body)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        try:
            said = json.loads(epicc("diagnose", tmp_path, "--watch", "--patience", "3s", "--json", status=1).stdout)
            assert job.poll() is None
        finally:
            job.send_signal(signal.SIGINT)
        assert "diagnosis: " in job.communicate(timeout=60)[1]
    assert (said["verdict"], said["ranks"]) == ("hang_not_entered", [3])


def test_watch_outlasts_a_pause_between_two_communicators(home, tmp_path):
    body = """with epic.connect() as comm: comm.barrier()
time.sleep(4)
with epic.connect() as comm:
    comm.rank == 1 and time.sleep(300)
    comm.barrier()"""
    command = [*EPICC, "launch", "--ranks", "2", "--records", tmp_path, *program(body)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
        try:
            said = epicc("diagnose", tmp_path, "--watch", "--patience", "1s", status=1).stdout
        finally:
            job.send_signal(signal.SIGINT)
    assert said.startswith("hang, not entered: rank 1\n")
