"""The calls of torch.distributed. Runs on each of three ranks."""

import pytest
import torch
import torch.distributed as dist

import epic.torch

dist.init_process_group("epic")
rank, size = dist.get_rank(), dist.get_world_size()
rows = torch.arange(size * 6.0).reshape(size, 6)
mine = rows[rank]

for dtype in (torch.float32, torch.bfloat16, torch.int64):
    data = mine.to(dtype, copy=True)
    dist.all_reduce(data[::2], dist.ReduceOp.MAX, async_op=True).wait()
    assert data[::2].tolist() == rows[-1, ::2].tolist() and data[1] == mine[1]
data = mine.clone()
dist.reduce(data, 1, dist.ReduceOp.AVG)
assert data.equal(rows.mean(0) if rank == 1 else mine)
part = torch.empty(2)
dist.reduce_scatter(part, list(mine.chunk(size)))
assert part.equal(rows.sum(0).chunk(size)[rank])
objects = [None] * size
dist.all_gather_object(objects, "x" * rank)
assert objects == ["", "x", "xx"]

group = dist.new_group([0, 2])
if rank != 1:
    data = mine.clone()
    dist.broadcast(data, 2, group)
    assert data.equal(rows[2])

taken = torch.empty(6)
for work in (dist.isend(mine, (rank + 1) % size), dist.irecv(taken, (rank - 1) % size)):
    work.wait()
assert taken.equal(rows[rank - 1])
dist.all_to_all_single(taken, mine)
assert taken.equal(rows[:, 2 * rank : 2 * rank + 2].flatten())
parts = [torch.empty(6) for _ in range(size)] if rank == 1 else None
dist.gather(mine, parts, 1)
assert rank != 1 or torch.stack(parts).equal(rows)
dist.scatter(taken, list(rows * 2) if rank == 2 else None, 2)
assert taken.equal(mine * 2)

with pytest.raises(epic.InputError, match="CPU tensors only, but this one is on meta"):
    dist.all_reduce(torch.empty(1, device="meta"))
dist.barrier()
with pytest.raises(epic.CollectiveError, match="ranks disagree"):
    dist.all_reduce(torch.zeros(1 + rank))
dist.destroy_process_group()
print("done")
