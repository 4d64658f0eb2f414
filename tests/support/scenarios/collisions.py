"""A ring that leaves its rack at every hop, on paths that are pinned or that collide."""

from __future__ import annotations

import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np

from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.ir import wire
from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.labs.lab import lab_named
from epic.labs.settings import Settings
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong
from epic.support.source import Source
from epic.targets import ecmp
from epic.tools.run import run

_SPEC = """
fabric racks = clos(leaves = {leaves}, spines = {spines}, hosts = {spines}) {{ rate = {rate} }}
group workers = host[:] {{ multipath = {multipath} }}
collective total = allreduce(sum) of int32[{length}] over workers
"""


def crossing_ring(multipath: str, rate: str, length: int, leaves: int = 2, spines: int = 4) -> Plan:
    """Every hop of the ring leaves its rack, on a path of its own: each uplink carries exactly one flow."""
    text = _SPEC.format(leaves=leaves, spines=spines, rate=rate, multipath=multipath, length=length)
    plan = plan_source(Source("racks.epic", text), mode="host")
    group, topology = plan.groups[0], Topology(plan.fabric)
    order = [group.hosts[leaf * spines + place] for place in range(spines) for leaf in range(leaves)]
    paths = tuple(
        (host, topology.home(host), f"spine{position // leaves}", topology.home(following), following)
        for position, (host, following) in enumerate(pairwise([*order, order[0]]))
    )
    ports = tuple(ecmp.pin(topology, path, plan.address(path[0]), plan.address(path[-1])) for path in paths)
    everyone = replace(group.everyone, paths=paths, source_ports=ports)
    return replace(plan, groups=(replace(group, everyone=everyone),))


def unpinned(plan: Plan, seed: int) -> Plan:
    """With random source ports, as on a fabric whose hash is unknown, drawn until at least two flows collide."""
    group, topology, draw = plan.groups[0], Topology(plan.fabric), random.Random(seed)
    while True:
        ports, load = tuple(draw.choice(wire.SOURCE_PORTS) for _ in group.hosts), Counter[tuple[str, str]]()
        for (source, *_, destination), port in zip(group.everyone.paths, ports, strict=True):
            flow = ecmp.flow_hash(plan.address(source), plan.address(destination), port)
            load.update(pairwise(ecmp.trace(topology, source, destination, flow)))
        if max(load.values()) > 1:
            return replace(plan, groups=(replace(group, everyone=replace(group.everyone, source_ports=ports)),))


def seconds(plan: Plan, on: str, calls: int) -> list[float]:
    """Of each call, on new communicators that know nothing of the paths."""
    outcomes = run(Bundle.from_plan(plan), make_jobs(plan, {}, 0) * calls, lab_named(on), Settings())
    for outcome in outcomes:
        if outcome.errors or outcome.wrong:
            raise SystemExit(f"the allreduce failed: {outcome.errors or 'wrong result'}")
    return [outcome.seconds for outcome in outcomes]


def seconds_with_cut(plan: Plan, spine: int, at: float, calls: int, settings: Settings | None = None) -> list[float]:
    """Of each simulated call. After `at` seconds, the link from the first leaf to this spine dies both ways."""
    simulator, job = Simulator(Bundle.from_plan(plan), settings), make_jobs(plan, {}, 0)[0]
    outputs = np.zeros((calls, *job.output_shape), job.inputs.dtype)
    made = [
        [simulator.call("workers", rank, job.call, job.inputs[rank], row) for rank, row in enumerate(rows)]
        for rows in outputs
    ]
    simulator.advance(at)
    if all(call.is_done for call in made[-1]):
        raise SystemExit("the calls ended before the link was cut")
    simulator.cut("leaf0", f"spine{spine}")
    simulator.run()
    errors = [call.error for ranks in made for call in ranks if call.error]
    if errors or any(count_wrong(plan, job, rows) for rows in outputs):
        raise SystemExit(f"the allreduce failed: {errors or 'wrong result'}")
    ends = [max(call.finished for call in ranks) for ranks in made]
    return [end - start for start, end in pairwise([0.0, *ends])]
