"""Emulated: resends on a lossless local fabric, while twelve other processes keep each core busy."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack

import numpy as np

import epic
from benchmarks.report import Figure, conclude

RANKS, ROUNDS, ELEMENTS = 4, 5, 3_000_000
SPINNERS_PER_CORE = 12


def as_rank() -> None:
    with epic.connect() as comm, ExitStack() as stack:
        for _ in range(0 if comm.rank else SPINNERS_PER_CORE * len(os.sched_getaffinity(0))):
            stack.callback(stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"])).kill)
        shares = []
        for _ in range(ROUNDS):
            before = comm.counters
            assert (comm.allreduce(np.ones(ELEMENTS, np.float32)) == RANKS).all()
            after = comm.counters
            counts = after.retransmissions - before.retransmissions, after.packets_sent - before.packets_sent
            resent, sent = comm.allreduce(np.array(counts))
            shares.append(resent / sent)
        if comm.rank == 0:
            print(json.dumps([shares, comm.uses_switches]))


def main() -> None:
    figures = []
    for mode in ("translated", "augmented"):
        launch = [sys.executable, "-m", "epic", "launch", "--ranks", str(RANKS), "--mode", mode, "--"]
        rank = [sys.executable, "-c", "from benchmarks.speed.busy import as_rank; as_rank()"]
        shares, stayed = json.loads(subprocess.check_output([*launch, *rank]))
        figures.append(Figure(f"{mode}: per cent resent", 100 * statistics.median(shares), 5, at_most=True))
        figures.append(Figure(f"{mode}: still in the switch", stayed, 1))
    conclude(*figures)


if __name__ == "__main__":
    main()
