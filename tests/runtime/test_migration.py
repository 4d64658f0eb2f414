"""Migration on the local fabric. Ranks are threads; a replacement that is to be killed is a process."""

import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

import epic
from epic.control.client.participant import Participant
from epic.control.manager.policies import Policy
from epic.control.messages import Stage
from epic.labs.settings import Faults
from tests.support.common import ROOT, need
from tests.support.managed import add_rightly, on_ranks


@pytest.mark.parametrize("choices", [*({"policy": each} for each in Policy), {"mode": "augmented"}], ids=str)
def test_the_new_group_has_the_old_ones_place_in_the_switches(start, choices):
    job = start(**choices)
    old = job.comms[1]
    assert job.move({1: "h4"}) == {1: "of 1"}
    job.runs_on_switches(("h0", "h4", "h2"))
    with pytest.raises(epic.InputError, match="closed"):
        old.barrier()


def test_ranks_swap_and_move_again_over_bad_links(start):
    job = start(faults=Faults(loss=0.02, reorder=0.02, duplicate=0.02, seed=1))
    assert job.move({0: "h2", 2: "h0"}) == {0: "of 0", 2: "of 2"}
    state = np.random.default_rng(0).random(300_000)
    assert (job.move({0: "h5"}, [state])[0][0] == state).all()
    job.runs_on_switches(("h5", "h1", "h0"))
    pairs = on_ranks(lambda comm: comm.subgroup([0, 1], use_switches=False), job.comms[:2])
    assert pairs[0].hosts == ("h5", "h1")
    on_ranks(lambda comm: comm.close(), pairs)


@pytest.mark.parametrize(
    ("fate", "lease", "timeout", "reason"),
    [
        ("transfer", 2, 30, "the replacement for rank 1 left, or its lease lapsed"),
        ("vote", 30, 3, "the replacement for rank 1 did not vote within 3 s"),
    ],
)
def test_a_killed_replacement_leaves_the_worker_running(start, fate, lease, timeout, reason):
    job = start(lease=lease)
    environment = os.environ | {"EPIC_MANAGER": job.address, "EPIC_HOST": "h4", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, ROOT / "tests" / "programs" / "doomed.py", fate]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        job.fail_to_move(reason, {1: "h4"}, [np.ones(1 << (25 if fate == "transfer" else 8), np.uint8)], timeout)
        assert (process.stdout.read(), process.wait()) == ("dying\n", -9)
    job.move({1: "h4"})


def test_one_missing_replacement_calls_off_every_move(start):
    job = start()
    standby = job.stand_by("h3")
    job.fail_to_move("no replacement for rank 1 turned up on h4 within 1 s", {0: "h3", 1: "h4"}, timeout=1)
    assert "called off: no replacement for rank 1" in str(standby.exception())


def test_a_replacement_that_cannot_load_the_state_says_why(start):
    job = start()
    standby = job.stand_by("h3", load=lambda state: {}["momentum"])
    job.fail_to_move("the replacement for rank 0 failed with KeyError('momentum')", {0: "h3"})
    assert isinstance(standby.exception(), KeyError)


def test_mistakes_change_nothing(start):
    job = start()
    job.fail_to_move("no host 'h44': did you mean 'h4'?", {1: "h44"})
    job.fail_to_move("rank 1 is already on h1", {1: 1})
    job.fail_to_move("h2 would have 2 ranks", {1: "h2"})
    job.fail_to_move("rank 1 could not send its state: state['a'][0]: a range cannot", {1: 4}, {"a": [range(2)]})
    outcomes = on_ranks(lambda comm: comm.migrate({1: 4 + comm.rank % 2}), job.comms)
    assert all(not each.committed and "disagree about the moves" in each.reason for each in outcomes)
    for moves, message in (({3: "h4"}, "no rank 3"), ({}, "no moves"), ([1], "must map"), ({1: None}, "must map")):
        with pytest.raises(epic.InputError, match=message):
            job.comms[0].migrate(moves)
    with job.comms[1].subgroup([1], use_switches=False) as alone:
        with pytest.raises(epic.InputError, match="a subgroup cannot migrate"):
            alone.migrate({0: "h4"})
        assert all("a subgroup that is still open" in each.reason for each in job.migrate({1: "h4"}))
    job.move({1: "h4"})


