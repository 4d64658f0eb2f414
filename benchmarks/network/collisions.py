"""A ring whose flows collide under ECMP, with and without flowcells, against the same ring on pinned paths."""

from __future__ import annotations

import random
import statistics
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import click

from benchmarks.report import Figure, conclude
from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.ir import ecmp, wire
from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.labs.workload.jobs import make_jobs
from epic.support.source import Source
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
        (host, topology.home(host), f"spine{rank_data // leaves}", topology.home(following), following)
        for rank_data, (host, following) in enumerate(pairwise([*order, order[0]]))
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
    outcomes = run(Bundle.from_plan(plan), make_jobs(plan, {}, 0) * calls, on)
    for outcome in outcomes:
        if outcome.errors or outcome.wrong:
            raise SystemExit(f"the allreduce failed: {outcome.errors or 'wrong result'}")
    return [outcome.seconds for outcome in outcomes]


@click.command()
@click.option("--on", type=click.Choice(["sim", "mininet"]), default="sim", show_default=True)
@click.option("--draws", type=click.IntRange(1), default=8, show_default=True, help="Of source ports.")
@click.option("--calls", type=click.IntRange(1), default=8, show_default=True, help="In each run.")
def main(on: str, draws: int, calls: int) -> None:
    rate, length = ("100Gbps", 4 << 20) if on == "sim" else ("50Mbps", 1 << 20)
    single, cells = (crossing_ring(multipath, rate, length) for multipath in ("pinned", "cells"))
    ideal = statistics.mean(seconds(single, on, min(calls, 2)))
    print(f"one path, no collision: {ideal * 1e3:.2f} ms a call")
    shares = []
    for seed in range(draws):
        plain, spread = seconds(unpinned(single, seed), on, 1), seconds(unpinned(cells, seed), on, calls)
        shares.append(ideal / statistics.mean(spread))
        print(
            f"draw {seed}: ECMP {ideal / plain[0]:.1%} of that rate; flowcells {shares[-1]:.1%}",
            f"(first call {ideal / spread[0]:.1%}, last {ideal / spread[-1]:.1%})",
        )
    conclude(
        Figure("flowcells' worst share of the collision-free rate", min(shares), 0.90),
        Figure("their share when nothing collides", ideal / statistics.mean(seconds(cells, on, min(calls, 2))), 0.97),
    )


if __name__ == "__main__":
    main()
