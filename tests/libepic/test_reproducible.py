"""A group that wants the same bits every time gets the switches' own after a failover."""

import random
from dataclasses import replace

import numpy as np
import pytest

from epic.emit.bundle import Bundle
from epic.ir.types import Algorithm, Mode
from epic.labs.settings import Faults, Settings
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.jobs import callers, make_jobs
from epic.tools.campaign.specs import is_hybrid, plan_with_layout
from tests.support.common import compile_text

GROUP = "group g = host[4], host[0], host[3], host[1], host[5], host[2] { payload = 512, window = 4 }\n"
CLOS = "fabric f = clos(leaves = 2, hosts = 3, spines = 1) { memory = 256KiB }\n" + GROUP
ONE_ENGINE = (
    """fabric f { switch top : engine  switch leaf[2] : plain  host host[6]
    link host[0:3] -- leaf[0]  link host[3:6] -- leaf[1]  link leaf[*] -- top }\n"""
    + GROUP
)
SUMS = """collective long = allreduce(sum) of float32[3000] over g
collective short = allreduce(avg) of float32[100] over g
"""
OTHERS = """collective narrow = allreduce(sum) of bfloat16[4000] over g { tolerance = ring }
collective rooted = reduce(sum) of float16[3000] over g to 3
collective copy = broadcast of uint8[2000] over g from 4
collective wait = barrier over g
collective shards = reduce_scatter(sum) of float32[12000] over g
collective weights = allgather of float32[2000] over g { overlaps = shards }
"""
PRODUCT = "collective product = allreduce(prod) of float64[500] over g"


def bundle_for(layout):
    if layout == "hybrid":
        bundle = Bundle.from_plan(plan_with_layout(CLOS + SUMS, is_hybrid))
        assert is_hybrid(bundle.plan.groups[0])
        return bundle
    if layout == "terminated":
        return compile_text(ONE_ENGINE + SUMS + OTHERS + PRODUCT, mode=layout)
    bundle = compile_text(CLOS + SUMS + OTHERS, mode=layout)
    assert bundle.plan.collective("shards").exchange
    return bundle


def results(simulator, jobs, settings, events_until_failure=None):
    """The bytes of three rounds of every call, and how long they took."""
    simulator.restart(settings)
    rounds, calls = [{job.spec.name: np.zeros(job.output_shape, job.inputs.dtype) for job in jobs} for _ in "abc"], []
    for outputs in rounds:
        for job in (job for job in jobs if callers(jobs)[job.spec.name] is job):
            for rank in range(6):
                own = {name: rows[rank] for name, rows in outputs.items()}
                call = job.call_of(rank, own)
                if simulator.composition.groups["g"].leaders.paths:
                    call = replace(call, algorithm=Algorithm.HYBRID_RING, lane_bits=32)
                calls.append(simulator.call("g", rank, call, job.inputs[rank], own[job.spec.name]))
    if events_until_failure is not None:
        simulator.run_events(events_until_failure)
        for name, mode in simulator.composition.groups["g"].modes.items():
            (simulator.stop_processor if mode is Mode.TERMINATED else simulator.wipe)(name)
    simulator.run()
    assert {call.error for call in calls} == {""}
    return [{name: rows.tobytes() for name, rows in outputs.items()} for outputs in rounds], simulator.now


@pytest.mark.parametrize("layout", ["translated", "augmented", "terminated", "hybrid"])
def test_every_result_has_the_bits_that_the_switches_gave(layout):
    bundle = bundle_for(layout)
    simulator, jobs = Simulator(bundle), make_jobs(bundle.plan, {}, 0)
    for rank, row in enumerate(jobs[0].inputs):
        row.view(np.uint32)[7] = 0x7FC00001 + rank  # An engine keeps one of these NaNs.
    expected, _ = results(simulator, jobs, Settings())
    failovers = changes = 0
    for seed in range(5):
        settings = Settings(Faults(0.02, 0.02, 0.02, seed), fallback=3)
        events = random.Random(seed).randrange(100, 3000)
        found, seconds = results(simulator, jobs, replace(settings, reproducible=True), events)
        assert found == expected
        failovers += seconds > 3
        changes += not changes and results(simulator, jobs, settings, events)[0] != expected
    assert failovers >= 3 and changes
