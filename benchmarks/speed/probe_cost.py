"""Emulated: what the probe costs an allreduce. The same processes take turns on communicators with and without one.

The links are not shaped, so the processors are the limit and all of the probe's work shows.
"""

from __future__ import annotations

import os
import random
import time
from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.report import Figure, conclude
from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.ir.units import format_size
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.processes import START_SECONDS, Remote
from epic.labs.settings import Settings
from epic.lower.configs import call_for
from epic.runtime.arrays import address_of
from epic.support.source import Source

RANKS, GROUPS = 2, ("on0", "off0", "off1", "on1")
TURNS = {4 << 10: 10000, 1 << 20: 1200}
"""By bytes. A turn is one call on each communicator, in a shuffled order."""


class _Rank:
    def __init__(self, emulation: Emulation, rank: int) -> None:
        self._plan, self._comms = emulation.network.plan, []
        for group in GROUPS:
            os.environ["EPIC_RECORDS"] = "off" if group.startswith("off") else ""
            self._comms.append(emulation.open_comm(group, rank))

    def measure(self, size: int) -> list[list[float]]:
        data, total = np.ones(size // 4, np.int32), np.empty(size // 4, np.int32)
        call, dice = call_for(self._plan.collectives[0], len(data)), random.Random(0)
        seconds = [[0.0] * len(GROUPS) for _ in range(TURNS[size])]
        for turn in seconds:
            for index in dice.sample(range(len(GROUPS)), len(GROUPS)):
                start = time.perf_counter()
                self._comms[index].execute(call, address_of(data), address_of(total))
                turn[index] = time.perf_counter() - start
        return seconds if (total == RANKS).all() else []


def _in_lab(bundle: Bundle) -> dict[int, list[list[list[float]]]]:
    emulation = Emulation(bundle, Settings())
    ranks = [
        Remote.fork(host, emulation.network.pid(host), partial(_Rank, emulation, rank))
        for rank, host in enumerate(bundle.plan.groups[0].hosts)
    ]
    emulation.gather(ranks, START_SECONDS)
    results = {}
    for size in TURNS:
        for rank in ranks:
            rank.ask(_Rank.measure, size)
        results[size] = emulation.gather(ranks)
    return results


def main() -> None:
    lines = [f"fabric f {{ switch s host h[{RANKS}] link h[*] -- s }}"]
    lines += (f"group {each} = h[*] collective c_{each} = allreduce(sum) of int32[1Mi] over {each}" for each in GROUPS)
    figures = []
    for mode in ("translated", "host"):
        bundle = Bundle.from_plan(plan_source(Source("probe.epic", "\n".join(lines)), mode=mode))
        Emulation.prepare(bundle)
        for size, by_rank in isolated(_in_lab, bundle).items():
            on0, off0, off1, on1 = np.mean(by_rank, axis=0).T
            costs = 100 * (1 - (off0 + off1) / (on0 + on1))
            medians = np.median(np.random.default_rng(0).choice(costs, (1000, len(costs))), axis=1)
            low, high = np.quantile(medians, (0.025, 0.975))
            name = f"% of throughput lost, {mode}, {format_size(size)} (95%: {low:.2f} to {high:.2f})"
            figures.append(Figure(name, float(np.median(costs)), 1, at_most=True))
    conclude(*figures)


if __name__ == "__main__":
    import_module("benchmarks.probe_cost").main()  # The lab cannot unpickle a function of __main__.
