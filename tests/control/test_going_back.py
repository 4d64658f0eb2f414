"""Groups that go back onto the switches, and those that must keep their arithmetic."""

import logging
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import epic
from epic.control.manager.policies import Policy
from epic.control.messages import REVISION, Join, MemberId, Setback
from tests.support.managed import add_rightly, built, job, join_all, on_ranks, start_rank, wait_until

RACKS = """fabric f {{ switch spine[{spines}] : {kind}  switch leaf[2]  host h[3]
    link h[0:2] -- leaf[0]  link h[2] -- leaf[1]  link leaf[*] -- spine[*] {{ cables = {cables} }} }}
    group g = h[*]  collective c = barrier over g"""


def add_until_in_switches(comms):
    def step():
        add_rightly(comms, random.randrange(1000))
        return all(comm.uses_switches for comm in comms)

    wait_until(step)


def packets(site):
    return sum(each.packets for each in site.manager.status(None).switches.values())


@pytest.mark.parametrize("mode", ["translated", "augmented"])
def test_a_group_goes_back_after_a_fault(cluster, caplog, mode):
    site = cluster(mode=mode)
    before = site.entry_count()
    with job(site.address, "a") as comms:
        site.silence_switch()
        add_rightly(comms, 0)
        sent = comms[0].counters.packets_sent
        add_until_in_switches(comms)
        so_far = packets(site)
        add_rightly(comms, 1)
        assert packets(site) >= so_far + 3 * 20 and comms[0].counters.packets_sent > sent
    assert site.entry_count() == before and site.manager.events["went_back"] == 1
    said = [each.message for each in caplog.records if each.levelno >= logging.WARNING]
    assert said[-1] == "group 'a' is back in the switches"


def test_ranks_that_call_without_a_pause_change_over_at_the_same_call(cluster):
    """Rank 2 dawdles, so the others are often a call ahead. Each call has a sum of its own."""
    site = cluster()

    def call_on(comm):
        step = calls_in_switches = 0
        while calls_in_switches < 20:
            step += 1
            time.sleep(0.002 * (comm.rank == 2))
            total = comm.allreduce(np.array([step * (comm.rank + 1), comm.uses_switches]))
            assert total[0] == 6 * step
            calls_in_switches += total[1] == 3
        return step

    with ExitStack() as others, ThreadPoolExecutor() as pool:
        for name in "ab":
            others.enter_context(job(site.address, name))
        with job(site.address, "c") as comms:
            running = pool.submit(on_ranks, call_on, comms)
            time.sleep(1.5)
            assert not running.done() and not site.manager.events["went_back"]
            others.close()
            steps = running.result(90)
    assert len(set(steps)) == 1
    calls = {each.path: each.count for each in site.manager.status(None).calls}
    assert calls["hosts"] > 20 and calls["switches"] >= 20 and sum(calls.values()) == steps[0]


def test_a_group_that_takes_turns_gets_them_again(cluster, monkeypatch):
    site = cluster(policy=Policy.TEMPORAL)
    with job(site.address, "a") as comms:
        with monkeypatch.context() as patch:
            patch.setattr(site.fabric.agents, "install", lambda share: None)
            add_rightly(comms, 0)
        add_until_in_switches(comms)
        add_rightly(comms, 1, rounds=3)
        assert packets(site) >= 3 * 3 * 20 and site.manager.status(None).switches["s"].used == 0


def test_a_tree_that_one_rank_cannot_open_is_given_back(cluster, monkeypatch, caplog):
    def refuse(*_):
        raise epic.ToolError("no descriptor is left")

    site = cluster()
    with job(site.address, "a") as comms:
        monkeypatch.setattr(comms[1]._comm, "offer", refuse)
        site.silence_switch()
        add_rightly(comms, 0)
        wait_until(lambda: site.manager.events["fell_back"] == 2 and not site.manager.status(None).switches["s"].used)
        add_rightly(comms, 1)
    assert "stays on its hosts for good: no descriptor is left" in caplog.text


def test_a_c_program_goes_back(cluster, tmp_path):
    source = """#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include "epic.h"
int main(void) {
    epic_comm *comm;
    if (epic_connect(atoi(getenv("RANK")), 3, NULL, &comm)) return 1;
    epic_call large = {EPIC_ALLREDUCE, EPIC_INT32, EPIC_SUM, .algorithm = EPIC_AUTO, .count = 1 << 20};
    puts(epic_algorithm_for(comm, &large) == EPIC_TREE ? "tree" : "hosts");
    fflush(stdout);
    for (int step = 0, data[2] = {0, 0}; data[1] < 3; step++, usleep(5000)) {
        data[0] = step, data[1] = epic_algorithm_for(comm, &large) == EPIC_TREE;
        if (epic_allreduce(data, data, 2, EPIC_INT32, EPIC_SUM, comm) || data[0] != 3 * step) return 2;
    }
    epic_close(comm);
}"""
    site, program = cluster(), built(source, tmp_path)
    with ExitStack() as stack:
        with job(site.address, "b"), job(site.address, "c"):
            ranks = [start_rank(stack, site.address, rank, program) for rank in range(3)]
            assert [each.stdout.readline() for each in ranks] == ["hosts\n"] * 3
        assert [each.wait(90) for each in ranks] == [0] * 3
        assert "is back in the switches" in ranks[0].stderr.read()
    assert {each.path for each in site.manager.status(None).calls} == {"hosts", "switches"}


