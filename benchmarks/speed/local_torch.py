"""Emulated: PyTorch's allreduce on 8 ranks under `epicc launch`, against Gloo on loopback in the same processes."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import time

from benchmarks.report import Figure, conclude

RANKS, ROUNDS = 8, 5
CALLS = {1 << 20: 40, 16 << 20: 5}
"""In a round, by size."""


def as_rank() -> None:
    import torch
    import torch.distributed as dist

    import epic.torch  # noqa: F401

    dist.init_process_group("gloo")
    groups = {"gloo": dist.group.WORLD, "epic": dist.new_group(backend="epic")}
    seconds: dict[int, dict[str, list[float]]] = {size: {name: [] for name in groups} for size in CALLS}
    for size, calls in CALLS.items():
        torch.manual_seed(dist.get_rank())
        data, sums = torch.randn(size // 4), []
        for group in groups.values():
            sums.append(data.clone())
            dist.all_reduce(sums[-1], group=group)
        torch.testing.assert_close(*sums)
        for name, group in list(groups.items()) * ROUNDS:
            tensor = data.clone()
            dist.barrier()
            start = time.perf_counter()
            for _ in range(calls):
                dist.all_reduce(tensor, group=group)
            slowest = torch.tensor((time.perf_counter() - start) / calls)
            dist.all_reduce(slowest, dist.ReduceOp.MAX)
            seconds[size][name].append(slowest.item())
    if dist.get_rank() == 0:
        print(json.dumps(seconds))
    dist.destroy_process_group()


def main() -> None:
    launch = [sys.executable, "-m", "epic", "launch", "--ranks", str(RANKS), "--mode", "translated", "--"]
    rank = [sys.executable, "-c", "from benchmarks.speed.local_torch import as_rank; as_rank()"]
    figures = []
    for size, found in json.loads(subprocess.check_output([*launch, *rank])).items():
        ratios = sorted(theirs / ours for theirs, ours in zip(found["gloo"], found["epic"], strict=True))
        times = ", ".join(f"{name} {1e3 * statistics.median(each):.1f} ms" for name, each in found.items())
        print(f"{int(size) >> 20} MiB: {times}, ratios from {ratios[0]:.2f} to {ratios[-1]:.2f}")
        figures.append(Figure(f"speed-up over Gloo at {int(size) >> 20} MiB", statistics.median(ratios), 1.0))
    conclude(*figures)


if __name__ == "__main__":
    main()
