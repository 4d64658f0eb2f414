"""The calls of torch.distributed. Runs on each of three ranks. Gloo judges those that it has."""

import os
import tempfile
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.distributed_c10d import _coalescing_manager

import epic.torch

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
dist.init_process_group("epic", timeout=timedelta(seconds=100))
world, gloo = dist.group.WORLD, dist.new_group(backend="gloo")
rank, size = dist.get_rank(), dist.get_world_size()
after, before = (rank + 1) % size, (rank - 1) % size
rows = torch.arange(size * 6.0).reshape(size, 6)
mine = rows[rank]


def as_on_gloo(calls):
    torch.testing.assert_close(calls(world), calls(gloo), rtol=0, atol=0, msg=lambda text: f"{calls.__name__}: {text}")


@as_on_gloo
def operators(group):
    cases = [(dtype, ReduceOp.MAX) for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.bool)]
    cases += [(torch.int32, op) for op in (ReduceOp.MIN, ReduceOp.PRODUCT, ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)]
    cases += [(torch.complex64, ReduceOp.SUM), (torch.bool, ReduceOp.SUM), (torch.bool, ReduceOp.PRODUCT)]
    results = [(mine - 7).to(dtype) for dtype, _ in cases]
    for data, (_, op) in zip(results, cases, strict=True):
        dist.all_reduce(data, op, group)
    return [data.view(torch.uint8) != 0 if data.dtype == torch.bool else data for data in results]


for eight_bits in (torch.float8_e4m3fn, torch.float8_e5m2):
    small = mine.to(eight_bits)
    exact = small.float()
    dist.all_reduce(small)
    dist.all_reduce(exact, group=gloo)
    assert torch.equal(small.float(), exact.to(eight_bits).float())


def is_as_ring(group=None):
    """Only a scale for each few elements loses a lone value this far below the rest."""
    data = torch.ones(3 << 18, dtype=torch.bfloat16)
    data[5] = 129 * 2.0**-21
    dist.all_reduce(data, group=group)
    assert (data[6:] == 3).all()
    return data[5] != torch.tensor(3 * 129 * 2.0**-21).bfloat16()


loose = dist.new_group(pg_options=epic.torch.Options(tolerance="ring"))
assert is_as_ring(loose) and not is_as_ring()
with epic.torch.tolerance("ring"):
    assert is_as_ring()
with epic.torch.tolerance("default"):
    assert not is_as_ring(loose)


@as_on_gloo
def both_in_flight(group):
    whole, own = torch.arange(3 << 16) * (rank + 1), torch.full((1 << 16,), rank)
    part, gathered = torch.empty_like(own), torch.empty_like(whole)
    if group is gloo:
        dist.reduce_scatter_single(part, whole, group=group)
        dist.all_gather_single(gathered, own, group=group)
    else:
        epic.torch.reduce_scatter_with_allgather(part, whole, gathered, own, async_op=True).wait()
    return part, gathered


@as_on_gloo
def complex_numbers(group):
    data, part = torch.complex(mine, -2 * mine), torch.empty(2, dtype=torch.complex64)
    dist.reduce_scatter_single(part, data, group=group)
    dist.reduce(data, 1, group=group)
    return part, data * (rank == 1)


@as_on_gloo
def lists(group):
    with torch.inference_mode():
        even, part = [torch.empty(6) for _ in range(size)], torch.empty(2)
        dist.all_gather(even, mine, group)
        dist.reduce_scatter(part, list(mine.chunk(size)), group=group)
    coalesced = [[torch.empty(2), torch.empty(4)] for _ in range(size)]
    dist.all_gather_coalesced(coalesced, [mine[:2], mine[2:]], group)
    return even, part, coalesced


@as_on_gloo
def overloads(group):
    data = [mine.clone() for _ in range(3)]
    group.allreduce(data[0], ReduceOp.MAX).wait()
    group.broadcast(data[1], 2).wait()
    group.reduce(data[2], 0, op=ReduceOp.MIN, timeout=timedelta(seconds=99)).wait()
    return data[0], data[1], data[2] * (rank == 0)


