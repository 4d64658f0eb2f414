"""A job of three ranks on the local fabric, for tests that move them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import epic
from epic.control.manager.ledger import Terms
from epic.control.manager.policies import Policy
from epic.control.manager.service import Manager
from epic.control.rpc import Security
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.settings import Settings
from tests.support.common import compile_text
from tests.support.managed import add_rightly, groups_in, on_ranks

# A switch has room for one group, so the new one can only have the old one's place.
RACKS = """fabric f {
    switch spine { memory = 700KiB }
    switch leaf[2] { memory = 700KiB }
    host h[6]
    link h[0:3] -- leaf[0]
    link h[3:6] -- leaf[1]
    link leaf[*] -- spine
}
group g = h[*]
collective c = barrier over g"""
HOME = ("h0", "h1", "h2")


class Job:
    """Three ranks in one rack. At its end, the manager and the switches must be as they were at its start."""

    def __init__(self, stack, directory, policy=Policy.SPATIAL, mode="translated", lease=30, **settings):
        self.managed, self.stack = Managed.of(compile_text(RACKS, mode=mode), Terms(policy)), stack
        self.fabric = stack.enter_context(closing(LocalFabric(self.managed, Settings(**settings), directory / "f")))
        self.address, self.path, self.lease = f"unix:{directory}/manager", directory / "state", lease
        self.start_manager()
        self.entries, self.pool = self.entry_counts(), stack.enter_context(ThreadPoolExecutor(8))
        self.options = {"group": "job", "manager": self.address, "timeout": 60}
        self.comms = on_ranks(lambda rank: epic.connect(rank=rank, size=3, **self.options))
        stack.callback(lambda: on_ranks(lambda comm: comm.close(), self.comms))
        add_rightly(self.comms, 0)

    def start_manager(self):
        managed = self.managed
        self.manager = Manager(
            managed.bundle.plan, managed.hosts, managed.terms, self.fabric.agents, self.path, self.lease
        )
        self.server, _ = self.manager.serve(self.address, Security())
        self.stack.callback(self.server.stop, None)

    def kill_manager(self):
        """What is left of it in this process no longer touches the file or the switches."""
        self.server.stop(None).wait()
        with self.manager._changed:
            self.manager.reap = lambda: None
            self.manager._ledger._save.__self__._lock.close()

    def entry_counts(self):
        return [self.fabric.between_packets(each.entry_count) for each in self.fabric.switches.values()]

    def stand_by(self, host, **options):
        return self.pool.submit(epic.take_over, host=host, **{"wait": 30, **self.options, **options})

    def migrate(self, moves, state=None, timeout=30):
        return on_ranks(lambda comm: comm.migrate(moves, state or f"of {comm.rank}", timeout=timeout), self.comms)

    def move(self, moves, state=None, **options):
        """Returns what each replacement received."""
        standbys = {rank: self.stand_by(host, **options) for rank, host in moves.items()}
        hosts = tuple(moves.get(rank, host) for rank, host in enumerate(self.comms[0].hosts))
        assert self.migrate(moves, state) == [epic.Migration(True, rank in moves) for rank in range(3)]
        for rank, standby in standbys.items():
            self.comms[rank] = standby.result()[0]
        assert [(comm.rank, comm.hosts) for comm in self.comms] == [(rank, hosts) for rank in range(3)]
        add_rightly(self.comms, 1)
        return {rank: standby.result()[1] for rank, standby in standbys.items()}

    def fail_to_move(self, reason, moves, state=None, timeout=30):
        (outcome,) = set(self.migrate(moves, state, timeout))
        assert (outcome.committed, outcome.has_left) == (False, False) and reason in outcome.reason
        self.runs_on_switches(HOME)

    def runs_on_switches(self, hosts):
        before = sum(each.packets for each in self.manager.status(None).switches.values())
        add_rightly(self.comms, 2)
        status = self.manager.status(None)
        assert [group.hosts for group in status.groups] == [hosts]
        assert sum(each.packets for each in status.switches.values()) >= before + 3 * 19

    def end(self):
        on_ranks(lambda comm: comm.close(), self.comms)
        status = self.manager.status(None)
        assert (status.groups, self.manager._migrations._pending, self.entry_counts()) == ([], {}, self.entries)
        assert not any(each.used for each in status.switches.values()) and not groups_in(self.path)


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        jobs = []
        yield lambda **choices: jobs.append(Job(stack, tmp_path, **choices)) or jobs[0]
        for job in jobs:
            job.end()
