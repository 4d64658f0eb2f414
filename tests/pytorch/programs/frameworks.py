"""What PyTorch builds on a backend, on each of two ranks. Gloo, or one process alone, judges it."""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

if torch.__version__ < (2, 14):  # Later ones find it by its entry point.
    import epic.torch  # noqa: F401

dist.init_process_group("epic")
gloo, rank, size = dist.new_group(backend="gloo"), dist.get_rank(), dist.get_world_size()
mesh, whole = init_device_mesh("cpu", (size,)), torch.arange(35.0).reshape(5, 7)


def make_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))


def test_compiled_ddp():
    gradients = []
    for group in (None, gloo):
        torch.compiler.reset()
        model = make_model()
        compiled = torch.compile(DistributedDataParallel(model, process_group=group), backend="aot_eager")
        for step in range(3):  # The second broadcasts its new buckets from within the compiled call.
            compiled(torch.full((2, 4), rank + step + 0.0)).sum().backward()
        gradients.append([each.grad for each in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_collectives_in_compiled_code():
    def in_the_graph(data):
        doubled = data * 2
        dist.all_reduce(doubled)
        return doubled + 1

    def between_graphs(data):
        doubled = data * 2
        dist.all_reduce(doubled, async_op=True).wait()
        return doubled + 1

    assert torch.compile(in_the_graph, backend="aot_eager", fullgraph=True)(whole).equal(2 * size * whole + 1)
    assert torch.compile(between_graphs, backend="eager")(whole).equal(2 * size * whole + 1)


def test_dtensors():
    for source in (Shard(0), Shard(1), Replicate()):
        tensor = distribute_tensor(whole * (rank == 0), mesh, [source])
        for target in (Shard(0), Shard(1), Replicate()):
            assert tensor.redistribute(placements=[target]).full_tensor().equal(whole)
    partial = DTensor.from_local(whole, mesh, [Partial()])
    assert partial.redistribute(placements=[Shard(1)]).full_tensor().equal(size * whole)
    assert partial.full_tensor().equal(size * whole)
    square = init_device_mesh("cpu", (size // 2, 2))
    assert distribute_tensor(whole, square, [Shard(0), Shard(1)]).sum().full_tensor() == whole.sum()


def test_tensor_parallelism():
    alone, shared = (
        make_model(),
        parallelize_module(make_model(), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()}),
    )
    for model in (alone, shared):
        model(whole[:, :4] / 9).square().sum().backward()
    for expected, found in zip(alone.parameters(), shared.parameters(), strict=True):
        torch.testing.assert_close(found.grad.full_tensor(), expected.grad)


for name, test in list(globals().items()):
    if name.startswith("test_"):
        test()
dist.barrier(gloo)
dist.destroy_process_group()
print("done")
