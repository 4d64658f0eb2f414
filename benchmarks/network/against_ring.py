"""Simulated: what is gained over a ring at the wire's limit, at 100 Gbps unless a case says otherwise.

python -m benchmarks.against_ring            # simulates the cases that have targets
python -m benchmarks.against_ring --table    # the cost model's figures for every collective, type, target and size
python -m benchmarks.against_ring --hosts    # the cases on hosts with the default costs, and the threads that they need

The first two are on ideal hosts.
"""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from benchmarks.report import Figure, conclude
from epic.compiler import plan_source
from epic.emit.explanation import explain
from epic.ir.cpu import MAX_THREADS, MEASURED
from epic.ir.plan import Plan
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


def ring_seconds(plan: Plan) -> float:
    return sum(ideal_ring_seconds(each.spec, plan.groups[0], Topology(plan.fabric)) for each in plan.collectives)


def predicted_gain(text: str, **choices: Any) -> float:
    plan = plan_source(Source("predicted.epic", text), **choices)
    first = explain(plan)[0]
    apart = sum(each.predicted_seconds for each in plan.collectives)
    return ring_seconds(plan) / (first.predicted_seconds if first.shares_steps else apart)


def gain(text: str, **choices: Any) -> float:
    return ring_seconds(bundle_of(text, **choices).plan) / max(each.seconds for each in simulate(text, **choices))


def allreduce_gain(text: str, **choices: Any) -> float:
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
    return ring_seconds(bundle.plan) / max(call.finished for call in calls)


def print_table() -> None:
    """Alltoall is compared with sending each part straight to its rank."""
    for name, (size, call) in ROWS.items():
        cells = []
        for target in TARGETS:
            gains = []
            for ranks, fabric in FABRICS.items():
                whole = (64 << 20) // size
                text = spec(ranks, call.format(whole=whole, part=whole // ranks), fabric)
                gains.append(f"{predicted_gain(text, target=target):.2f}")
            cells.append(" / ".join(gains))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


class Case(NamedTuple):
    name: str
    text: str
    target: float
    simulated: Callable[..., float] = allreduce_gain
    choices: Mapping[str, str] = MappingProxyType({})
    is_large: bool = False
    """Whether it takes too long to simulate twice more for `--hosts`."""


def cases() -> list[Case]:
    halves, whole = f"allreduce(sum) of bfloat16[32Mi] over g {RING}", 32 << 20
    floats = "allreduce(sum) of float32[16Mi] over g"
    large = spec(512, floats, FABRICS[512] + " { rate = 400Gbps }")
    return [
        Case("`float32` allreduce, 8 ranks", spec(8, floats), 1.6),
        Case("`bfloat16` allreduce, 8 ranks", spec(8, halves), 1.6),
        Case("`bfloat16` allreduce, 64 ranks", spec(64, halves), 1.6, is_large=True),
        Case(
            "`bfloat16` allreduce, 8 ranks on one Tofino pipe",
            spec(8, halves),
            1.15,
            choices={"target": "tofino"},
            is_large=True,
        ),
        Case("`bfloat16` allreduce, 8 ranks on the hosts", spec(8, halves), 0.95, choices={"mode": "host"}),
        Case(
            "`bfloat16` reduce-scatter beside allgather, 8 ranks",
            spec(8, PAIR.format(whole=whole, part=whole // 8)),
            1.5,
            gain,
            is_large=True,
        ),
        Case(
            "That reduce-scatter alone",
            spec(8, f"reduce_scatter(sum) of bfloat16[32Mi] over g {RING}"),
            0.95,
            gain,
            is_large=True,
        ),
        Case("That allgather alone", spec(8, "allgather of bfloat16[4Mi] over g"), 0.95, gain, is_large=True),
        Case("`float32` allreduce, 512 ranks at 400 Gbps", large, 1.8, is_large=True),
        Case("`examples/pipes.epic`", PIPES.read_text(), 1.25, gain, is_large=True),
    ]


def threads_needed(case: Case) -> int:
    """For a predicted gain within 2% of that on ideal hosts."""
    enough = 0.98 * predicted_gain(case.text, **case.choices)

    def suffices(threads: int) -> bool:
        return predicted_gain(case.text, default_cpu=replace(MEASURED, threads=threads), **case.choices) >= enough

    most = next((1 << bits for bits in range(MAX_THREADS.bit_length()) if suffices(1 << bits)), MAX_THREADS)
    return bisect_left(range(most), True, lo=most // 2 + 1, key=suffices) if most > 1 else 1


def print_hosts() -> None:
    """The large cases are only predicted, and get a star. So is our own ring, on one thread."""
    for case in cases():
        threads, find = threads_needed(case), predicted_gain if case.is_large else case.simulated
        one, enough = (find(case.text, default_cpu=replace(MEASURED, threads=n), **case.choices) for n in (1, threads))
        own_ring = predicted_gain(case.text, default_cpu=MEASURED, **{**case.choices, "mode": "host"})
        name = case.name + (" \\*" if case.is_large else "")
        print(f"| {name} | {one:.2f} | {one / own_ring:.2f} | {threads} | {enough:.2f} |", flush=True)


def main() -> None:
    if "--table" in sys.argv:
        print_table()
    elif "--hosts" in sys.argv:
        print_hosts()
    else:
        conclude(*(Figure(each.name, each.simulated(each.text, **each.choices), each.target) for each in cases()))


if __name__ == "__main__":
    main()
