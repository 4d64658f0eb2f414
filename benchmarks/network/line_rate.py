"""Simulated: how much of 100 Gbps a 64 MiB allreduce uses, and how much memory it takes beside the tensors.

The targets are for ideal hosts. It also gives the share on hosts with the default costs.
"""

from __future__ import annotations

import resource
from pathlib import Path

from benchmarks.report import Figure, conclude
from epic.ir.types import DType
from epic.labs.sim.simulator import Simulator
from epic.lower.configs import call_for
from epic.tools.bench.contenders import RankData
from epic.tools.bench.sweep import sweep_bundle

RANKS, BYTES, RATE = 8, 64 << 20, 100e9


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def run(cpu: str) -> tuple[int, float, float]:
    """The wrong elements, the share of the link's rate, and the bytes that the process grew by for each rank."""
    bundle, length = sweep_bundle(RANKS, DType.FLOAT32, rate=RATE, mode="translated", cpu=cpu), BYTES // 4
    simulator, call = Simulator(bundle), call_for(bundle.plan.collectives[0], length)
    ranks_data = [RankData(rank, RANKS, DType.FLOAT32) for rank in range(RANKS)]
    tensors = [rank_data.input(length) for rank_data in ranks_data]
    before = resident_bytes()
    calls = [simulator.call("workers", rank, call, tensor, tensor) for rank, tensor in enumerate(tensors)]
    simulator.run()
    extra = (resident_bytes() - before) / RANKS
    wrong = sum(map(RankData.count_wrong, ranks_data, tensors))
    return wrong, BYTES * 8 / max(each.finished for each in calls) / RATE, extra


def main() -> None:
    wrong, share, extra = run("ideal")
    for threads in (1 << bits for bits in range(7)):
        also_wrong, own_share, _ = run(f"threads = {threads}")
        wrong += also_wrong
        print(f"with the default costs and threads = {threads}: {own_share:.1%}", flush=True)
        if own_share > 0.99 * share:
            break
    conclude(
        Figure("wrong elements", wrong, 0, at_most=True),
        Figure("share of the link's rate", share, 0.93),
        Figure("MiB a rank beside its tensor, the switch's share included", extra / 2**20, 2, at_most=True),
    )


if __name__ == "__main__":
    main()
