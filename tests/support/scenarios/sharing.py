"""An aggregated group and a ring that compete for one simulated link."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.ir import wire
from epic.labs.settings import Settings
from epic.labs.sim.simulator import QueueCounters, Simulator
from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong
from epic.support.source import Source

_RATE, _RANKS = 100e9, 4
_SPEC = """
fabric dumbbell {{
    switch left, right
    host h[8]
    link h[0:4] -- left
    link h[4:8] -- right
    link left -- right
}}
group tree = h[0:2], h[4:6] {{ congestion = {congestion}, window = {window} }}
group ring = h[2:4], h[6:8] {{ congestion = {congestion} }}
collective aggregated = allreduce(sum) of int32[{aggregated}] over tree
collective on_hosts = allreduce(prod) of int32[{on_hosts}] over ring
"""


@dataclass(frozen=True)
class Sharing:
    tree: float
    ring: float
    """Shares of the link, until the first group finishes."""
    queues: QueueCounters
    resent: int


def share(congestion: str, window: int, settings: Settings, packets: int = 24576) -> Sharing:
    """Each group sends so many packets each way over the link. A ring of four sends its input one and a half times."""
    text = _SPEC.format(congestion=congestion, window=window, aggregated=1024 * packets, on_hosts=2048 * packets // 3)
    bundle = Bundle.from_plan(plan_source(Source("dumbbell.epic", text)))
    jobs, simulator = make_jobs(bundle.plan, {}, 0), Simulator(bundle, settings)
    assert [str(job.call.algorithm) for job in jobs] == ["tree", "ring"]
    outputs = [np.zeros(job.output_shape, job.inputs.dtype) for job in jobs]
    calls = [
        simulator.call(job.spec.group, rank, job.call, job.inputs[rank], output[rank])
        for job, output in zip(jobs, outputs, strict=True)
        for rank in range(_RANKS)
    ]
    while not (elapsed := max(call.finished for call in calls)):
        simulator.run_events(1000)
    done = [float(output[0].reshape(-1, 1024).any(axis=1).mean()) for output in outputs]
    simulator.run()
    if any(count_wrong(bundle.plan, job, output) for job, output in zip(jobs, outputs, strict=True)):
        raise SystemExit("a result is wrong")
    tree, ring = (part * packets * wire.packet_bytes(4096) * 8 / _RATE / elapsed for part in done)
    resent = sum(simulator.counters(job.spec.group, rank).retransmissions for job in jobs for rank in range(_RANKS))
    return Sharing(tree, ring, simulator.queues, resent)
