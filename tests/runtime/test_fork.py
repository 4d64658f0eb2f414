"""A forked child gets a clear error, ends at once, and leaves its parent's group, records and lease alone."""

import json
import shlex
import subprocess
import sys

import pytest

from tests.support.common import ROOT, epicc, need

IN_A_CHILD = """
import os, signal, sys
def in_a_child(*attempts):
    if not (child := os.fork()):
        signal.alarm(60)
        for attempt in attempts:
            try:
                attempt()
                print("done", flush=True)
            except epic.InputError as error:
                print("refused" if "forked child" in str(error) else error, flush=True)
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def launch(tmp_path, *command):
    """How often each line was printed by the two ranks."""
    report = tmp_path / "report.json"
    lines = epicc("launch", "--ranks", 2, "--report", report, "--records", tmp_path / "records", "--", *command).stdout
    assert json.loads(report.read_text())["groups"] == []
    assert epicc("diagnose", tmp_path / "records").stdout.startswith("healthy")
    return lines


def test_python(tmp_path):
    script = """import epic, numpy as np
with epic.connect(timeout=60) as comm:
    ones = lambda: np.ones(2000, np.int32)
    comm.allreduce(ones())
    pending = comm.submit(comm.allreduce, np.ones(3_000_000, np.int32))
    in_a_child(
        lambda: comm.allreduce(100 * ones()), comm.barrier, lambda: comm.submit(comm.barrier), lambda: comm.counters,
        lambda: comm.subgroup([0, 1]), lambda: comm.migrate({0: 1}), lambda: comm.uses_switches, comm.abort, comm.close,
    )
    in_a_child()
    assert (pending.result() == 2).all() and (comm.allreduce(ones()) == 2).all()
    assert comm.subgroup([0, 1]).allreduce(ones())[0] == 2
"""
    printed = launch(tmp_path, sys.executable, "-c", IN_A_CHILD + script)
    assert (printed.count("refused"), printed.count("done")) == (14, 4)


def test_a_child_cannot_join_as_its_parent(tmp_path):
    script = """import epic
with epic.connect(timeout=60) as comm:
    in_a_child(epic.connect, epic.take_over)
    epic.connect(timeout=60).barrier()
    comm.barrier()
"""
    assert launch(tmp_path, sys.executable, "-c", IN_A_CHILD + script).count("refused") == 4


def test_pytorch(tmp_path):
    need(modules=["torch"])
    script = """import epic, epic.torch, torch, torch.distributed as dist
dist.init_process_group("epic")
other, data = 1 - dist.get_rank(), torch.ones(4)
def exchange():
    for work in [dist.isend(torch.ones(4), other), dist.irecv(data, other)]:
        work.wait()
exchange()
in_a_child(lambda: dist.all_reduce(100 * data), exchange, dist.destroy_process_group)
in_a_child()
assert sum(len(batch) for batch in torch.utils.data.DataLoader(range(8), 2, num_workers=1)) == 8
exchange()
dist.all_reduce(data)
assert data.tolist() == [2] * 4
dist.destroy_process_group()
"""
    printed = launch(tmp_path, sys.executable, "-c", IN_A_CHILD + script)
    assert (printed.count("refused"), printed.count("done")) == (4, 2)


def test_a_child_of_pytorch_can_neither_make_a_group_nor_wait(tmp_path):
    need(modules=["torch"])
    script = """import epic, epic.torch, torch, torch.distributed as dist
dist.init_process_group("epic")
other, data = 1 - dist.get_rank(), torch.zeros(4)
work = dist.irecv(data, other)
def start_again():
    dist.destroy_process_group()
    dist.init_process_group("epic", store=dist.HashStore(), rank=0, world_size=1)
in_a_child(dist.new_group, lambda: work.get_future().wait(), work.is_completed, work.wait, start_again)
group = dist.new_group()
dist.send(torch.ones(4), other)
work.wait()
dist.all_reduce(data, group=group)
assert data.tolist() == [2] * 4
dist.destroy_process_group()
"""
    assert launch(tmp_path, sys.executable, "-c", IN_A_CHILD + script).count("refused") == 10


def test_a_child_has_callbacks_of_its_own():
    need(modules=["torch"])
    script = """import concurrent.futures, epic.torch.work
def wait():
    call = concurrent.futures.Future()
    future = epic.torch.work.Work([call], []).get_future()
    call.set_result(None)
    future.wait()
wait()
import time; time.sleep(0.2)  # The callback's thread is idle now.
in_a_child(wait)
"""
    assert subprocess.check_output([sys.executable, "-c", IN_A_CHILD + script], text=True) == "done\n"


@pytest.mark.timeout(300)
def test_c(tmp_path):
    flags = shlex.split(epicc("flags").stdout)
    subprocess.run(["cc", "-Werror", ROOT / "tests/programs/forks.c", *flags, "-o", tmp_path / "forks"], check=True)
    refusal = "child: -1, this communicator belongs to the parent process, and a forked child cannot use it"
    assert sorted(launch(tmp_path, tmp_path / "forks").splitlines()) == [refusal] * 2 + ["parent: 2"] * 2


def test_a_child_of_a_c_program_may_join_only_another_job(tmp_path):
    flags, program = shlex.split(epicc("flags").stdout), tmp_path / "program"
    subprocess.run(["cc", "-Werror", ROOT / "tests/programs/fork_and_connect.c", *flags, "-o", program], check=True)
    refusal = "same job: the parent process is in this job, and a forked child cannot join it too"
    assert (
        sorted(epicc("launch", "--ranks", 2, "--", program).stdout.splitlines()) == ["other job: 2"] * 2 + [refusal] * 2
    )
