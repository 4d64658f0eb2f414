"""A switch that fails in mid-collective costs time, not correctness."""

import random

import numpy as np
import pytest

from epic.labs.settings import Faults, Settings
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong
from tests.support.common import compile_text

FABRIC = """fabric f = clos(leaves = 2, hosts = 3, spines = 1) { memory = 256KiB }
group g = host[*] { payload = 256, window = 8 }
"""
CALLS = """collective a = allreduce(sum) of float32[3000] over g
collective b = allreduce(max) of int16[100] over g
collective c = broadcast of uint8[5000] over g from 4
collective d = barrier over g
collective e = allreduce(avg) of int64[1000] over g
"""


def run_in_place(bundle, seed, fallback):
    generator, jobs = random.Random(seed), make_jobs(bundle.plan, {}, seed)
    simulator = Simulator(bundle, Settings(Faults(0.03, 0.03, 0.03, seed), fallback=fallback))
    data = [job.inputs.copy() for job in jobs]
    calls = [
        # Some ranks dawdle between calls, and must help from the background.
        simulator.call("g", rank, job.call, rows[rank], rows[rank], pause=generator.choice([0] * 9 + [20]))
        for job, rows in zip(jobs, data, strict=True)
        for rank in range(len(rows))
    ]
    simulator.run_events(generator.randrange(200, 9000))
    for name in generator.sample(sorted(simulator.switches), 2):
        simulator.wipe(name)
    simulator.run()
    errors = {call.error for call in calls} - {""}
    assert errors or not any(count_wrong(bundle.plan, job, rows) for job, rows in zip(jobs, data, strict=True))
    return errors


@pytest.mark.parametrize("mode", ["translated", "augmented"])
def test_calls_complete_rightly_in_place(mode):
    bundle = compile_text(FABRIC + CALLS, mode=mode)
    assert not any(run_in_place(bundle, seed, fallback=3) for seed in range(40))
    assert sum(bool(run_in_place(bundle, seed, fallback=0)) for seed in range(10)) >= 3


def test_a_rank_that_is_merely_late_does_not_cost_the_switches():
    bundle = compile_text(FABRIC + CALLS, mode="translated")
    simulator, job = Simulator(bundle, Settings(timeout=600, fallback=3)), make_jobs(bundle.plan, {}, 0)[0]
    outputs, seconds = np.zeros_like(job.inputs), []
    for late in (0, 120, 0):
        calls = [simulator.call("g", r, job.call, job.inputs[r], outputs[r], pause=late * (r == 2)) for r in range(6)]
        simulator.run()
        seconds.append(calls[2].finished - calls[2].started)
    assert seconds[2] == pytest.approx(seconds[0], rel=0.2)
