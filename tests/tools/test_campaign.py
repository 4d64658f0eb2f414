"""The fault campaign: a short one passes, and bugs planted for each kind of fault do not."""

import ctypes
import os
import subprocess
import sys
from collections import Counter
from itertools import product

import numpy as np
import pytest
from scapy.utils import rdpcap

from epic.emit.bundle import Bundle
from epic.ir.types import Algorithm
from epic.labs.settings import Faults, Settings
from epic.labs.sim.simulator import Simulator
from epic.lower.configs import call_for
from epic.tools.campaign.__main__ import DEFAULT_KINDS, Campaign
from epic.tools.campaign.runs import SEEDS_PER_SCENARIO, Bench
from tests.support.common import ROOT, compile_text, run_right

SUCCESSOR = "held_tag[23:0] + meta.tree.slots == hdr.bth.psn"


def spread(scenarios, each):
    return [block * SEEDS_PER_SCENARIO + seed for block in range(scenarios) for seed in range(each)]


def planting(right, wrong):
    def edit(bundle):
        return Bundle(bundle.plan, {name: text.replace(right, wrong) for name, text in bundle.files.items()})

    return edit


def test_flowcells_stop_probing_while_a_rank_is_late():
    """In this run round trips are far longer than planned, and each late probe used to set off another."""
    assert Campaign(cpu_seconds_per_run=10).run([10209]).failures == {}


@pytest.mark.slow
def test_a_short_campaign_passes_and_reaches_every_algorithm_and_mix():
    report = Campaign().run(spread(150, 8))
    assert report.failures == {} and report.tally["runs"] == 1200
    mixes = [(mode, mode) for mode in ("translated", "augmented", "terminated")]
    mixes += [("terminated", "translated"), ("terminated", "augmented"), ("augmented", "terminated")]
    wanted = [f"calls by {each}" for each in Algorithm if not each.startswith("auto")]
    wanted += [f"calls with {low} below {high}" for low, high in mixes]
    wanted += ["calls in fixed point", "bad ICRCs seen by hosts", "frames dropped by full buffers"]
    wanted += ["runs in which a switch loses its state", "runs with several groups"]
    wanted += ["calls with flowcells", "rate cuts", "pause frames"]
    wanted += ["runs with NICs in which a link is cut", "queue pairs connected again"]
    assert [name for name in wanted if not report.tally[name]] == []


def test_a_run_at_the_limit_on_msns_is_counted():
    tally = Counter()
    assert Bench(5172 // SEEDS_PER_SCENARIO, DEFAULT_KINDS).run(5172, tally) == ""
    assert tally["runs"] == tally["runs that time out at the limit on MSNs, and are repeated"] == 1


def test_a_seed_does_the_same_alone_as_after_others(tmp_path):
    alone, used = Bench(1, DEFAULT_KINDS), Bench(1, DEFAULT_KINDS)
    for seed in range(50, 55):
        used.run(seed, Counter(), tmp_path / f"{seed}.pcap")
    alone.run(54, Counter(), tmp_path / "alone.pcap")
    third, last, again = ((tmp_path / f"{name}.pcap").read_bytes() for name in (53, 54, "alone"))
    assert third != last == again


def test_the_command_replays_a_seed():
    command = [sys.executable, "-m", "epic.tools.campaign.__main__", "--replay", "7"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("fabric f {") and done.stdout.endswith("all is well\n")


@pytest.mark.parametrize("fault", ["burst", "corrupt"])
def test_frames_that_a_fault_destroys_are_resent(fault):
    bundle = compile_text("group g = 3 ranks\ncollective c = allreduce(sum) of int32[100000] over g")
    assert run_right(bundle, faults=Faults(**{fault: 0.02}))["c"].retransmissions > 0


@pytest.mark.parametrize(("fault", "is_late"), [("duplicate", False), ("late", True)])
def test_a_late_duplicate_outlives_its_call(fault, is_late, tmp_path):
    bundle = compile_text("group g = 4 ranks\ncollective c = barrier over g", mode="host")
    simulator = Simulator(bundle, Settings(Faults(**{fault: 0.3}), tmp_path / "run.pcap"))
    call, nothing = call_for(bundle.plan.collectives[0], 0), np.zeros(0)
    for rank, pause in product(range(4), (0, 0.1)):
        simulator.call("g", rank, call, nothing, nothing, pause)
    simulator.run()
    times = [frame.time for frame in rdpcap(str(tmp_path / "run.pcap"))]
    assert any(0.001 < time < 0.1 for time in times) == is_late


@pytest.mark.parametrize(
    ("right", "wrong", "symptom"),
    [
        (" && std.checksum_error == 0", "", "are wrong"),
        (SUCCESSOR, "held_tag[23:0] != hdr.bth.psn", ""),
        (SUCCESSOR, "held_tag[23:0] < hdr.bth.psn", "timed out"),
    ],
    ids=["no ICRC check", "an old packet takes a slot", "no PSN wrap"],
)
@pytest.mark.slow
def test_a_bug_planted_in_the_p4_is_caught(right, wrong, symptom):
    campaign = Campaign(edit=planting(right, wrong))
    failures = campaign.run(spread(20, 10)).failures
    seed = next(seed for seed, fault in failures.items() if symptom in fault and "Traceback" not in fault)
    assert campaign.run([seed]).failures == {seed: failures[seed]}


def test_a_write_beside_the_output_is_caught(monkeypatch):
    run, call, outputs = Simulator.run, Simulator.call, []

    def noting(self, group, rank, request, source, target, pause):
        outputs.append(target)
        return call(self, group, rank, request, source, target, pause)

    def overrunning(self):
        run(self)
        ctypes.memset(outputs[0].ctypes.data + outputs[0].nbytes, 0, 1)

    monkeypatch.setattr(Simulator, "call", noting)
    monkeypatch.setattr(Simulator, "run", overrunning)
    assert "outside the output" in Campaign().run([0]).failures[0]


def test_a_crash_or_an_endless_loop_costs_only_its_own_seed(monkeypatch):
    def run(self, seed, tally):
        tally["runs"] += 1
        while seed == 3:
            pass
        return os._exit(9) if seed == 1 else ""

    monkeypatch.setattr(Bench, "run", run)
    report = Campaign(cpu_seconds_per_run=0.1).run(range(5))
    assert report.failures == {1: "it crashed, with status 9", 3: "it never ended"} and report.tally["runs"] == 3