@as_on_gloo
def rooted_and_all_to_all(group):
    parts = [torch.empty(6) for _ in range(size)] if rank == 1 else None
    scattered, uneven, returned = torch.empty(6), torch.empty(3 * rank), torch.empty(3)
    dist.gather(mine, parts, 1, group)
    dist.scatter(scattered, list(rows * 2) if rank == 2 else None, 2, group)
    dist.all_to_all_single(uneven, mine[:3], [rank] * size, [0, 1, 2], group)
    dist.all_to_all_single(returned, uneven, [0, 1, 2], [rank] * size, group)
    return parts, scattered, uneven, returned


@as_on_gloo
def messages_pass_each_other(group):
    """By their tags, and a collective passes them all."""
    sends = [dist.isend(mine[:2] + 100 * tag, after, group, tag) for tag in (0, 5, 9)]
    swapped, taken = torch.empty(6), [torch.empty(2) for _ in sends]
    dist.all_to_all_single(swapped, mine, group=group)
    for data, tag in zip(taken, (9, 0, 5), strict=True):
        dist.recv(data, before, group, tag)
    assert all(work.wait() for work in sends)
    return swapped, taken


@as_on_gloo
def functional_collectives(group):
    results = functional.all_reduce(mine, "sum", group), functional.all_gather_single(mine, 0, group)
    results += (functional.reduce_scatter_single(mine, "sum", 0, group),)
    results += (functional.all_to_all_single(mine, None, None, group),)
    dist.all_reduce(results[0], group=group)
    return [each + 0 for each in results]


@as_on_gloo
def functional_operators(group):
    """Those that compiled code calls."""
    operators, name = torch.ops._c10d_functional, group.group_name
    results = [
        operators.all_gather_into_tensor_out(mine, size, name, out=torch.empty(size * 6)),
        operators.reduce_scatter_tensor_out(mine, "sum", size, name, out=torch.empty(2)),
        operators.broadcast(mine, 1, name),
        *operators.all_reduce_coalesced([mine, mine[:2]], "max", name),
        *operators.all_gather_into_tensor_coalesced([mine, mine[:2]], size, name),
        *operators.reduce_scatter_tensor_coalesced([mine, mine[:3]], "avg", size, name),
        *operators.batch_p2p_ops(["isend", "irecv"], [after, before], [3, 3], [mine.clone(), torch.empty(6)], name),
    ]
    return [operators.wait_tensor(each) for each in results]


@as_on_gloo
def results_of_futures(group):
    parts = [torch.empty(6) for _ in range(size)]
    calls = (
        lambda **how: dist.all_reduce(mine.clone(), **how),
        lambda **how: dist.broadcast(mine.clone(), 1, **how),
        lambda **how: dist.all_gather(parts, mine, **how),
        lambda **how: dist.all_to_all_single(torch.empty(6), mine, **how),
        lambda **how: dist.scatter(torch.empty(6), list(rows) if rank == 0 else None, 0, **how),
        dist.barrier,
    )
    first = group._get_sequence_number_for_group()
    results = [call(group=group, async_op=True).get_future().wait() for call in calls]
    return results, group._get_sequence_number_for_group() - first


@as_on_gloo
def sparse_sums(group):
    """Rank 0 has no entries, and the others repeat one."""
    places = torch.tensor([[4, rank, 4], [0, 1, 0]])[:, : 3 * bool(rank)]
    data = torch.sparse_coo_tensor(places, rows[: 3 * bool(rank)] + rank, (5, 2, 6), check_invariants=True)
    nothing = torch.zeros(4, dtype=torch.int64).to_sparse()
    dist.all_reduce(data, group=group)
    dist.all_reduce(nothing, group=group)
    torch.manual_seed(0)
    table = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(5, 2, sparse=True), process_group=group)
    table(torch.tensor([rank, 4])).sum().backward()
    return data, data.is_coalesced(), nothing.to_dense(), table.module.weight.grad.to_dense()


@as_on_gloo
def storage_can_still_grow(group):
    data = mine.clone()
    dist.all_reduce(data, group=group)
    return data.resize_(1000)[:6]


