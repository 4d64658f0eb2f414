"""Jobs that start again or fall back, and managers that meet."""

import logging
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import epic
from epic.control.manager.policies import Policy
from epic.control.messages import REVISION, Attempt, Fallback, Join, MemberId
from epic.support.errors import ToolError
from tests.support.common import EPICC, epicc
from tests.support.managed import ROOM_FOR_TWO, add_rightly, built, job, join_all, on_ranks, start_rank, status_of

OLD_RANK = """import epic, numpy, sys
comm = epic.connect(timeout=60)
subgroup = comm.subgroup(range(3))
print(flush=True)
sys.stdin.readline()
data = numpy.ones(20000, "i")
for attempt in (lambda: comm.subgroup(range(3)), epic.connect, lambda: comm.allreduce(data, timeout=1)):
    try:
        attempt()
    except epic.EpicError as error:
        print(error)
"""


@pytest.mark.parametrize("policy", [Policy.DISJOINT, Policy.SPATIAL])
def test_a_crashed_job_starts_again_at_once_and_its_survivor_cannot_disturb_it(cluster, policy):
    site = cluster(policy=policy, lease=3600)
    with ExitStack() as stack:
        survivor, *others = (start_rank(stack, site.address, r, sys.executable, "-c", OLD_RANK) for r in range(3))
        assert [each.stdout.readline() for each in (survivor, *others)] == ["\n"] * 3
        for process in others:
            process.kill()
        with job(site.address, "a/0") as comms, ThreadPoolExecutor() as pool:
            said = pool.submit(survivor.communicate, "\n")
            while not said.done():
                add_rightly(comms, 0)
            assert said.result()[0].count("is of an earlier run") == 2 and said.result()[0].count("took the name") == 3
            add_rightly(comms, 1)
            assert [group.key for group in site.manager.status(None).groups] == ["a/0"]
            assert all(comm.uses_switches for comm in comms)


def test_a_leftover_that_waits_for_a_subgroup_is_not_let_into_the_new_one(cluster):
    manager = cluster(lease=3600).manager

    def join(run, rank, key="a/0"):
        earlier = None if key == "a/0" else MemberId("a/0", rank, f"{run} {rank}")
        return Join(MemberId(key, rank, f"{run} {rank}"), 3, rank, earlier=earlier)

    join_all(manager, [join("old", rank) for rank in range(3)])
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(manager.join, join("old", 0, "a/0/part"))
        time.sleep(0.02)
        join_all(manager, [join("new", rank) for rank in range(3)])
        welcomes = on_ranks(manager.join, [join("new", rank, "a/0/part") for rank in (1, 2)])
        assert [(each.config, each.missing) for each in welcomes] == [(None, (0,))] * 2
        with pytest.raises(epic.InputError, match="of an earlier run"):
            waiting.result()


TWICE_IN_PYTHON = """import epic, sys
epic.connect(timeout=60).close()
print(flush=True)
sys.stdin.readline()
try:
    print(epic.connect(timeout=60).size)
except epic.InputError as error:
    print(error)
"""
TWICE_IN_C = """#include <stdio.h>
#include <stdlib.h>
#include "epic.h"
int main(void) {
    epic_comm *comm;
    if (epic_connect(atoi(getenv("RANK")), 3, NULL, &comm)) return 1;
    epic_close(comm);
    puts("");
    fflush(stdout);
    getchar();
    puts(epic_connect(atoi(getenv("RANK")), 3, NULL, &comm) ? epic_error(comm) : "3");
    epic_close(comm);
}"""


@pytest.mark.parametrize("language", ["python", "c"])
def test_a_leftover_that_has_closed_its_group_cannot_connect_again(cluster, tmp_path, language):
    site = cluster(lease=3600)
    command = [built(TWICE_IN_C, tmp_path)] if language == "c" else [sys.executable, "-c", TWICE_IN_PYTHON]
    with ExitStack() as stack:

        def run():
            ranks = [start_rank(stack, site.address, rank, *command) for rank in range(3)]
            assert [each.stdout.readline() for each in ranks] == ["\n"] * 3
            return ranks

        old, new = run(), run()
        said = on_ranks(lambda each: each.communicate("\n", timeout=40)[0], [old[0], *new])
    assert "is of an earlier run" in said[0] and said[1:] == ["3\n"] * 3


def test_a_restarted_manager_still_knows_a_leftover(manage):
    with ExitStack() as stack:
        with manage("127.0.0.1:0") as (_, address):
            old = [start_rank(stack, address, rank, sys.executable, "-c", TWICE_IN_PYTHON) for rank in range(3)]
            assert [each.stdout.readline() for each in old] == ["\n"] * 3
        with manage(address), job(address, "a/0"):
            assert "is of an earlier run" in old[0].communicate("\n", timeout=40)[0]


