"""Groups with several ranks on a server, with stripes or with reducers, on real threads and shared memory."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest

import epic
from epic.control.manager.ledger import Terms
from epic.control.manager.service import Manager
from epic.control.rpc import Security
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.settings import Settings
from tests.support.common import EXAMPLES, compile_text, epicc, need
from tests.support.managed import on_ranks, wait_until

BARRIER = "group g = h[*]  collective c = barrier over g"
REDUCERS = """fabric f { switch s : plain  host h[4]  host r[2] : reducer  link h[*], r[*] -- s }
    group g = h[*]  collective c = barrier over g"""


def servers(count, nics, ranks):
    return f"""fabric f = rails(servers = {count}, nics = {nics}, spines = 1)
        group g = server[*] {{ ranks_per_host = {ranks} }}  collective c = barrier over g"""


class Job:
    def __init__(self, stack, directory, text, timeout):
        managed = Managed.of(compile_text(text), Terms())
        self.fabric = stack.enter_context(closing(LocalFabric(managed, Settings(), directory / "f")))
        self.manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, self.fabric.agents)
        server, self.address = self.manager.serve("127.0.0.1:0", Security())
        stack.callback(server.stop, None)
        settings = {"size": managed.ranks, "group": directory.name, "manager": self.address, "timeout": timeout}
        self.comms = on_ranks(lambda rank: epic.connect(rank=rank, **settings), range(managed.ranks))
        stack.callback(on_ranks, lambda comm: comm.close(), self.comms)

    def each(self, function):
        return on_ranks(function, self.comms)

    def errors(self, function):
        def failure(comm):
            try:
                function(comm)
            except epic.CollectiveError as error:
                return str(error)

        return self.each(failure)


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        yield lambda text, timeout=60: Job(stack, tmp_path, text, timeout)


def every_call(comm, members):
    """`members` stand for the ranks, in the order of this communicator."""
    rank, size = comm.rank, comm.size
    rows = np.array([np.random.default_rng(each).integers(-99, 99, (size, 1500), np.int32) for each in members])
    mine, total = rows[rank], rows.sum(axis=0)
    assert (comm.allreduce(mine.copy()) == total).all()
    assert (comm.allreduce(mine.copy(), "avg") == total // size).all()
    assert (comm.allreduce(mine.astype(np.float16)) == total).all()
    assert (comm.reduce(mine.copy(), "min", root=1) == (rows.min(axis=0) if rank == 1 else mine)).all()
    assert (comm.broadcast(mine.copy(), root=size - 1) == rows[-1]).all()
    assert (comm.alltoall(mine) == rows[:, rank]).all()
    part, gathered = comm.reduce_scatter_with_allgather(mine, mine[0])
    assert (part == total[rank]).all() and (gathered == rows[:, 0].ravel()).all()
    uneven = comm.alltoall(np.full(size * rank, rank), send_counts=[rank] * size, receive_counts=range(size))
    assert uneven.tolist() == [each for each in range(size) for _ in range(each)]
    comm.barrier()


@pytest.mark.parametrize("shape", [(2, 2, 2), (2, 1, 3), (3, 3, 1), (1, 1, 3)], ids=str)
def test_every_call_is_right(shape, start):
    job = start(servers(*shape))
    job.each(lambda comm: every_call(comm, range(comm.size)))
    assert job.comms[0].hosts == tuple(f"server{rank // shape[2]}" for rank in range(len(job.comms)))


def test_a_manager_splits_a_nic_into_the_stripes_that_its_host_states(start):
    job = start("fabric f { switch s  host h[3] { cpu = ideal, stripes = 2 }  link h[*] -- s }" + BARRIER)
    job.each(lambda comm: every_call(comm, range(3)))
    assert [list(group.switches) for group in job.manager.status(None).groups].count(["s"]) == 2


def test_a_subgroup_may_take_its_ranks_in_any_order(start):
    members = [4, 0, 5, 1, 3]

    def run(comm):
        if comm.rank in members:
            with comm.subgroup(members) as mixed:
                every_call(mixed, members)

    start(servers(2, 1, 3)).each(run)


def test_only_a_servers_result_crosses_the_network(start):
    job = start(servers(2, 1, 4))
    job.each(lambda comm: comm.allreduce(np.ones(1 << 18, np.int32)))
    sent = [comm.counters.packets_sent - comm.counters.retransmissions for comm in job.comms]
    assert 256 <= sent[0] < 2 * 256 and sent[1:4] == [0, 0, 0]


def test_a_manager_stripes_over_reducers_and_the_ring(start):
    job = start(REDUCERS)
    job.each(lambda comm: comm.allreduce(np.ones(1 << 18, np.int32)))
    status = job.manager.status(None)
    assert sorted(list(group.switches) for group in status.groups) == [[], [], ["r0"], ["r1"]]
    assert min(status.switches[name].packets for name in ("r0", "r1")) > 200
    job.each(lambda comm: every_call(comm, range(4)))


def test_a_reducer_that_dies_is_done_without(start):
    job = start(REDUCERS, timeout=4)
    job.fabric.between_packets(job.fabric.set_loss, "r1", "s", 1.0)
    for _ in range(2):
        assert all((sums == 6).all() for sums in job.each(lambda comm: comm.allreduce(np.full(99999, comm.rank))))


def test_a_stripe_goes_back_to_a_reducer_that_answers_again(start):
    def add():
        assert all((sums == 6).all() for sums in job.each(lambda comm: comm.allreduce(np.full(99999, comm.rank))))
        return job.manager.status(None).switches["r1"].packets

    job = start(REDUCERS, timeout=4)
    job.fabric.between_packets(job.fabric.set_loss, "r1", "s", 1.0)
    before = add()
    job.fabric.between_packets(job.fabric.set_loss, "r1", "s", 0.0)
    wait_until(lambda: add() > before + 500)
    assert job.manager.events["went_back"] >= 1


def test_ranks_of_one_server_that_disagree_are_told_so(start):
    errors = start(servers(1, 1, 3)).errors(lambda comm: comm.allreduce(np.zeros(5 + (comm.rank == 2))))
    assert all("ranks disagree" in error and "float64[6]" in error for error in errors)


@pytest.mark.parametrize(
    "call",
    [
        lambda comm: comm.allreduce(np.zeros(1024 + comm.rank // 2, np.int32)),
        lambda comm: comm.allreduce(np.zeros(9, np.float16 if comm.rank < 2 else np.float32)),
        lambda comm: comm.broadcast(np.zeros(9), root=comm.rank // 2),
    ],
    ids=["a length that only the second stripe sees", "types that are carried alike", "roots on one server"],
)
def test_servers_that_disagree_get_no_result(call, start):
    errors = start(servers(2, 2, 2)).errors(call)
    assert all(errors) and any("ranks disagree" in error for error in errors)


@pytest.mark.parametrize("late", [0, 1])
def test_a_rank_that_does_not_call_is_named(late, start):
    errors = start(servers(1, 1, 3)).errors(lambda comm: comm.rank == late or comm.barrier(timeout=0.3))
    assert re.search(f"rank {late}, on the same server as rank ., has not entered the call", errors[2])


@pytest.mark.parametrize(("end", "words"), [("abort", "rank 1 has aborted"), ("close", "rank 1 has closed")])
def test_nobody_waits_for_a_rank_that_has_ended(end, words, start):
    job = start(servers(1, 1, 3))
    job.each(lambda comm: comm.barrier())
    errors = job.errors(lambda comm: getattr(comm, end)() if comm.rank == 1 else comm.barrier())
    assert words in errors[0] and words in errors[2]


def test_an_abort_ends_a_call_that_waits(start):
    comm = start(servers(2, 2, 2)).comms[0]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(comm.barrier)
        comm.abort()
        assert "aborted" in str(waiting.exception(30))


def test_the_death_of_a_neighbour_is_noticed(tmp_path):
    (tmp_path / "s.epic").write_text(servers(1, 1, 2))
    program = "import epic, os; c = epic.connect(); c.barrier(); c.rank and os._exit(0); c.barrier()"
    command = [sys.executable, "-m", "epic", "launch", tmp_path / "s.epic", "--", sys.executable, "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1 and "rank 1 has closed its communicator, or died" in done.stderr


def test_a_c_program_connects_on_servers(tmp_path):
    (tmp_path / "s.epic").write_text(servers(2, 2, 2))
    flags = epicc("flags").stdout.split()
    subprocess.run(["cc", EXAMPLES / "connect.c", "-o", tmp_path / "connect", *flags], check=True)
    assert epicc("launch", tmp_path / "s.epic", "--", tmp_path / "connect").stdout == "sum 10\n" * 4


TORCH_ON_SERVERS = """
import torch, torch.distributed as dist, epic.torch
dist.init_process_group("epic")
rank = dist.get_rank()
data = torch.full([5000], rank + 1, dtype=torch.bfloat16)
dist.all_reduce(data)
passed = torch.tensor([-1 if rank else 0])
if rank:
    dist.recv(passed, rank - 1)
if rank < 3:
    dist.send(passed + 1, rank + 1)
print(f"{data.unique().tolist()} {passed.item() == rank}\\n", end="")
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_pytorch_on_servers(tmp_path):
    need(modules=["torch"])
    (tmp_path / "s.epic").write_text(servers(2, 1, 2))
    done = epicc("launch", tmp_path / "s.epic", "--", sys.executable, "-c", TORCH_ON_SERVERS)
    assert done.stdout == "[10.0] True\n" * 4
