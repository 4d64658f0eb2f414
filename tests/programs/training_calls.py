"""Tolerance, alltoall and two calls in flight, on 4 ranks. It prints how the communicator's own sums are made."""

import numpy as np
import pytest

import epic

comm = epic.connect()
rank = comm.rank


def is_as_ring(group, **more):
    """Only a scale for each few elements loses a lone value this far below the rest."""
    data = np.ones(1 << 17, np.float16)
    data[5] = small = np.float16(1025 * 2.0**-21)
    assert (group.allreduce(data, **more)[6:] == 4).all()
    return data[5] != 4 * small


print("ring\n" if is_as_ring(comm) else "default\n", end="")
with comm.subgroup(range(4), tolerance="ring") as loose, loose.subgroup(range(4)) as inner:
    assert is_as_ring(loose) and is_as_ring(inner) and not is_as_ring(loose, tolerance="default")
with comm.subgroup(range(4), tolerance=0) as strict:
    assert not strict.uses_switches
with pytest.raises(epic.InputError, match=r"'ring' or 'default', not 0\.01"):
    is_as_ring(comm, tolerance=0.01)

whole, own = np.arange(1 << 18, dtype=np.int32).reshape(8, -1), np.full((2, 1 << 15), rank, np.float32)
part, gathered = comm.reduce_scatter_with_allgather(whole, own)
assert (part == 4 * whole[2 * rank : 2 * rank + 2]).all() and (gathered[:, 0] == np.arange(8) // 2).all()

square = np.arange(8).reshape(4, 2) + 100 * rank
assert comm.alltoall(square, out=square).tolist() == [[100 * each + 2 * rank + i for i in (0, 1)] for each in range(4)]
numbers = np.repeat(np.arange(4), np.arange(4)) + 1j * rank
found = comm.alltoall(numbers, send_counts=np.arange(4), receive_counts=[rank] * 4)
assert found.tolist() == [rank + 1j * each for each in range(4) for _ in range(rank)]
with pytest.raises(epic.InputError, match="send_counts add up to 4"):
    comm.alltoall(numbers, send_counts=[1] * 4, receive_counts=[1] * 4)
with pytest.raises(epic.InputError, match="need both send_counts and receive_counts"):
    comm.alltoall(numbers, send_counts=[1] * 4)
