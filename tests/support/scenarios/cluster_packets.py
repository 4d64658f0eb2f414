"""Small jobs, timed by both the flow simulation and the packet simulator."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from epic.compiler import plan_source
from epic.control.manager.policies import Policy
from epic.emit.bundle import Bundle
from epic.labs.sim.simulator import Simulator
from epic.lower.configs import call_for
from epic.support.source import Source
from epic.tools.simulate.cluster import simulate
from epic.tools.simulate.jobs import Job, Model, Server
from epic.tools.simulate.presets import fabric_of
from epic.tools.simulate.scenario import Scenario, Setup


class Case(NamedTuple):
    fabric: str
    sizes: tuple[int, ...]
    """Of jobs that start together."""
    mode: str
    target: str = "bmv2"


_RACK, _PODS = (
    "= clos(leaves = 1, hosts = 4, spines = 1)",
    "= clos(pods = 2, leaves = 2, hosts = 2, spines = 1, cores = 1)",
)
_SHARED = "= clos(leaves = 3, hosts = 2, spines = 1)"
_THIN = """{ switch spine  switch leaf[2]  host host[6]  link host[0:3] -- leaf[0]  link host[3:6] -- leaf[1]
    link leaf[*] -- spine { rate = 25Gbps } }"""
CASES = {
    "ring in a rack": Case(_RACK, (4,), "host"),
    "tree in a rack": Case(_RACK, (4,), "translated"),
    "ring over two pods": Case(_PODS, (8,), "host"),
    "tree over two pods": Case(_PODS, (8,), "translated"),
    "ring over thin trunks": Case(_THIN, (6,), "host"),
    "tree over thin trunks": Case(_THIN, (6,), "translated"),
    "two rings on one uplink": Case(_SHARED, (3, 3), "host"),
    "two trees on one uplink": Case(_SHARED, (3, 3), "translated"),
    "ring with an MTU of 1500": Case(_RACK + " { mtu = 1500 }", (4,), "host"),
    "tree with little memory": Case(_RACK + " { memory = 128KiB }", (4,), "translated"),
    "tree on an engine": Case(_RACK, (4,), "terminated", "engine"),
    "tree on a Tofino": Case(_RACK, (4,), "translated", "tofino"),
}


def compare(case: Case, size: int, congestion: str) -> list[tuple[float, float]]:
    """Each job's seconds for one allreduce of so many bytes: by flows, and by packets."""
    setup = Setup(fabric_of(case.fabric, case.target), Server(1, 1))
    jobs = [Job(f"job{index}", 0.0, 1, Model(gpus, dp_bytes=size)) for index, gpus in enumerate(case.sizes)]
    flows = simulate(setup, jobs, Scenario(None if case.mode == "host" else Policy.SPATIAL)).jobs
    assert all(bool(each.offloaded) == (case.mode != "host") for each in flows)
    spec = f"fabric f {case.fabric}\n" + "".join(
        f"group g{n} = {', '.join(each.hosts)} {{ congestion = {congestion} }}\n"
        f"collective c{n} = allreduce(sum) of int32[{size // 4}] over g{n}\n"
        for n, each in enumerate(flows)
    )
    plan = plan_source(Source("case", spec), mode=case.mode, target=case.target)
    simulator, (zeros, sums) = Simulator(Bundle.from_plan(plan)), np.zeros((2, size // 4), np.int32)
    calls = [
        [simulator.call(each.spec.group, rank, call_for(each, size // 4), zeros, sums) for rank in range(ranks)]
        for each, ranks in zip(plan.collectives, case.sizes, strict=True)
    ]
    simulator.run()
    assert not any(call.error for job in calls for call in job)
    return [(each.seconds, max(call.finished for call in job)) for each, job in zip(flows, calls, strict=True)]
