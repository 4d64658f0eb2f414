"""Runs three ranks of PyTorch into known incidents, and keeps their Flight Recorder dumps.

python flight_incidents.py gloo|nccl DIRECTORY [INCIDENT ...]

With NCCL the ranks share one GPU, and talk over loopback. Rank 2 is the culprit, if there is one.
"""

import os
import sys
import tempfile
import threading
import time
from pathlib import Path

os.environ.update(TORCH_FR_BUFFER_SIZE="200", OMP_NUM_THREADS="1")
os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")

import torch
import torch.distributed as dist

RANKS, SETTLE_SECONDS, PATIENCE_SECONDS = 3, 3, 90


class Rank:
    def __init__(self, backend, rank, store):
        self.backend, self.rank, self.store, self.lives = backend, rank, store, 0
        self.is_culprit = rank == 2

    def start(self, calls, ranks=RANKS):
        self.lives += 1
        dist.init_process_group(self.backend, f"file://{self.store}{self.lives}", rank=self.rank, world_size=ranks)
        for _ in range(calls):
            self.add()
        self.settle()

    def restart(self):
        dist.destroy_process_group()
        self.start(1)

    def shrink(self):
        dist.destroy_process_group()
        if self.rank < 2:
            self.start(1, 2)

    def settle(self):
        if self.backend == "nccl":
            torch.cuda.synchronize()

    def data(self, length=4, dtype=torch.float32):
        return torch.empty(length, dtype=dtype, device="cuda" if self.backend == "nccl" else "cpu")

    def rows(self, length=4):
        return [self.data(length) for _ in range(RANKS)]

    def add(self, group=None):
        dist.all_reduce(self.data(), group=group)

    def batch(self, length=4):
        ends = (dist.isend, (self.rank + 1) % RANKS, 4), (dist.irecv, (self.rank - 1) % RANKS, length)
        for work in dist.batch_isend_irecv([dist.P2POp(how, self.data(size), peer) for how, peer, size in ends]):
            work.wait()

    def pass_on(self, length=4):
        if self.rank == 2:
            dist.send(self.data(length), 0)
        elif self.rank == 0:
            dist.recv(self.data(), 2)

    def everything(self):
        own, is_root = self.rank + 1, self.rank == 0
        dist.broadcast(self.data(), 0)
        dist.reduce(self.data(), 0)
        dist.all_gather(self.rows(), self.data())
        dist.all_gather_into_tensor(self.data(12), self.data())
        dist.reduce_scatter_tensor(self.data(), self.data(12))
        dist.reduce_scatter(self.data(), self.rows())
        dist.gather(self.data(), self.rows() if is_root else None, 0)
        dist.scatter(self.data(), self.rows() if is_root else None, 0)
        dist.all_to_all_single(self.data(6), self.data(3 * own), [1, 2, 3], [own] * RANKS)
        if self.backend == "nccl":
            dist.all_to_all([self.data(n) for n in (1, 2, 3)], self.rows(own))
            dist.all_gather([self.data(n) for n in (1, 2, 3)], self.data(own))
            dist.reduce_scatter(self.data(own), [self.data(n) for n in (1, 2, 3)])
        with dist._coalescing_manager():
            self.add()
            self.add()
        self.batch()
        self.pass_on()
        dist.barrier()

    def absent(self, group=None):
        if not self.is_culprit:
            self.add(group)

    def remake_subgroup(self):
        group = dist.new_group([1, 2])
        for _ in range(3 * bool(self.rank)):
            self.add(group)
        self.settle()
        dist.destroy_process_group(group)
        group = dist.new_group([1, 2])
        if self.rank:
            self.add(group)
        return group


def size(me):
    return 1 << 20 if me.is_culprit else 4


# What goes well first, and what may hang.
INCIDENTS = {
    "healthy": (Rank.everything, Rank.add),
    "absent_after_everything": (Rank.everything, Rank.absent),
    "absent_after_batch": (Rank.batch, Rank.absent),
    "absent_from_batch": (Rank.batch, lambda me: me.is_culprit or me.batch()),
    "batch_sizes": (Rank.batch, lambda me: me.batch(size(me))),
    "healthy_after_restart": (Rank.restart, Rank.add),
    "healthy_with_fewer_ranks": (Rank.shrink, lambda me: me.rank < 2 and me.add()),
    "absent_after_restart": (Rank.restart, Rank.absent),
    "absent_from_remade_subgroup": (
        lambda me: setattr(me, "group", me.remake_subgroup()),
        lambda me: me.rank == 1 and me.add(me.group),
    ),
    "no_sender": (Rank.pass_on, lambda me: me.is_culprit or me.pass_on()),
    "send_size": (Rank.pass_on, lambda me: me.pass_on(size(me))),
    "all_gather_size": (Rank.add, lambda me: dist.all_gather(me.rows(size(me)), me.data(size(me)))),
    "reduce_scatter_size": (Rank.add, lambda me: dist.reduce_scatter(me.data(size(me)), me.rows(size(me)))),
    "gather_size": (Rank.everything, lambda me: dist.gather(me.data(size(me)), None if me.rank else me.rows(), 0)),
    "scatter_size": (Rank.everything, lambda me: dist.scatter(me.data(size(me)), None if me.rank else me.rows(), 0)),
    "all_to_all_splits": (
        Rank.everything,
        lambda me: dist.all_to_all_single(me.data(8 + size(me)), me.data(12), [size(me), 4, 4], [4] * RANKS),
    ),
}


def live(backend, rank, incident, directory, scratch):
    os.environ["NCCL_HOSTID"] = f"rank{rank}"  # Or NCCL refuses two ranks on one GPU.
    me = Rank(backend, rank, f"{scratch}/store")
    prelude, trouble = INCIDENTS[incident]
    me.start(5)
    prelude(me)
    me.settle()
    meet(scratch, "ready", rank)
    threading.Thread(target=trouble, args=(me,), daemon=True).start()
    time.sleep(SETTLE_SECONDS)
    c10d = torch._C._distributed_c10d
    dump = c10d._dump_nccl_trace_json() if backend == "nccl" else c10d._dump_fr_trace_json()
    (directory / f"trace_{rank}.json").write_bytes(dump)
    meet(scratch, "dumped", rank)


def meet(scratch, stage, rank):
    Path(scratch, f"{stage}{rank}").touch()
    while len(list(Path(scratch).glob(f"{stage}*"))) < RANKS:
        time.sleep(0.05)


def main(backend, home, *incidents):
    for incident in incidents or INCIDENTS:
        directory = Path(home, incident)
        directory.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            ranks = []
            for rank in range(RANKS):
                if not (pid := os.fork()):
                    threading.Timer(PATIENCE_SECONDS, os._exit, [1]).start()
                    live(backend, rank, incident, directory, scratch)
                    os._exit(0)
                ranks.append(pid)
            print(incident, [os.waitpid(pid, 0)[1] for pid in ranks], flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
