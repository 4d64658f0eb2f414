"""Calls on a GPU's tensors, on each of two ranks. The argument is `stand-in` or `cuda`. Gloo judges them on the CPU."""

import sys
import threading
from datetime import timedelta

import pytest
import stand_in_gpu
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

import epic.torch
from epic.torch import staging
from epic.torch.device import device_named

dist.init_process_group("epic", timeout=timedelta(seconds=100))
world, gloo, rank = dist.group.WORLD, dist.new_group(backend="gloo"), dist.get_rank()
is_real = sys.argv[1] == "cuda"
if is_real:
    torch.cuda.set_device(rank % torch.cuda.device_count())
    cuda, to_device, to_host = torch.cuda, torch.Tensor.cuda, torch.Tensor.cpu
else:
    stand_in_gpu.install()
    cuda, to_device, to_host = stand_in_gpu, stand_in_gpu.to_device, stand_in_gpu.to_host
staging.CHUNK_BYTES = 4096
LONG = 3500
"""Elements for several chunks, of which the last is shorter."""


def values(length, dtype=torch.float32):
    return ((torch.arange(length) * (rank + 2)) % 101).to(dtype)


def late(tensor):
    """On the device, where a kernel on the current stream is still to write it."""
    source, target = to_device(tensor), to_device(torch.full_like(tensor, 55))
    torch.cuda._sleep(30_000_000) if is_real else stand_in_gpu.keep_busy()
    target.copy_(source, non_blocking=True)
    return target


def as_on_gloo(calls):
    for length in (0, 6, LONG):
        with cuda.stream(cuda.Stream()):
            results = calls(world, late, length)
        results = [to_host(each) for each in results]  # On another stream, which waits for nothing.
        expected = calls(gloo, torch.clone, length)
        torch.testing.assert_close(results, expected, rtol=0, atol=0, msg=lambda text: f"{calls.__name__}: {text}")


@as_on_gloo
def in_place(group, put, n):
    tensors = [put(values(n, dtype)) for dtype in (torch.float32, torch.bfloat16, torch.complex64, torch.int64)]
    works = [dist.all_reduce(each, group=group, async_op=True) for each in tensors[:3]]
    works.append(dist.broadcast(tensors[3], 1, group, async_op=True))
    assert all(work.wait() for work in works)
    greatest = put(values(n))
    dist.reduce(greatest, 1, ReduceOp.MAX, group)
    return tensors + [greatest] * rank


@as_on_gloo
def parts_and_wholes(group, put, n):
    whole, part, parts = put(torch.zeros(2 * n)), put(torch.zeros(n)), [put(torch.zeros(n)) for _ in range(3)]
    dist.all_gather_single(whole, put(values(n)), group)
    dist.reduce_scatter_single(part, put(values(2 * n)), ReduceOp.AVG, group)
    dist.all_gather(parts[:2], put(values(n)), group)
    dist.reduce_scatter(parts[2], [put(values(n)), put(-values(n))], group=group)
    return [whole, part, *parts]


@as_on_gloo
def messages_and_all_to_all(group, put, n):
    taken, swapped, scattered, parts = (put(torch.zeros(length)) for length in (n, 2 * n, n, 2 * n))
    work = dist.isend(put(values(n)), 1 - rank, group)
    assert dist.recv(taken, None if n else 1 - rank, group) == 1 - rank and work.wait()
    dist.all_to_all_single(swapped, put(values(2 * n)), group=group)
    dist.scatter(scattered, [put(values(n)), put(-values(n))] if rank else None, 1, group)
    dist.gather(put(values(n)), None if rank else [parts[:n], parts[n:]], 0, group)
    return [taken, swapped, scattered] + [parts] * (1 - rank)


