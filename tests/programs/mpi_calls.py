"""An MPI program that knows nothing of epic. Prints a digest of everything that it computed."""

import hashlib

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
integers = np.random.default_rng(rank).integers(-1000, 1000, 6000 * size, np.int32)
results = []
for data in (integers, integers.astype(np.uint8), integers.astype(np.float32), integers.astype(np.float64)):
    for op in (MPI.SUM, MPI.MIN, MPI.MAX):
        # Open MPI's vector code saturates 8-bit sums.
        if data.itemsize > 1 or op != MPI.SUM:
            results.append(data.copy())
            world.Allreduce(MPI.IN_PLACE, results[-1], op)
results += [np.zeros_like(integers) for _ in range(3)]
world.Reduce(integers, results[-1], MPI.BXOR, root=1)
world.Allreduce(integers, results[-2], MPI.LAND)
world.Dup().Allreduce(integers, results[-3])
results.append(integers.copy())
world.Reduce_scatter_block(MPI.IN_PLACE, results[-1])
results[-1] = results[-1][:6000]
results.append(np.zeros((size, len(integers)), np.int32))
world.Allgather(integers, results[-1])
# The root sends every other element, and the others take them in a row.
results.append(integers.copy())
world.Bcast([results[-1], 1, MPI.INT.Create_vector(100, 1, 2).Commit()] if rank == 0 else results[-1][:100], root=0)
world.Barrier()
digests = world.gather(hashlib.sha256(b"".join(each.tobytes() for each in results)).hexdigest())
if rank == 0:
    print(*digests)