def test_workers_may_use_a_name_in_turn(cluster):
    manager = cluster().manager
    for turn, workers in enumerate(("pq", "rs", "rp")):
        members = [MemberId("a", rank, worker) for rank, worker in enumerate(workers)]
        join_all(manager, [Join(each, 2, each.rank, earlier=each if turn == 2 else None) for each in members])
        parts = [Join(MemberId(f"a/{turn}", each.rank, each.process), 2, each.rank, earlier=each) for each in members]
        join_all(manager, parts)
        for member in (*members, *(part.member for part in parts)):
            manager.leave(member)
    assert not manager.status(None).evictions


@pytest.mark.parametrize("policy", [Policy.SPATIAL, Policy.TEMPORAL])
def test_a_job_that_a_stray_process_evicts_is_told_so(cluster, policy):
    site, cause = cluster(policy=policy), r"a new run on h\S+ took the name 'a'"
    with job(site.address, "a") as comms:
        site.manager.join(Join(MemberId("a", 0, "stray"), 1, 0))
        with pytest.raises(epic.CollectiveError, match=f"not rank 1 of 'a' any more, since {cause}"):
            comms[1].allreduce(np.ones(20000, "i"), timeout=0.5)
    assert re.search(f"evicted +why\n(.*\n)?a +{cause}", epicc("manager", "status", "--manager", site.address).stdout)


def test_an_evicted_job_that_goes_on_does_not_blame_its_switches(cluster, caplog):
    site = cluster()
    with job(site.address, "a") as comms:
        add_rightly(comms, 0)
        site.manager.join(Join(MemberId("a", 0, "stray"), 1, 0))
        add_rightly(comms, 1)
    (warning,) = warnings(caplog)
    assert "took the name 'a'" in warning and "switches" not in warning


def test_no_group_forms_with_a_rank_that_died_while_joining(cluster):
    site = cluster(lease=3600)
    dead = [Join(MemberId("a", 0, "old"), 3, 0, revision=REVISION), Join(MemberId("a", 3, "older"), 4, 1)]
    for join, pause in zip(reversed(dead), (1.1, 0.3), strict=True):
        assert not site.manager.join(join).config
        time.sleep(pause)

    def connect(rank):
        time.sleep(rank == 0)
        return epic.connect(rank=rank, size=3, group="a", manager=site.address, timeout=60)

    comms = on_ranks(connect)
    add_rightly(comms, 0)
    on_ranks(lambda comm: comm.close(), comms)


@pytest.mark.parametrize(
    ("change", "message"), [({"revision": 1}, "another release"), ({"tolerance": 0.1}, "another tolerance")]
)
def test_ranks_that_could_not_work_together_are_told_so(cluster, change, message):
    manager = cluster().manager
    manager.join(Join(MemberId("a", 0, "one"), 2, 0, revision=REVISION))
    with pytest.raises(epic.InputError, match=message):
        manager.join(Join(MemberId("a", 1, "two"), 2, 1, **({"revision": REVISION} | change)))


def test_the_first_release_gets_only_rules_that_it_understands(cluster):
    manager = cluster().manager
    old, new = (manager.join(Join(MemberId(f"{each}", 0, f"{each}"), 1, each, revision=each)).config for each in (1, 2))
    assert any(rule.only_as_ring for rule in new.rules) and old.rules
    for rule in old.rules:
        assert not rule.only_as_ring and rule.lane_bits in (0, 16, 32) and "float8" not in rule.type


def test_slurm_tells_runs_apart(cluster):
    manager = cluster().manager

    def join(rank, restarts):
        return Join(MemberId("a", rank, f"{rank} of {restarts}"), 2, rank, attempt=Attempt("7", restarts))

    with ThreadPoolExecutor() as pool:
        assert not manager.join(join(0, 0)).config
        assert manager.join(join(1, 1)).missing == (0,)
        with pytest.raises(epic.InputError, match="taken the place of rank 0"):
            pool.submit(manager.join, join(0, 0)).result()
    join_all(manager, [join(0, 1), join(1, 1)])
    with pytest.raises(epic.InputError, match="belongs to an earlier run"):
        manager.join(join(1, 0))


def test_one_process_cannot_open_a_rank_twice(cluster):
    site = cluster()
    with job(site.address, "a") as comms:
        with pytest.raises(epic.InputError, match="is rank 1 of 'a' already"):
            epic.connect(rank=1, size=3, group="a", manager=site.address)
        add_rightly(comms, 0)
    with job(site.address, "a") as comms:
        add_rightly(comms, 1)