def test_torch_gives_the_communicator_back_and_closes_its_other_groups(start):
    need(modules=["torch"])
    import torch
    import torch.distributed as dist

    from epic.torch import process_group

    job, value = start(), torch.ones(3)
    others = job.pool.submit(on_ranks, lambda comm: comm.allreduce(torch.ones(3)), job.comms[1:])
    with process_group(job.comms[0]):
        dist.all_reduce(value)
        dist.all_reduce(value, group=dist.new_group([0]))
        assert len(job.manager.status(None).groups) == 2
    assert value.tolist() == others.result()[0].tolist() == [3] * 3 and not dist.is_initialized()
    assert job.move({0: "h4"}, [value])[0][0].tolist() == [3] * 3


def test_a_late_rank_hears_the_same_verdict(start):
    job = start()
    early = on_ranks(lambda comm: comm.migrate({1: "h4"}, timeout=0.3), job.comms[:2])
    expected = epic.Migration(False, False, "rank 2 did not call migrate within 0.3 s")
    assert [*early, job.comms[2].migrate({1: "h4"})] == [expected] * 3
    job.move({1: "h4"})


def test_of_two_standbys_one_gets_the_rank_and_the_other_hears_of_the_end(start):
    job = start()
    standbys = [job.stand_by("h4"), job.stand_by("h4")]
    assert all(each.committed for each in job.migrate({1: "h4"}))
    while not any(each.done() for each in standbys):
        time.sleep(0.01)
    loser, winner = sorted(standbys, key=lambda each: each.done())
    job.comms[1] = winner.result()[0]
    add_rightly(job.comms, 0)
    job.end()
    assert "the job ended without moving a rank" in str(loser.exception())
    assert "'job' was not running within 0.1 s" in str(job.stand_by("h4", wait=0.1).exception())


def test_a_manager_that_is_away_or_restarts_before_the_commit_calls_it_off(start):
    job = start()
    standby = job.stand_by("h4", load=lambda _: (job.kill_manager(), job.start_manager()))
    job.fail_to_move("the manager restarted", {1: "h4"})
    assert "the manager restarted" in str(standby.exception())
    job.kill_manager()
    assert all(not each.committed and "no answer" in each.reason for each in job.migrate({1: "h4"}, timeout=0.1))
    job.start_manager()
    job.move({1: "h4"})


def test_a_manager_that_dies_between_its_verdict_and_the_switches_finishes_after_a_restart(start, monkeypatch):
    job, restarts = start(), []

    def die(share):
        monkeypatch.undo()
        job.server.stop(None)  # Nobody has heard the verdict.
        restarts.append(job.pool.submit(lambda: (job.kill_manager(), job.start_manager())))
        raise epic.ToolError("no answer")

    monkeypatch.setattr(job.fabric.agents, "install", die)
    job.move({1: "h4"})
    restarts[0].result()
    job.runs_on_switches(("h0", "h4", "h2"))


def test_a_verdict_that_cannot_be_saved_is_not_given(start):
    job = start()
    ledger, save = job.manager._ledger, job.manager._ledger.save

    def full_disk(*_):
        ledger.save = save
        raise OSError("no space left")

    standby = job.stand_by("h4", load=lambda _: setattr(ledger, "save", full_disk))
    job.fail_to_move("the new group could not be formed: no space left", {1: "h4"})
    assert "called off" in str(standby.exception())


def test_a_rank_that_has_voted_never_guesses(start, monkeypatch):
    job, report = start(), Participant.report

    def lose_the_manager(self, stage, *more, **options):
        if self.part.is_replacement and stage is Stage.VOTED:
            job.kill_manager()
        if stage is Stage.VOTED:  # Spares the test its long wait for the manager.
            self._deadline, self.site = 0, replace(self.site, timeout=0.1)
        report(self, stage, *more, **options)

    monkeypatch.setattr(Participant, "report", lose_the_manager)
    standby = job.stand_by("h4")
    futures = [comm.submit(comm.migrate, {1: "h4"}) for comm in job.comms]
    assert all("outcome of the migration is unknown" in str(each.exception()) for each in (*futures, standby))
    with pytest.raises(epic.CollectiveError, match="aborted"):
        job.comms[0].barrier()
    job.start_manager()
