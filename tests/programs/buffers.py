"""Every collective of the Python communicator, on awkward buffers. Runs on each of three ranks."""

import array
import sys
import time

import numpy as np
import pytest

import epic

with epic.connect(timeout=60) as comm:
    rank, size = comm.rank, comm.size
    assert "google.protobuf" not in sys.modules
    rows = np.arange(size * 6 * 5000, dtype=np.int32).reshape(size, 6, 5000)
    total, mine = rows.sum(axis=0), rows[rank]

    data = mine.copy()
    assert comm.allreduce(data) is data and (data == total).all()
    data = mine.copy()
    comm.allreduce(data[::2, ::-3], "max")
    expected = mine.copy()
    expected[::2, ::-3] = rows[-1][::2, ::-3]
    assert (data == expected).all()
    out = np.zeros((5000, 6), ">i4").T
    assert comm.allreduce(mine, out=out) is out and (out == total).all() and (mine == rows[rank]).all()
    assert comm.allreduce(np.zeros((0, 3), np.float32)).shape == (0, 3)
    assert comm.allreduce(np.array(rank + 0.5), "avg") == size / 2
    assert comm.allreduce(np.array([rank == 0, False])).tolist() == [True, False]
    assert comm.allreduce(array.array("h", [rank + 2]), "prod").tolist() == [24]

    assert (comm.reduce(mine.copy(), root=1) == (total if rank == 1 else mine)).all()
    assert comm.broadcast(b"hello" if rank == 2 else bytearray(5), root=2) == b"hello"
    assert (comm.broadcast(np.full(3, 1j * rank), root=1) == 1j).all()
    assert (comm.reduce_scatter(mine) == total[2 * rank : 2 * rank + 2]).all()
    assert (comm.allgather(mine) == rows.reshape(-1, 5000)).all()
    gathered = np.zeros_like(rows)
    gathered[0] = mine
    assert (comm.allgather(gathered[0], out=gathered) == rows).all()

    futures = [comm.submit(comm.allreduce, np.full(9, step)) for step in range(5)]
    comm.barrier()
    assert [future.result(0)[0] for future in futures] == [size * step for step in range(5)]

    for mistake, message in [
        (lambda: comm.allreduce([1]), "not a buffer"),
        (lambda: comm.allreduce(b"abc"), "read-only"),
        (lambda: comm.allreduce(mine, "summ"), "did you mean 'sum'"),
        (lambda: comm.allreduce(np.zeros(1), "xor"), "not defined on floats"),
        (lambda: comm.allreduce(mine, out=np.zeros(3)), r"gives int32\[30000\]"),
        (lambda: comm.broadcast(mine, root=3), "no rank 3"),
        (lambda: comm.reduce_scatter(np.zeros(4)), "cannot be split"),
    ]:
        with pytest.raises(epic.InputError, match=message):
            mistake()

    if rank:
        with comm.subgroup([2, 1]) as pair:
            assert (pair.rank, pair.allgather(np.array([rank])).tolist()) == (2 - rank, [2, 1])

    # The others come late, and meanwhile rank 0 must be able to run Python beside its waiting call.
    ticks, waiting = 0, comm.submit(comm.barrier) if rank == 0 else time.sleep(1) or comm.submit(comm.barrier)
    while not waiting.done():
        ticks += 1
        time.sleep(0.001)
    assert rank or ticks > 30
print("done")
