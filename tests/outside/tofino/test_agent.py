"""The BF Runtime agent, against a stand-in for the driver that knows the program from the compiler's bfrt.json."""

import json
from contextlib import ExitStack

import pytest

from epic.labs.settings import Faults
from tests.support.common import across_pipes, compile_text
from tests.support.tofino_agent import Rig, add_in_switches, job_of


@pytest.mark.parametrize(
    ("target", "mode"), [("tofino", "translated"), ("tofino2", "translated"), ("tofino2", "augmented")]
)
def test_an_empty_switch_gets_the_program_and_runs_managed_jobs(target, mode, compiled, monkeypatch, tmp_path):
    with ExitStack() as stack:
        rig = Rig(stack, monkeypatch, compile_text(across_pipes(target, (2, 1, 2), loopback=1), mode=mode))
        rig.board.start(None)
        address = rig.manage(tmp_path, Faults(loss=0.002))
        assert rig.board.schema == json.loads((compiled / "bfrt.json").read_text())
        for seed in range(2):
            with job_of(5, address, f"job{seed}") as comms:
                assert add_in_switches(comms, rig.agents, seed)["s"] >= 1