def test_a_reproducible_group_keeps_its_bits_through_a_fault_and_back(cluster):
    site, rows = cluster(), np.random.default_rng(0).standard_normal((3, 20000), np.float32)

    def bits():
        (found,) = set(on_ranks(lambda comm: comm.allreduce(rows[comm.rank].copy()).tobytes(), comms))
        return found

    def is_back():
        assert bits() == first
        return site.manager.events["went_back"] and site.manager.status(None).groups[0].packets > 100

    with job(site.address, "a", reproducible=True) as comms:
        first = bits()
        assert np.allclose(np.frombuffer(first, np.float32), rows.sum(axis=0), atol=1e-4)
        site.silence_switch()
        wait_until(is_back)
        with pytest.raises(epic.InputError, match="reproducible group cannot migrate"):
            comms[0].migrate({0: 1})
    with job(site.address, "b") as comms:  # Shows that the ring would have had other bits.
        site.keep_on_hosts()
        site.silence_switch()
        bits()
        assert bits() != first


def test_a_reproducible_group_that_began_on_its_hosts_stays_there(cluster):
    site = cluster()
    with ExitStack() as stack:
        with job(site.address, "a"), job(site.address, "b"):
            steady = stack.enter_context(job(site.address, "c", reproducible=True))
            ordinary = stack.enter_context(job(site.address, "d"))
        add_until_in_switches(ordinary)
        add_rightly(steady, 0)
        assert not any(comm.uses_switches for comm in steady) and site.manager.events["went_back"] == 1


class Scripted:
    """A group whose ranks exist only as requests, so that its trees fail as the test decides."""

    def __init__(self, site):
        self.manager, self.members = site.manager, [MemberId("a", rank, f"process {rank}") for rank in range(3)]
        join_all(self.manager, [Join(each, 3, each.rank, revision=REVISION) for each in self.members])

    def trunks(self):
        (tree,) = self.manager._groups["a"].plan.trees
        hops = (hop for edge in tree.edges for hop in edge.hops)
        return {hop for hop in hops if hop[0].startswith("leaf") and hop[1].startswith("spine")}

    def fail(self):
        generation = self.manager._groups["a"].generation
        self.manager.give_up(Setback(self.members[0], generation))
        self.manager._returns._histories["a"].not_before = 0  # Spares the test the pause.
        assert self.manager.go_back([Setback(each, generation) for each in self.members])[-1]


@pytest.mark.parametrize(("spines", "kind", "cables"), [(2, "bmv2", 1), (2, "plain", 1), (1, "bmv2", 2)])
def test_a_new_tree_shares_no_trunk_with_one_that_failed(cluster, spines, kind, cables):
    group = Scripted(cluster(spec=RACKS.format(spines=spines, kind=kind, cables=cables), lease=3600))
    for _ in range(2):
        failed = group.trunks()
        group.fail()
        assert len(group.trunks()) == 2 and group.trunks().isdisjoint(failed)
        group.manager._returns.forget("a")  # As if that tree had then served for long.


def test_two_dead_links_are_found_in_the_end(cluster):
    group = Scripted(cluster(spec=RACKS.format(spines=1, kind="bmv2", cables=2), lease=3600))
    dead = {("leaf0", "spine0", 0), ("leaf1", "spine0", 1)}
    for _ in range(60):
        if dead.isdisjoint(group.trunks()):
            break
        group.fail()
    assert group.trunks() == {("leaf0", "spine0", 1), ("leaf1", "spine0", 0)}


def test_a_tree_goes_round_a_switch_whose_agent_is_down(cluster, monkeypatch):
    site = cluster(spec=RACKS.format(spines=2, kind="bmv2", cables=1), lease=3600)
    group = Scripted(site)
    (spine,) = {hop[1] for hop in group.trunks()}
    monkeypatch.setattr(
        site.manager._ledger.planner, "_serving", lambda: {"spine0", "spine1", "leaf0", "leaf1"} - {spine}
    )
    for _ in range(3):
        group.fail()
        assert spine not in {hop[1] for hop in group.trunks()}


def test_no_tree_is_given_until_every_rank_has_asked(cluster):
    group = Scripted(cluster(lease=3600))
    wishes = [Setback(each, 0) for each in group.members]
    assert group.manager.go_back(wishes[:2]) == [None] * 2 and group.manager.status(None).switches["s"].used == 0
    assert group.manager.go_back(wishes[2:])[0].generation == group.manager.go_back(wishes[:1])[0].generation == 1
    group.manager.fall_back(group.members[0])  # It comes late, and is of the earlier generation.
    assert group.manager.status(None).switches["s"].trees == 1
