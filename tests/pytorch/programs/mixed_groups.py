"""Process groups with two backends, on each of two ranks. The argument is `stand-in` or `cuda`."""

import os
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import stand_in_gpu
import torch
import torch.distributed as dist

import epic.torch

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


def total(group, put=torch.clone, get=torch.clone):
    data = put(torch.tensor([rank + 1.0]))
    dist.all_reduce(data, group=group)
    return get(data).item()


def exchange(group, put):
    taken = put(torch.zeros(1 << 20))
    batch = [dist.P2POp(dist.isend, put(torch.ones(1 << 20)), 1 - rank, group)]
    return taken, dist.batch_isend_irecv([*batch, dist.P2POp(dist.irecv, taken, 1 - rank, group)])


def with_gloo_for_cuda(group):
    gloo = group._get_backend(CUDA)
    assert isinstance(gloo, dist.ProcessGroupGloo) and set(group._device_types) == {CPU, CUDA}
    first = gloo._get_sequence_number_for_group()
    assert total(group) == 3 and group._get_sequence_number_for_group() == 1
    # To C++, the stand-in's tensors are on the CPU.
    group._others._register_backend(CPU, dist.ProcessGroup.BackendType.GLOO, gloo)
    assert total(group, stand_in_gpu.to_device, stand_in_gpu.to_host) == 3
    assert (group._get_sequence_number_for_group(), gloo._get_sequence_number_for_group()) == (1, first + 1)


def with_gloo_for_the_cpu(group):
    assert isinstance(group._get_backend(CPU), dist.ProcessGroupGloo)
    assert total(group) == 3 and group._get_sequence_number_for_group() == 0
    assert total(group, stand_in_gpu.to_device, stand_in_gpu.to_host) == 3
    assert group._get_sequence_number_for_group() == 1
    taken, works = exchange(group, torch.clone)
    assert all(work.wait() for work in works) and taken.eq(1).all()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1), process_group=group)
    model(torch.tensor([rank + 1.0])).backward()
    gathered = torch.ops._c10d_functional.all_gather_into_tensor(model.module.weight.grad[0], 2, group.group_name)
    assert torch.ops._c10d_functional.wait_tensor(gathered).tolist() == [1.5, 1.5]
    with pytest.raises(epic.InputError, match="needs epic, but cpu tensors go to gloo"):
        epic.torch.reduce_scatter_with_allgather(taken, taken, taken, taken, group=group)


def a_batch_starts_as_one(group):
    """As NCCL needs."""
    others = Mock(_get_backend=lambda _: SimpleNamespace(supports_coalescing=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(group, "_others", others)
        for _ in range(2):
            assert exchange(group, stand_in_gpu.to_device)[1] == [others._end_coalescing.return_value]
    assert [call[0] for call in others.method_calls] == ["_start_coalescing", "send", "recv", "_end_coalescing"] * 2


if sys.argv[1] == "cuda":
    device = torch.device("cuda", int(os.environ["RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("cpu:epic,cuda:nccl", device_id=device)
    rank = dist.get_rank()
    for group in (dist.group.WORLD, dist.new_group()):
        assert total(group) == total(group, torch.Tensor.cuda) == 3 and group._get_sequence_number_for_group() == 1
        taken, works = exchange(group, torch.Tensor.cuda)
        assert all(work.wait() for work in works) and taken.eq(1).all()
else:
    stand_in_gpu.install()
    dist.init_process_group("cpu:epic,cuda:gloo")
    rank, options = dist.get_rank(), epic.torch.Options(tolerance="ring")
    with_gloo_for_cuda(dist.group.WORLD)
    with_gloo_for_cuda(dist.new_group(pg_options=options))
    with_gloo_for_cuda(dist.new_group(backend="cuda:gloo,cpu:epic"))
    with_gloo_for_the_cpu(dist.new_group(backend="cpu:gloo,cuda:epic"))
    with_gloo_for_the_cpu(dist.new_group(backend="cuda:epic,cpu:gloo"))
    a_batch_starts_as_one(dist.group.WORLD)
    assert len(dist.distributed_c10d._world.pg_map) == 5
    with pytest.raises(epic.InputError, match="no backend for cuda tensors"):
        total(dist.new_group(backend="cpu:epic"), stand_in_gpu.to_device)
    if not torch.cuda.is_available():
        with pytest.raises((RuntimeError, ValueError), match="NCCL"):
            dist.new_group(backend="cpu:epic,cuda:nccl")
dist.barrier()
dist.destroy_process_group()
print("done")
