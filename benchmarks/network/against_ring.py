"""Simulated: what is gained over a ring at the wire's limit, at 100 Gbps unless a case says otherwise.

python -m benchmarks.against_ring            # simulates the cases that have targets
python -m benchmarks.against_ring --table    # the cost model's figures for every collective, type, target and size
"""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.report import Figure, conclude
from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.emit.explanation import explain
from epic.ir.topology import Topology
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.jobs import Job, random_inputs
from epic.labs.workload.oracle import count_wrong_on_rank
from epic.lower.cost.ring import ideal_ring_seconds
from epic.support.source import Source
from tests.support.scenarios.simulated import bundle_of, simulate

RING = "{ tolerance = ring }"
PAIR = f"reduce_scatter(sum) of bfloat16[{{whole}}] over g {{{RING}}}\n"
PAIR += "collective d = allgather of bfloat16[{part}] over g {{ overlaps = c }}"
PIPES = Path(__file__).parents[2] / "examples" / "pipes.epic"
CHECKED_ELEMENTS = 1 << 14
FABRICS = {8: "", 64: "clos(leaves = 8, hosts = 8, spines = 2)", 512: "clos(leaves = 32, hosts = 16, spines = 8)"}
TARGETS = ("bmv2", "engine", "tofino", "plain")
# Each with the bytes of an element. `whole` elements make 64 MiB, and `part` is a rank's share of them.
ROWS = {
    "allreduce, `float32` or `int32`": (4, "allreduce(sum) of float32[{whole}] over g"),
    "allreduce, `float64`": (8, "allreduce(sum) of float64[{whole}] over g"),
    "allreduce, 16-bit floats": (2, "allreduce(sum) of bfloat16[{whole}] over g"),
    "allreduce, `bfloat16`, `ring`": (2, f"allreduce(sum) of bfloat16[{{whole}}] over g {{{RING}}}"),
    "allreduce, `float16`, `ring`": (2, f"allreduce(sum) of float16[{{whole}}] over g {{{RING}}}"),
    "allreduce, 8-bit floats": (1, "allreduce(sum) of float8_e4m3[{whole}] over g"),
    "allreduce, 8-bit floats, `ring`": (1, f"allreduce(sum) of float8_e4m3[{{whole}}] over g {{{RING}}}"),
    "reduce, `float32`": (4, "reduce(sum) of float32[{whole}] over g"),
    "broadcast, any type": (1, "broadcast of uint8[{whole}] over g"),
    "reduce-scatter, `float32`": (4, "reduce_scatter(sum) of float32[{whole}] over g"),
    "reduce-scatter, 16-bit floats": (2, "reduce_scatter(sum) of bfloat16[{whole}] over g"),
    "reduce-scatter, 16-bit floats, `ring`": (2, f"reduce_scatter(sum) of bfloat16[{{whole}}] over g {{{RING}}}"),
    "allgather, any type": (1, "allgather of uint8[{part}] over g"),
    "both at once, `float32`": (4, PAIR.replace("bfloat16", "float32")),
    "both at once, `bfloat16`, `ring`": (2, PAIR),
    "alltoall, any type": (1, "alltoall of uint8[{whole}] over g"),
}


def spec(ranks: int, call: str, fabric: str = "") -> str:
    return f"{fabric and 'fabric f = ' + fabric}\ngroup g = {ranks} ranks\ncollective c = {call}"


def ring_seconds(bundle: Bundle) -> float:
    plan = bundle.plan
    return sum(ideal_ring_seconds(each.spec, plan.groups[0], Topology(plan.fabric)) for each in plan.collectives)


def gain(text: str) -> float:
    return ring_seconds(bundle_of(text)) / max(outcome.seconds for outcome in simulate(text))


def allreduce_gain(text: str, **choices: str) -> float:
    """For groups whose data would not fit in memory: the ranks' inputs overlap, and their outputs coincide."""
    bundle = bundle_of(text, **choices)
    (collective,), (group,) = bundle.plan.collectives, bundle.plan.groups
    ranks, length = len(group.hosts), collective.spec.length or 0
    pool = random_inputs(collective.spec, (length + ranks,), 0)
    job = Job(collective, np.lib.stride_tricks.sliding_window_view(pool, length)[:ranks])
    simulator, output = Simulator(bundle), np.zeros(length, pool.dtype)
    calls = [simulator.call(group.name, rank, job.call, job.inputs[rank], output) for rank in range(ranks)]
    simulator.run()
    end = replace(job, inputs=job.inputs[:, -CHECKED_ELEMENTS:])
    if any(call.error for call in calls) or count_wrong_on_rank(bundle.plan, end, 0, output[-CHECKED_ELEMENTS:]):
        sys.exit(f"a wrong result for {text}")
    return ring_seconds(bundle) / max(call.finished for call in calls)


def print_table() -> None:
    """Alltoall is compared with sending each part straight to its rank."""
    for name, (size, call) in ROWS.items():
        cells = []
        for target in TARGETS:
            gains = []
            for ranks, fabric in FABRICS.items():
                whole = (64 << 20) // size
                text = spec(ranks, call.format(whole=whole, part=whole // ranks), fabric)
                plan = plan_source(Source("table.epic", text), target=target)
                first = explain(plan)[0]
                seconds = (
                    first.predicted_seconds
                    if first.shares_steps
                    else sum(each.predicted_seconds for each in plan.collectives)
                )
                rings = sum(
                    ideal_ring_seconds(each.spec, plan.groups[0], Topology(plan.fabric)) for each in plan.collectives
                )
                gains.append(f"{rings / seconds:.2f}")
            cells.append(" / ".join(gains))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    if "--table" in sys.argv:
        print_table()
        return
    halves, whole = f"allreduce(sum) of bfloat16[32Mi] over g {RING}", 32 << 20
    large = spec(512, "allreduce(sum) of float32[16Mi] over g", FABRICS[512] + " { rate = 400Gbps }")
    conclude(
        Figure("bfloat16 allreduce, 8 ranks", allreduce_gain(spec(8, halves)), 1.6),
        Figure("bfloat16 allreduce, 64 ranks", allreduce_gain(spec(64, halves)), 1.6),
        Figure(
            "bfloat16 allreduce, 8 ranks on one Tofino pipe", allreduce_gain(spec(8, halves), target="tofino"), 1.15
        ),
        Figure("bfloat16 allreduce, 8 ranks on the hosts", allreduce_gain(spec(8, halves), mode="host"), 0.95),
        Figure("reduce-scatter beside allgather", gain(spec(8, PAIR.format(whole=whole, part=whole // 8))), 1.5),
        Figure("reduce-scatter alone", gain(spec(8, f"reduce_scatter(sum) of bfloat16[32Mi] over g {RING}")), 0.95),
        Figure("allgather alone", gain(spec(8, "allgather of bfloat16[4Mi] over g")), 0.95),
        Figure("float32 allreduce, 512 ranks at 400 Gbps", allreduce_gain(large), 1.8),
        Figure("pipes.epic", gain(PIPES.read_text()), 1.25),
    )


if __name__ == "__main__":
    main()