def test_a_rank_with_awkward_tensors_makes_the_same_chunks():
    own = values(2 * LONG)
    both = [torch.empty(2 * LONG), torch.empty(2 * LONG)]
    dist.all_gather(both, own, gloo)
    data = late(own)
    dist.all_reduce(data[::2] if rank else data[:LONG])
    own[slice(None, None, 2) if rank else slice(LONG)] = both[0][:LONG] + both[1][::2]
    assert to_host(data).equal(own)
    for start in (rank * LONG, LONG // 2):  # In place as FSDP has it, and across the rows.
        data = late(both[rank])
        dist.all_gather_single(data, data[start : start + LONG])
        starts = (0, LONG) if start != LONG // 2 else (start, start)
        assert to_host(data).equal(torch.cat([each[at : at + LONG] for each, at in zip(both, starts, strict=True)]))


def test_sparse_tensors():
    data = to_device(torch.tensor([1.0, 0, 5 * rank]).to_sparse())
    dist.all_reduce(data)
    assert to_host(data).to_dense().tolist() == [2, 0, 5]


def test_refusals_and_disagreement():
    with pytest.raises(epic.InputError, match="must be on one device, but these are on cpu and cuda"):
        dist.all_gather_single(to_device(torch.ones(2)), torch.ones(1))
    with pytest.raises(epic.InputError, match=r"the output is float32\[7001\], but allgather gives float32\[7000\]"):
        dist.all_gather_single(to_device(torch.ones(2 * LONG + 1)), to_device(torch.ones(LONG)))
    for chunks in ((2, 3), (1, 2)):  # The shorter call is the same as the start of the longer.
        with pytest.raises(RuntimeError, match="ranks disagree"):
            dist.all_reduce(to_device(torch.ones(1024 * chunks[rank])), group=dist.new_group())


def stand_in_copies_overlap_the_network_in_bounded_memory():
    device, comm = device_named(stand_in_gpu.DEVICE), world._comm
    second_has_begun, seen, allreduce = threading.Event(), [], comm.allreduce

    def watched(*given, **named):
        seen.append((device._downloads.copies - before, len(stand_in_gpu.pinned) - held))
        if len(seen) == 2:
            second_has_begun.set()
        return allreduce(*given, **named)

    data, before, held = to_device(torch.ones(10 * 1024)), device._downloads.copies, len(stand_in_gpu.pinned)
    device._uploads.enqueue(second_has_begun.wait)
    comm.allreduce = watched
    dist.all_reduce(data)
    del comm.allreduce
    assert [downloads for downloads, _ in seen] == [*range(2, 11), 10] and max(alive for _, alive in seen) <= 4
    assert to_host(data).eq(2).all()


def stand_in_a_call_returns_before_its_stream_has_caught_up():
    gate, data = threading.Event(), to_device(torch.ones(4))
    cuda.current_stream().enqueue(gate.wait)
    work = dist.all_reduce(data, async_op=True)
    future = work.get_future()
    assert not work.is_completed() and stand_in_gpu.futures_devices[-1] == [stand_in_gpu.DEVICE]
    gate.set()
    assert to_host(future.wait()[0]).tolist() == [2] * 4


def stand_in_failures_end_the_group():
    stuck, broken, gate = dist.new_group(), dist.new_group(), threading.Event()
    stuck.set_timeout(timedelta(seconds=0.05))
    data = to_device(torch.ones(4))
    with cuda.stream(cuda.Stream()):
        cuda.current_stream().enqueue(gate.wait)
        with pytest.raises(
            RuntimeError, match=r"timed out after 0\.05 s waiting for the work that its CUDA stream had"
        ):
            dist.all_reduce(data, group=stuck)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(epic.torch.device.torch, "empty", lambda *_, **__: 1 / 0)
        dist.all_reduce(data, group=broken)
    for group in (stuck, broken):
        with pytest.raises(RuntimeError, match="abort"):
            dist.all_reduce(data, group=group)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(epic.InputError, match="a CUDA graph cannot capture"):
        patch.setattr(stand_in_gpu, "is_capturing", True)
        dist.all_reduce(data)


def real_callbacks():
    future = dist.all_reduce(late(torch.ones(LONG)), async_op=True).get_future()
    assert future.then(lambda done: done.value()[0] * 2).wait().eq(4).all()


def real_training():
    gradients = []
    for group in (world, gloo):
        torch.manual_seed(0)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64).cuda(), process_group=group)
        for _ in range(3):
            model(values(64).cuda()).sum().backward()
        gradients.append(model.module.weight.grad)
    torch.testing.assert_close(*gradients)


for name, test in list(globals().items()):
    if name.startswith(("test_", "real_" if is_real else "stand_in_")) and callable(test):
        test()
dist.barrier(gloo)
dist.destroy_process_group()
print("done")