def test_a_hook_may_wait_in_a_callback():
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(6, 40, bias=False))
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for _ in range(3):
        model.zero_grad()
        model(mine).sum().backward()
    assert state.total_numel_after_compression == 46
    torch.testing.assert_close(model.module.weight.grad, rows.mean(0).expand(40, 6), rtol=1e-3, atol=0)


def test_what_gloo_lacks():
    data = mine.clone()
    dist.all_reduce(data[::2], ReduceOp.MAX, async_op=True).wait()
    assert data[::2].equal(rows[-1, ::2]) and data[1] == mine[1]
    for op, expected in ((ReduceOp.AVG, rows.mean(0)), (ReduceOp.PREMUL_SUM(0.25), rows.sum(0) / 4)):
        dist.reduce(data.copy_(mine), 1, op)
        assert data.equal(expected if rank == 1 else mine)
    integers = torch.tensor([-4, 4] if rank else [0, 0])
    dist.all_reduce(integers, ReduceOp.AVG)
    assert integers.tolist() == [-2, 2]

    parts, own = [torch.empty(n) for n in (1, 2, 3)], torch.empty(rank + 1)
    dist.reduce_scatter(own, list(mine.split([1, 2, 3])))
    dist.all_gather(parts, own)
    assert torch.cat(parts).equal(rows.sum(0))
    dist.all_to_all_single(data.copy_(mine), data)
    assert data.equal(rows[:, 2 * rank : 2 * rank + 2].flatten())
    world.send([mine[:3]], rank, 0)
    with _coalescing_manager(device=torch.device("cpu")):
        dist.irecv(data[::2], rank)
        dist.isend(mine[::2], after)
        dist.irecv(data[1::2], before)
    assert data[::2].equal(mine[:3]) and data[1::2].equal(rows[before, ::2])


def test_receiving_from_any_rank():
    """On a new group, whose ranks have never sent to each other. Rank 2 is silent at first."""
    group, data = dist.new_group(timeout=timedelta(seconds=100)), [torch.empty(6) for _ in range(3)]
    if rank == 0:
        other_tag = dist.irecv(data[2], group=group, tag=1)
        named_first, then_any = dist.irecv(data[0], 1, group), dist.irecv(data[1], group=group)
        assert named_first.wait() and then_any.wait() and then_any._source_rank() == 1
        assert data[0].equal(rows[1]) and data[1].equal(-rows[1]) and not other_tag.is_completed()
    elif rank == 1:
        dist.send(mine, 0, group)
        dist.send(-mine, 0, group)
    dist.barrier(group)
    if rank == 0:
        assert other_tag._source_rank() == 2 and data[2].equal(rows[2])
        group.set_timeout(timedelta(milliseconds=50))
        for source, name in ((None, "any rank"), (1, "rank 1")):
            with pytest.raises(RuntimeError, match=f"a receive from {name} timed out after 0.05 s"):
                dist.recv(data[0], source, group)
        group.set_timeout(timedelta(seconds=100))
    elif rank == 2:
        dist.send(mine, 0, group, tag=1)
    dist.barrier()
    if rank == 0:
        for _ in range(10):  # Neither timeout has broken a line.
            sender = dist.recv(data[0], group=group)
            data[sender] -= data[0] / 5 * (-1 if sender == 1 else 1)
        torch.testing.assert_close(torch.stack(data[1:]), torch.zeros(2, 6))
    else:
        for _ in range(5):
            dist.send(mine, 0, group)
    dist.destroy_process_group(group)


def test_gathering_into_one_tensor():
    """PyTorch calls it from 2.14 on."""
    whole = torch.empty_like(rows) if rank == 1 else torch.empty(0)
    world.gather_single(whole, mine, 1).wait()
    assert rank != 1 or whole.equal(rows)


def test_sparse_tensors_must_agree():
    with pytest.raises(RuntimeError, match="ranks disagree: this one sums a sparse"):
        dist.all_reduce(torch.ones(4 + rank).to_sparse(), group=dist.new_group())


def test_objects_and_subgroups():
    objects, gathered = [None] * size, [None] * size
    dist.all_gather_object(objects, "x" * rank)
    dist.gather_object(rank, gathered if rank == 0 else None)
    assert objects == ["", "x", "xx"] and (rank or gathered == [0, 1, 2])
    group = dist.new_group([0, 2])
    if rank != 1:
        data = mine.clone()
        dist.broadcast(data, 2, group)
        assert data.equal(rows[2])
        dist.destroy_process_group(group)


