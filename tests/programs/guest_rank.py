"""A rank of tests/outside/verbs/test_managed.py. Its arguments are what to do, and a directory that the test shares."""

import sys
import time
from pathlib import Path

import numpy as np

import epic

task, shared = sys.argv[1], Path(sys.argv[2])


def each_collective(comm):
    with np.load(shared / "inputs.npz") as inputs:
        integers, floats = inputs["integers"][comm.rank], inputs["floats"][comm.rank]
    shards, gathered = comm.reduce_scatter_with_allgather(integers, floats)
    results = {
        "shards": shards,
        "gathered": gathered,
        "allreduce": comm.allreduce(integers.copy()),
        "mean": comm.allreduce(floats.copy(), "avg"),
        "reduce": comm.reduce(integers.copy(), "min", 2),
        "broadcast": comm.broadcast(floats.copy(), 0),
        "reduce_scatter": comm.reduce_scatter(integers),
        "allgather": comm.allgather(floats),
        "alltoall": comm.alltoall(integers),
    }
    comm.barrier()
    return results


def through_a_fault(comm):
    """It adds until it has been in the switches, out of them, and in them again, and then some more."""
    totals, places, deadline = [], [], time.monotonic() + 300

    def add():
        assert time.monotonic() < deadline, places
        totals.append(comm.allreduce(np.arange(9000) * (len(totals) + comm.rank)))
        places.append(int(comm.allreduce(np.array([comm.uses_switches], np.int32))[0]))

    def wait_for_the_test(name):
        (shared / f"{name}{comm.rank}").touch()
        while not (shared / name).exists():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    add()
    wait_for_the_test("before")
    add()
    while places[-1] < comm.size:
        add()
    wait_for_the_test("after")
    add()
    return {"totals": totals}


with epic.connect() as comm:
    results = {"collectives": each_collective, "fault": through_a_fault}[task](comm)
    np.savez(shared / f"rank{comm.rank}.npz", transport=comm.transport, hosts=comm.hosts, **results)
