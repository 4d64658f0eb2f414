import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest

import epic
from epic.control.client.session import Membership
from epic.control.manager.ledger import Terms
from epic.control.manager.policies import Policy
from epic.control.manager.service import Manager
from epic.control.messages import Join, MemberId
from epic.control.rpc import Security
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.settings import Settings
from epic.runtime.communicator import Communicator
from tests.support.common import DATA, EXAMPLES, compile_text, epicc, need
from tests.support.managed import ROOM_FOR_TWO, add_rightly, certify, job, join_all, on_ranks, status_of, wait_until


@pytest.mark.parametrize(("policy", "offloaded"), [(Policy.DISJOINT, 1), (Policy.SPATIAL, 2), (Policy.TEMPORAL, 3)])
def test_three_jobs_share_a_switch_with_room_for_two(cluster, policy, offloaded):
    site = cluster(policy=policy)
    with job(site.address, "a") as a, job(site.address, "b") as b, job(site.address, "c") as c:
        on_ranks(lambda seed: add_rightly((a, b, c)[seed], seed, rounds=20, length=100000))
        status = site.manager.status(None)
    assert sum(bool(group.packets or group.turns_granted) for group in status.groups) == offloaded
    if policy is Policy.TEMPORAL:
        assert sum(group.turns_refused for group in status.groups) > 0
        assert status.switches["s"].packets >= 3 * 98 * sum(group.turns_granted for group in status.groups)
    else:
        assert status.groups[2].reason.startswith("s has no room" if policy is Policy.SPATIAL else "another tree uses")


def fabric_of_spines(kind):
    links = " ".join(f"link h[{3 * leaf}:{3 * leaf + 3}] -- leaf[{leaf}]" for leaf in range(2))
    nodes = f"switch spine[3] : {kind} switch leaf[2] host h[6]"
    return f"fabric f {{ {nodes} {links} link leaf[*] -- spine[*] }} group g = h[*] collective c = barrier over g"


@pytest.mark.parametrize("policy", list(Policy))
@pytest.mark.parametrize("spines", ["bmv2", "plain"])
def test_jobs_between_the_same_racks_take_different_spines(spines, policy, tmp_path):
    managed = Managed.of(compile_text(fabric_of_spines(spines), mode="translated"), Terms(policy))
    with ExitStack() as stack:
        fabric = stack.enter_context(closing(LocalFabric(managed, Settings(), tmp_path / "f")))
        manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, fabric.agents)
        server, address = manager.serve("127.0.0.1:0", Security())
        stack.callback(server.stop, None)

        def open_rank(member):
            number, rank = member
            return Communicator(Membership(f"job {number}", rank, 2, place=number + 3 * rank, manager=address))

        comms = [comm for number in range(3) for comm in on_ranks(open_rank, [(number, 0), (number, 1)])]
        stack.callback(on_ranks, Communicator.close, comms)
        sums = on_ranks(lambda comm: comm.allreduce(np.full(9000, comm.rank + 1, np.int32)), comms)
        assert (np.array(sums) == 3).all() and all(comm.uses_switches for comm in comms)
        trees = [record.plan.trees[0] for record in manager._groups.values()]
    taken = [node for tree in trees for node in {node for edge in tree.edges for node in edge.path} if "spine" in node]
    assert sorted(taken) == ["spine0", "spine1", "spine2"]


@pytest.mark.slow
@pytest.mark.parametrize("groups", [100, pytest.param(1000, marks=pytest.mark.soak)])
def test_many_groups_leak_nothing_and_see_no_old_data(cluster, groups):
    site = cluster()
    before = site.entry_count()
    for number in range(groups):
        with job(site.address, f"job {number}") as comms:
            add_rightly(comms, number, length=300)
    status = site.manager.status(None)
    assert (status.groups, status.switches["s"].used, site.entry_count()) == ([], 0, before)
    assert status.switches["s"].packets >= 3 * groups


@pytest.mark.parametrize("mode", ["translated", "augmented"])
def test_a_switch_that_loses_its_state_costs_only_time(cluster, mode):
    site = cluster(mode=mode)
    site.keep_on_hosts()
    with job(site.address, "a") as comms, ThreadPoolExecutor() as pool:
        running = pool.submit(add_rightly, comms, 0, 2, 4_000_000)
        while site.manager.status(None).groups[0].packets < 300:
            time.sleep(0.001)
        site.fabric.agents.remove(next(iter(site.fabric.agents._shares["s"].values())))
        site.fabric.between_packets(site.fabric.wipe, "s")
        assert not running.done()
        running.result()
        assert not any(comm.uses_switches for comm in comms)


def test_a_turn_leaves_no_packet_unacknowledged(cluster):
    with job(cluster(policy=Policy.TEMPORAL).address, "a") as comms:
        for seed in range(3):
            add_rightly(comms, seed, length=2000)
        time.sleep(0.3)
        before = [comm.counters.timeouts for comm in comms]
        time.sleep(2.5)  # Twice the longest that a timer backs off.
        assert [comm.counters.timeouts for comm in comms] == before


def test_a_rank_that_aborts_is_named_and_its_turn_ends(cluster):
    site = cluster(policy=Policy.TEMPORAL)
    with job(site.address, "a") as comms:
        comms[2].abort()
        futures = [comm.submit(comm.allreduce, np.ones(9, np.int32)) for comm in comms]
        assert ["rank 2 has aborted" in str(future.exception(30)) for future in futures] == [True, True, False]
        assert site.manager.status(None).switches["s"].used == 0