def test_checkpoints():
    import torch.distributed.checkpoint as checkpoint

    with tempfile.TemporaryDirectory() as own:
        directory, loaded = [own], {"rows": torch.empty_like(rows)}
        dist.broadcast_object_list(directory)
        checkpoint.async_save({"rows": rows}, checkpoint_id=directory[0]).result()
        checkpoint.load(loaded, checkpoint_id=directory[0])
        dist.barrier()
    assert loaded["rows"].equal(rows)


def test_refusals():
    refusals = {
        "CPU and CUDA tensors only, but this one is on meta": lambda: dist.all_reduce(torch.empty(1, device="meta")),
        "dense tensors only": lambda: dist.broadcast(mine.to_sparse(), 0),
        "no MAX of sparse tensors": lambda: dist.all_reduce(mine.to_sparse(), ReduceOp.MAX),
        "one tensor a call, not 2": lambda: world.allreduce([mine, mine]),
        "no MAX of torch.complex64": lambda: dist.reduce(mine * 1j, 0, ReduceOp.MAX),
        "negated view": lambda: dist.all_reduce((mine * 1j).conj().imag),
        "for each of 3 ranks, but has 2": lambda: dist.all_to_all([mine] * 2, [mine] * 2),
        r"6 rows cannot be split among 3 ranks as \[3, 3\]": lambda: dist.all_to_all_single(mine, mine, [3, 3]),
    }
    for message, call in refusals.items():
        with pytest.raises(epic.InputError, match=message):
            call()
    work = dist.isend(mine, after)
    with pytest.raises(RuntimeError, match=r"a message of float32\[6\] came for a receive of float32\[5\]"):
        dist.recv(torch.empty(5), before)
    work.wait()


def test_timeouts_and_failures():
    work = dist.barrier(async_op=True) if rank else None
    if work:
        with pytest.raises(RuntimeError, match=r"the wait timed out after 0\.01 s"):
            work.wait(timedelta(milliseconds=10))
        assert not work.is_completed()
    dist.barrier(gloo)
    assert (work or dist.barrier(async_op=True)).wait(timedelta(0))

    group = dist.new_group()
    group.set_timeout(timedelta(milliseconds=10))
    with pytest.raises(RuntimeError, match="a receive from this rank itself timed out"):
        group.recv([torch.empty(1)], rank, 0).wait()
    if rank:
        work = dist.barrier(group, async_op=True, timeout=timedelta(seconds=0.5))
        with pytest.raises(RuntimeError, match=r"timed out after 0\.5 s without progress"):
            work.wait()
        assert work.get_future_result().wait() == int(torch._C._distributed_c10d.WorkResult.TIMEOUT)
    dist.barrier()
    work = dist.all_reduce(torch.zeros(1 + rank), async_op=True)
    with pytest.raises(RuntimeError, match="ranks disagree"):
        work.get_future().wait()
    assert work.get_future_result().wait() == int(torch._C._distributed_c10d.WorkResult.COMM_ERROR)
    assert not work.is_success() and isinstance(work.exception(), epic.CollectiveError)


for name, test in list(globals().items()):
    if name.startswith("test_"):
        test()

unanswered = [dist.irecv(torch.empty(1), source, tag=77) for source in (before, None)]
dist.barrier(gloo)
dist.destroy_process_group()
assert all("destroyed" in str(work.exception()) for work in unanswered)

# On a communicator, a group of two and the messages between its ranks must not be taken for each other.
with epic.connect(timeout=100) as comm, epic.torch.process_group(comm):
    first, second = mine.clone(), mine + 100
    work = dist.isend(first, 1) if rank == 0 else None
    group = dist.new_group([0, 1])
    if rank < 2:
        dist.broadcast(second, 0, group)
        (work or dist.irecv(first, 0)).wait()
        assert first.equal(rows[0]) and second.equal(rows[0] + 100)
    with pytest.raises(epic.InputError, match="a receive from any rank needs the store"):
        dist.recv(first)
print("done")
