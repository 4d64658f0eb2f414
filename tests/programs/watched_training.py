"""Runs the script in its first argument until a file called `stop` appears, and holds DDP's every sum to NumPy's.

The ranks share their gradients through files. Rank 0 appends a line to `steps` for each: the time, and whether the
switches added it.
"""

import os
import runpy
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

KEPT, LONGEST = 4, 1 << 16
gradients = np.memmap("gradients", np.float32, "r+", shape=(KEPT, int(os.environ["WORLD_SIZE"]), LONGEST))
steps, make = iter(range(10**9)), DistributedDataParallel.__init__


def average(log, bucket):
    data, rank = bucket.buffer(), dist.get_rank()
    rows = gradients[next(steps) % KEPT, :, : len(data)]
    rows[rank] = data.numpy()
    dist.all_reduce(data)
    error = np.abs(data.numpy() - rows.sum(axis=0, dtype=np.float64))
    assert (error <= 1e-6 * np.abs(rows).max()).all(), f"a sum is wrong by {error.max()}"
    if rank == 0:
        print(time.monotonic(), int(dist.group.WORLD._comm.uses_switches), file=log, flush=True)
    is_over = torch.tensor([int(os.path.exists("stop"))])
    dist.all_reduce(is_over)
    if is_over:
        dist.destroy_process_group()
        os._exit(0)
    done = torch.futures.Future()
    done.set_result(data.div_(dist.get_world_size()))
    return done


def make_watched(self, *arguments, **options):
    make(self, *arguments, **options)
    self.register_comm_hook(Path("steps").open("a"), average)  # noqa: SIM115


DistributedDataParallel.__init__ = make_watched
sys.argv.pop(0)
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