def test_an_installation_that_fails_half_way_leaves_nothing(cluster, monkeypatch):
    site = cluster()
    before, install = site.entry_count(), site.fabric.agents.install

    def lose_the_reply(share):
        install(share)
        raise epic.ToolError("no answer")

    monkeypatch.setattr(site.fabric.agents, "install", lose_the_reply)
    with pytest.raises(epic.ToolError, match="no answer"):
        site.manager.join(Join(MemberId("a", 0, "process"), 1, 0))
    assert (site.entry_count(), site.manager.status(None).groups) == (before, [])


def test_a_lapsed_lease_gives_everything_back(cluster):
    site = cluster(lease=3)
    before = site.entry_count()
    with job(site.address, "alive") as comms:
        joins = [Join(MemberId("silent", rank, f"process {rank}"), 3, rank) for rank in range(3)]
        assert all(each.config.members[0].tree_ranks for each in join_all(site.manager, joins))
        wait_until(lambda: len(site.manager.status(None).groups) < 2)
        assert [group.key for group in site.manager.status(None).groups] == ["alive"]
        assert site.manager.status(None).switches["s"].trees == 1 and comms[0].uses_switches
    assert site.entry_count() == before


def test_a_nics_own_queue_pair_numbers_reach_the_switch_and_the_peers(cluster):
    site, chosen = cluster(), {0: 17, 1: 18, 32: 19}
    joins = [
        Join(MemberId("a", rank, str(rank)), 3, rank, queue_pairs=chosen if rank == 1 else {}) for rank in range(3)
    ]
    join_all(site.manager, joins)
    member = site.manager.join(joins[0]).config.members[1]
    assert (member.tree.qpn, member.qpns[32]) == (18, 19)
    (share,) = site.fabric.agents._shares["s"].values()
    assert [entry.parameters.get("peer_qp") for entry in share.entries.tables].count(18) == 1


def test_joining_goes_wrong_plainly(cluster):
    address = cluster().address
    with pytest.raises(epic.CollectiveError, match="ranks 0, 2 did not join within 1 s"):
        epic.connect(rank=1, size=3, group="a", manager=address, timeout=1)
    with pytest.raises(epic.InputError, match="has 3 hosts, and none for rank 3"):
        epic.connect(rank=3, size=4, group="a", manager=address)


def test_jobs_survive_a_restart_that_gives_none_of_their_slots_away(manage):
    with manage("127.0.0.1:0") as (first, address), ExitStack() as jobs:
        a, b = (jobs.enter_context(job(address, name)) for name in "ab")
        first.kill()
        first.wait()
        add_rightly(a, 0)
        with manage(address):
            c = jobs.enter_context(job(address, "c"))
            on_ranks(lambda seed: add_rightly((a, b, c)[seed], seed, rounds=3))
            assert [(each["key"], each["packets"] > 0) for each in status_of(address)["groups"]] == [
                ("a", True),
                ("b", True),
                ("c", False),
            ]
            assert "s has no room" in epicc("manager", "status", "--manager", address).stdout
            jobs.close()
            assert status_of(address)["switches"]["s"]["used"] == 0


def test_a_token_and_tls(manage, tmp_path):
    need(tools=["openssl"])
    assert (
        "needs a token"
        in epicc("manager", "--ranks", 2, "--agents", "unix:none", "--listen", "0.0.0.0:0", status=2).stderr
    )
    token, (key, certificate) = tmp_path / "token", certify(tmp_path)
    token.write_text("sesame\n")
    with manage("127.0.0.1:0", "--token-file", token, "--tls-cert", certificate, "--tls-key", key) as (_, address):
        assert status_of(address, EPIC_TOKEN="sesame", EPIC_MANAGER_CA=str(certificate))["groups"] == []
        wrong = os.environ | {"EPIC_TOKEN": "barley", "EPIC_MANAGER_CA": str(certificate)}
        assert (
            "token is missing or wrong" in epicc("manager", "status", "--manager", address, env=wrong, status=2).stderr
        )


def test_plain_torchrun(manage):
    need(modules=["torch"])
    with manage("127.0.0.1:0") as (_, address):
        torchrun = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
        ]
        command = [*torchrun, "--nproc-per-node=2", EXAMPLES / "train_ddp.py", "--steps", "3"]
        subprocess.run(command, env=os.environ | {"EPIC_MANAGER": address}, check=True)
        assert status_of(address)["switches"]["s"]["packets"] > 100


def test_the_state_of_an_earlier_release_opens(tmp_path):
    shutil.copy(DATA / "manager-state-1.json", tmp_path / "state")
    managed = Managed.of(compile_text(ROOM_FOR_TWO, mode="translated"), Terms())
    with closing(LocalFabric(managed, Settings(), tmp_path / "f")) as fabric:
        manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, fabric.agents, tmp_path / "state")
        (group,) = manager.status(None).groups
        assert (group.key, group.hosts, group.switches) == ("a", ("h0", "h1", "h2"), {"s": "translated"})
        assert manager.join(Join(MemberId("a", 1, "process 1"), 3, 1)).config.ranks == 3


def test_a_state_that_names_an_unknown_host_is_refused_and_kept(tmp_path):
    text = (DATA / "manager-state-1.json").read_text().replace('"h1"', '"H1"')
    (tmp_path / "state").write_text(text)
    managed = Managed.of(compile_text(ROOM_FOR_TWO, mode="translated"), Terms())
    with (
        closing(LocalFabric(managed, Settings(), tmp_path / "f")) as fabric,
        pytest.raises(epic.InputError, match=r"is damaged: group 'a' does not fit the fabric at .*H1"),
    ):
        Manager(managed.bundle.plan, managed.hosts, managed.terms, fabric.agents, tmp_path / "state")
    assert (tmp_path / "state").read_text() == text


def test_a_mistyped_subcommand_is_named():
    assert "'stauts' is neither a subcommand nor a spec that exists: did you mean 'status'?" in (
        epicc("manager", "stauts", status=2).stderr
    )
