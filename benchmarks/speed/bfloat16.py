"""Emulated: PyTorch adds 16 MiB of bfloat16 with `tolerance = ring` and on Gloo, 8 ranks on 200 Mbit/s links."""

from __future__ import annotations

import statistics
import sys
import time

from benchmarks.report import Figure, conclude
from benchmarks.speed.ddp import on_both

CALLS, LENGTH = 5, 8 << 20


def be_a_rank(backend: str) -> None:
    import torch
    import torch.distributed as dist

    import epic.torch  # noqa: F401  (registers the backend)

    dist.init_process_group(backend)
    own, times = torch.randn(LENGTH, generator=torch.Generator().manual_seed(dist.get_rank())).bfloat16(), []
    for _ in range(CALLS + 1):
        data = own.clone()
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(data)
        dist.barrier()
        times.append(time.perf_counter() - start)
    exact = own[:4096].double()
    dist.all_reduce(exact)
    if (data[:4096] - exact).norm() > 0.01 * exact.norm():
        sys.exit("the sums are wrong")
    if dist.get_rank() == 0:
        print(f"median step {statistics.median(times[1:]):.4f} s")
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    ours, theirs = on_both((sys.executable, "-m", "benchmarks.bfloat16"), "--tolerance", "ring")
    print(f"median call: epic {ours:.3f} s, Gloo {theirs:.3f} s")
    conclude(Figure("speed-up over Gloo", theirs / ours, 1.6))


if __name__ == "__main__":
    if "--backend" in sys.argv:
        be_a_rank(sys.argv[-1])
    else:
        main()