def test_a_second_manager_is_refused_and_wipes_nothing(manage, tmp_path):
    with manage("127.0.0.1:0") as (first, address), job(address, "a") as comms:
        second = [str(each).replace("state", "other") if "/" in str(each) else each for each in first.args]
        done = epicc(*second[len(EPICC) :], status=2)
        assert "another manager is running this fabric" in done.stderr
        add_rightly(comms, 0)
        assert status_of(address)["groups"][0]["packets"] > 0 and all(comm.uses_switches for comm in comms)


@pytest.mark.parametrize(("refusal", "attempts"), [(epic.InputError, 1), (ToolError, 3)])
def test_a_refused_farewell_holds_up_no_other_group(cluster, monkeypatch, caplog, refusal, attempts):
    """The second kind is what agents that are down cause, so it is worth sending again."""
    site, asked = cluster(lease=3600), []
    drop = site.manager._drop

    def refuse(member):
        asked.append(member.group)
        if member.group == "a" and asked.count("a") < 3:
            raise refusal("not now")
        drop(member)

    monkeypatch.setattr(site.manager, "_drop", refuse)
    for name in "abcd":
        epic.connect(rank=0, size=1, group=name, manager=site.address).close()
    assert asked.count("a") == attempts
    assert any("not now" in each.message for each in caplog.records if each.levelname == "WARNING") == (attempts == 1)


def warnings(caplog):
    return [each.message for each in caplog.records if each.levelno >= logging.WARNING and "falls back" in each.message]


def test_a_group_whose_switch_fails_says_so_once_and_frees_its_memory(cluster, caplog):
    site = cluster()
    with job(site.address, "a") as comms:
        add_rightly(comms, 0)
        site.keep_on_hosts()
        site.silence_switch()
        add_rightly(comms, 1, rounds=3)
        status = site.manager.status(None)
        assert (status.switches["s"].used, status.groups[0].reason) == (0, "its switches stopped answering")
        assert "its switches stopped answering" in epicc("manager", "status", "--manager", site.address).stdout
    assert warnings(caplog) == ["group 'a' falls back to the hosts: its switches stopped answering"]
    assert site.manager.status(None).fallbacks == [Fallback("a", "its switches stopped answering")]


def test_a_group_that_takes_turns_is_refused_them_after_a_failure(cluster, monkeypatch):
    site = cluster(policy=Policy.TEMPORAL)
    monkeypatch.setattr(site.fabric.agents, "install", lambda share: None)
    site.keep_on_hosts()
    with job(site.address, "a") as comms:
        add_rightly(comms, 0, rounds=4)
        status = site.manager.status(None)
    assert (status.groups[0].turns_granted, status.switches["s"].used, len(status.fallbacks)) == (1, 0, 1)


def test_a_c_program_says_so_too(cluster, tmp_path):
    site = cluster()
    source = """#include <stdio.h>
#include <stdlib.h>
#include "epic.h"
int main(void) {
    epic_comm *comm;
    if (epic_connect(atoi(getenv("RANK")), 3, NULL, &comm)) return 1;
    for (int one; one = 1, !epic_allreduce(&one, &one, 1, EPIC_INT32, EPIC_SUM, comm); fflush(stdout)) {
        printf("%d\\n", one);
        fflush(stdout);
        if (getchar() == EOF) break;
    }
    epic_close(comm);
}"""
    program = built(source, tmp_path)
    with ExitStack() as stack:
        ranks = [start_rank(stack, site.address, rank, program) for rank in range(3)]
        assert [each.stdout.readline() for each in ranks] == ["3\n"] * 3
        site.keep_on_hosts()
        site.silence_switch()
        printed, logged = zip(*on_ranks(lambda each: each.communicate("\n"), ranks), strict=True)
    assert printed == ("3\n",) * 3 and "".join(logged).count("falls back to the hosts") == 1
    assert [each.group for each in site.manager.status(None).fallbacks] == ["a/c0"]


def test_a_group_that_is_refused_the_switches_says_so(cluster, caplog):
    site = cluster()
    with job(site.address, "a"), job(site.address, "b"), job(site.address, "c") as comms:
        assert on_ranks(lambda comm: comm.subgroup(range(3), use_switches=False).close(), comms)
    assert warnings(caplog) == ["group 'c' falls back to the hosts: s has no room"]


def test_the_report_lists_groups_that_fell_back(tmp_path):
    script = "import epic; [each.barrier() for each in [epic.connect(group=name) for name in 'abc']]"
    spec, report = tmp_path / "f.epic", tmp_path / "report.json"
    spec.write_text(ROOM_FOR_TWO)
    done = epicc("launch", spec, "--mode", "translated", "--report", report, "--", sys.executable, "-c", script)
    assert done.stderr.count("s has no room") == 1 and "s has no room" in report.read_text()
