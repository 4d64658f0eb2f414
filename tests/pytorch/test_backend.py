"""The PyTorch backend, under `epicc launch`. Each rank that passes its program's assertions prints "done"."""

import json
import os
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from tests.support.common import EXAMPLES, epicc, need

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(autouse=True)
def torch():
    need(modules=["torch"])
    import torch

    return torch


def launch(directory, *command):
    """What two ranks printed, and how many packets the switch took."""
    report, environment = directory / "report.json", os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = epicc(
        "launch",
        "--ranks",
        2,
        "--mode",
        "translated",
        "--report",
        report,
        "--",
        sys.executable,
        *command,
        env=environment,
    )
    status = json.loads(report.read_text())
    assert status["groups"] == []
    return done.stdout, sum(switch["packets"] for switch in status["switches"].values())


def passes(directory, program, *arguments):
    printed, packets = launch(directory, PROGRAMS / program, *arguments)
    return printed.count("done") == 2 and packets > 0


@pytest.mark.parametrize("program", ["staged_calls.py", "mixed_groups.py"])
def test_with_a_stand_in_gpu(program, tmp_path):
    assert passes(tmp_path, program, "stand-in")


@pytest.mark.parametrize(("program", "gpus"), [("staged_calls.py", 1), ("mixed_groups.py", 2)])
def test_with_real_gpus(program, gpus, torch, tmp_path):
    if torch.cuda.device_count() < gpus:
        pytest.skip(f"needs {gpus} of NVIDIA's GPUs")
    assert passes(tmp_path, program, "cuda")


@pytest.mark.slow
def test_compiling_and_dtensors(tmp_path):
    assert passes(tmp_path, "frameworks.py")


def test_the_profiler_and_the_flight_recorder(tmp_path):
    assert passes(tmp_path, "observed_calls.py", tmp_path)
    assert "healthy" in epicc("diagnose", tmp_path / "healthy").stdout
    assert "not entered: rank 1" in epicc("diagnose", tmp_path / "late", status=1).stdout
    assert "Float[5]" in epicc("diagnose", tmp_path / "failed", status=1).stdout


def test_the_entry_point_registers_the_backend(torch):
    (entry_point,) = entry_points(group="torch.distributed.backends", name="epic")
    register, plugins = entry_point.load(), torch.distributed.Backend._plugins
    del plugins["EPIC"]
    register()
    assert "EPIC" in plugins


@pytest.mark.soak
@pytest.mark.slow
def test_hugging_faces_trainer_matches_gloo(torch, tmp_path):
    need(modules=["transformers", "accelerate"])
    packets = {
        backend: launch(
            tmp_path, EXAMPLES / "train_hugging_face.py", "--backend", backend, "--save", tmp_path / backend
        )[1]
        for backend in ("gloo", "epic")
    }
    assert packets["gloo"] == 0 and packets["epic"] > 1000
    torch.testing.assert_close(torch.load(tmp_path / "epic"), torch.load(tmp_path / "gloo"), rtol=0, atol=1e-5)
