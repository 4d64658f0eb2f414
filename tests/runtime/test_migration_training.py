"""The examples of migration, under `epicc launch`."""

import json
import os
import runpy
import sys

import numpy as np
import pytest

from tests.support.common import EXAMPLES, ROOT, epicc, need, need_mininet

SPEC = EXAMPLES / "migrate.epic"
# test_migration.py has all three on the local fabric. EPIC_EVERY_FATE=1 repeats them all in Mininet.
FATES = {"transfer": "did not load its state", "vote": "did not vote", "absent": "turned up on node3"}


def train(directory, on, *command, status=0):
    """Returns what was printed, the switches' status, and the bytes of each rank's weights and losses."""
    report = directory / "report.json"
    options = ["--on", on, "--grace", "300s", "--report", report]
    done = epicc("launch", SPEC, *options, "--", sys.executable, *command, "--save", directory, status=status)
    last = json.loads(report.read_text())
    assert last["groups"] == [] and not any(switch["used"] for switch in last["switches"].values())
    saved = [np.load(directory / f"{rank}.npz") for rank in range(3)]
    assert all(len(each["losses"]) == 40 and each["weights"].all() for each in saved)
    return done, last["switches"], [(each["weights"].tobytes(), each["losses"].tobytes()) for each in saved]


@pytest.fixture(scope="module")
def unmoved(tmp_path_factory):
    done, switches, results = train(tmp_path_factory.mktemp("unmoved"), "local", EXAMPLES / "migrate.py", "--stay")
    assert "rank 2 ended on node2" in done.stdout and switches["spine"]["packets"]
    return results


@pytest.mark.parametrize("on", ["local", "mininet"])
def test_a_worker_that_moves_to_another_rack_ends_with_the_same_weights(on, unmoved, tmp_path):
    if on == "mininet":
        need_mininet()
    done, switches, results = train(tmp_path, on, EXAMPLES / "migrate.py")
    assert "rank 2 ended on node3" in done.stdout and "node2" not in done.stdout
    assert results == unmoved
    # Each step is at least four packets from each rank in the rack: two of them before the move, and three after it.
    assert switches["leaf0"]["packets"] >= 20 * 4 * (2 + 3)


@pytest.mark.parametrize("fate", FATES if os.environ.get("EPIC_EVERY_FATE") else ["transfer"])
def test_in_mininet_a_failed_migration_leaves_the_old_worker_running(fate, unmoved, tmp_path):
    need_mininet()
    command = [ROOT / "tests" / "programs" / "doomed.py", fate, "--timeout", 3]
    done, _, results = train(tmp_path, "mininet", *command, status=int(fate != "absent"))
    assert done.stderr.count("error:") == done.stderr.count("rank 3 was ended by signal 9") == (fate != "absent")
    assert done.stdout.count(FATES[fate]) == 3 and "rank 2 ended on node2" in done.stdout
    assert results == unmoved


def test_ddp_that_moves_rank_0_ends_with_the_weights_of_one_process(tmp_path):
    need(modules=["torch"])
    import torch

    epicc("launch", SPEC, "--", sys.executable, EXAMPLES / "migrate_ddp.py", "--steps", 10, "--save", tmp_path / "w")
    # The same training in one process: DDP's mean of three gradients is the gradient of the mean of three losses.
    training = runpy.run_path(str(EXAMPLES / "training.py"))
    model, generators = training["make_model"](128), [torch.Generator().manual_seed(1 + rank) for rank in range(3)]
    optimizer = torch.optim.SGD(model.parameters(), lr=1 / 128, momentum=0.5)
    for _ in range(10):
        inputs = torch.cat([torch.randn(8, 16, generator=each) for each in generators])
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), inputs.mean(dim=1, keepdim=True)).backward()
        optimizer.step()
    torch.testing.assert_close(torch.load(tmp_path / "w"), model.state_dict(), rtol=0, atol=1e-6)
