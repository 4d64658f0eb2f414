"""A fabric and its manager, in this process or as commands, and jobs whose ranks are threads."""

import json
import os
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest

import epic
from epic.control.manager.ledger import Terms
from epic.control.manager.policies import Policy
from epic.control.manager.service import Manager
from epic.control.rpc import Security
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.settings import Settings
from tests.support.common import EPICC, compile_text, epicc, need

# A group's slots take 512 KiB, and 53/64 of the memory holds slots.
ROOM_FOR_TWO = """fabric f { switch s { memory = 1300KiB } host h[3] link h[*] -- s }
group g = h[*]
collective c = barrier over g"""


class Cluster:
    def __init__(
        self, stack, directory, policy=Policy.SPATIAL, mode="translated", lease=30, spec=ROOM_FOR_TWO, **terms
    ):
        managed = Managed.of(compile_text(spec, mode=mode), Terms(policy, **terms))
        self.fabric = stack.enter_context(closing(LocalFabric(managed, Settings(), directory / "f")))
        self.manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, self.fabric.agents, None, lease)
        server, self.address = self.manager.serve("127.0.0.1:0", Security())
        stack.callback(server.stop, None)

    def silence_switch(self, name="s"):
        """It stops aggregating, and its agent does not know."""
        (share,) = self.fabric.agents._shares[name].values()
        self.fabric.between_packets(self.fabric.switches[name].remove, share.entries)

    def keep_on_hosts(self):
        """A group that falls back gets no new tree."""
        self.manager._ledger.restore = lambda *_: False

    def entry_count(self):
        return self.fabric.between_packets(self.fabric.switches["s"].entry_count)


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as stack:
        yield lambda **choices: Cluster(stack, tmp_path, **choices)


def on_ranks(function, items=range(3)):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


@contextmanager
def job(address, name, **options):
    comms = on_ranks(lambda rank: epic.connect(rank=rank, size=3, group=name, manager=address, timeout=60, **options))
    try:
        yield comms
    finally:
        on_ranks(lambda comm: comm.close(), comms)


def add_rightly(comms, seed, rounds=1, length=20000):
    rows = np.random.default_rng(seed).integers(0, 1000, (rounds, 3, length), np.int32)
    sums = on_ranks(lambda comm: [comm.allreduce(each[comm.rank].copy()) for each in rows], comms)
    assert (np.array(sums) == rows.sum(axis=1)).all()


def hang_without(absent, comms):
    def wait(comm):
        with pytest.raises(epic.CollectiveError, match=f"rank {absent} has not entered"):
            comm.barrier(timeout=1)

    on_ranks(wait, [comm for comm in comms if comm.rank != absent])


@contextmanager
def service(*arguments, **options):
    """Yields the process, and the address that it announces."""
    with subprocess.Popen([*EPICC, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.terminate()


@pytest.fixture
def manage(tmp_path):
    (tmp_path / "f.epic").write_text(ROOM_FOR_TWO)
    with service("fabric", tmp_path / "f.epic") as (_, agents):
        common = [
            "manager",
            tmp_path / "f.epic",
            "--mode",
            "translated",
            "--agents",
            agents,
            "--state",
            tmp_path / "state",
        ]
        yield lambda listen, *more: service(*common, "--listen", listen, *more)


def start_rank(stack, address, rank, *command):
    environment = os.environ | {"EPIC_MANAGER": address, "EPIC_JOB": "a", "RANK": str(rank), "WORLD_SIZE": "3"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment["EPIC_JOIN"] = shlex.join([*EPICC, "join"])
    process = stack.enter_context(subprocess.Popen(command, env=environment, text=True, **pipes))
    stack.callback(process.kill)
    return process


def built(source, directory):
    (directory / "ranks.c").write_text(source)
    flags = shlex.split(epicc("flags").stdout)
    subprocess.run(["cc", directory / "ranks.c", *flags, "-o", directory / "ranks"], check=True)
    return directory / "ranks"


def groups_in(path):
    """Those in a manager's state, read without the manager's own code."""
    groups, rule_sets = {}, {}
    for change in map(json.loads, path.read_text().splitlines()):
        groups |= change["groups"]
        rule_sets |= change.get("rule_sets", {})
    groups = {key: each for key, each in groups.items() if each}
    return {key: each | {"rules": rule_sets.get(each.get("rule_set"), each["rules"])} for key, each in groups.items()}


def status_of(address, **environment):
    return json.loads(epicc("manager", "status", "--manager", address, "--json", env=os.environ | environment).stdout)


def join_all(manager, joins):
    def join(request):
        while not (welcome := manager.join(request)).config:
            pass
        return welcome

    return on_ranks(join, joins)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def certify(directory, name="own"):
    """A key, and a certificate for loopback that vouches for itself."""
    need(tools=["openssl"])
    key, certificate = directory / f"{name}.key", directory / f"{name}.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return key, certificate
