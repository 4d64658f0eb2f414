"""Managed jobs on a local fabric whose Tofinos start empty, and get everything from agents over BF Runtime."""

import time
from contextlib import closing, contextmanager
from functools import partial

import numpy as np

import epic
from epic.control.agents import keeper
from epic.control.agents.service import Agents
from epic.control.manager.ledger import Terms
from epic.control.manager.service import Manager
from epic.control.rpc import Security
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.settings import Settings
from epic.labs.sim import simulator
from epic.labs.switches import build_programs
from epic.softswitch.switch import EmbeddedSwitch
from epic.targets.registry import target_of
from tests.support.managed import on_ranks
from tests.support.tofino_chip import as_bfrt_grpc, board_with_chip


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Rig:
    """The switch `s` of a bundle, behind the stand-in driver."""

    def __init__(self, stack, monkeypatch, bundle):
        self._stack, self.managed = stack, Managed.of(bundle, Terms())
        self.bundle = self.managed.bundle
        self.switch = EmbeddedSwitch(build_programs(self.bundle)["s"])
        self.board = board_with_chip(self.bundle, "s", self.switch)
        as_bfrt_grpc(self.board, monkeypatch.setitem)
        monkeypatch.setenv("no_grpc_proxy", "")  # The agent sets it.
        monkeypatch.setattr(keeper, "_LOOK_SECONDS", 0.01)
        monkeypatch.setattr(simulator, "start_switches", lambda _: {"s": self.switch})

    def keep(self):
        (switch,), base = self.bundle.plan.fabric.switches, self.bundle.entries("s")
        connect = partial(target_of(switch).bfrt_connection, switch, self.bundle.program("s"), base, "127.0.0.1:1")
        return self._stack.enter_context(closing(keeper.Keeper("s", connect, base)))

    def manage(self, directory, faults):
        """Returns the manager's address."""
        managed, path = self.managed, directory / "f"
        fabric = self._stack.enter_context(closing(LocalFabric(managed, Settings(faults=faults), path)))
        self.board.chip.between_packets = fabric.between_packets
        self.keeper = self.keep()
        self.agents = Agents(self.bundle.plan, {"s": self.keeper}, fabric.agents._processors, str(path))
        self.agents.hold([])
        return serve_manager(self._stack, managed, self.agents)


def serve_manager(stack, managed, agents):
    manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, agents, None, 30)
    server, address = manager.serve("127.0.0.1:0", Security())
    stack.callback(server.stop, None)
    return address


@contextmanager
def job_of(size, address, name):
    connect = partial(epic.connect, size=size, group=name, manager=address, timeout=60)
    comms = on_ranks(lambda rank: connect(rank=rank), range(size))
    try:
        yield comms
    finally:
        on_ranks(lambda comm: comm.close(), comms)


def add_in_switches(comms, agents, seed, length=6400):
    """Returns how many packets each switch counted for each that a rank had to send."""

    def totals():
        found = agents.inventory(None)
        return {name: sum(each.values()) + found.past_packets.get(name, 0) for name, each in found.packets.items()}

    rows, before = np.random.default_rng(seed).integers(0, 1000, (len(comms), length), np.int32), totals()
    assert (np.array(on_ranks(lambda comm: comm.allreduce(rows[comm.rank].copy()), comms)) == rows.sum(axis=0)).all()
    assert all(comm.uses_switches for comm in comms)
    return {name: (count - before[name]) / (len(comms) * length / 64) for name, count in totals().items()}
