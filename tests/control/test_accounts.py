"""Which calls ran where, and why, as the communicator, the log and the manager say it."""

import json
import logging
import os
from contextlib import ExitStack

import numpy as np

from epic.control.manager.policies import Policy
from epic.control.messages import Calls
from tests.support.common import epicc
from tests.support.managed import ROOM_FOR_TWO, add_rightly, built, job, on_ranks


def reasons(comm):
    return {each.why: each.count for each in comm.calls}


def test_a_communicator_counts_by_collective_type_and_path(cluster, caplog):
    def call(comm):
        for _ in range(2):
            comm.allreduce(np.ones(50_000, np.int32))
        comm.allreduce(np.ones(3), "prod")
        comm.alltoall(np.ones(3, np.int16), send_counts=[1] * 3, receive_counts=[1] * 3)
        comm.barrier()

    caplog.set_level(logging.INFO, "epic")
    site = cluster()
    with job(site.address, "a") as comms:
        on_ranks(call, comms)
    assert set(site.manager.status(None).calls) == set(comms[0].calls) == set(comms[2].calls)
    assert comms[0].calls == (
        Calls("allreduce", "int32", "switches", 2, 400_000),
        Calls("allreduce", "float64", "hosts", 1, 24, "the switches cannot run it, or would be slower"),
        Calls("alltoall", "int16", "hosts", 1, 6, "switches do not run alltoall"),
        Calls("barrier", "uint8", "switches", 1, 0),
    )
    (line,) = (each.message for each in caplog.records if " ran " in each.message)
    assert line.startswith("group 'a' ran 3 calls in the switches (2 allreduce of int32: 390")
    assert "KiB, 1 barrier); 1 call on the hosts, since switches do not run alltoall (1 alltoall of int16: 6" in line


def test_a_group_that_was_refused_or_has_lost_its_switch_says_so(cluster):
    site = cluster()
    site.keep_on_hosts()
    with job(site.address, "a") as first:
        site.silence_switch()
        with job(site.address, "b"), job(site.address, "c") as third:
            add_rightly(third, 0)
        add_rightly(first, 0, rounds=3)
    assert reasons(third[0]) == {"the group has no place in the switches": 1}
    assert reasons(first[0]) == {"": 1, "the switches had stopped answering": 2}


def test_a_refused_turn_is_named(cluster):
    site = cluster(policy=Policy.TEMPORAL, quota=1)
    with job(site.address, "a") as comms:
        add_rightly(comms, 0)
    assert reasons(comms[0]) == {"the manager refused it a turn in the switches": 1}


def test_ranks_of_one_server_need_no_switch(cluster):
    spec = ROOM_FOR_TWO.replace("h[*]\n", "h[0:1] { ranks_per_host = 3 }\n")
    with ExitStack() as stack:
        comms = stack.enter_context(job(cluster(spec=spec).address, "a"))
        add_rightly(comms, 0)
    assert reasons(comms[1]) == {"its ranks share one server": 1}


def test_the_tolerance_that_would_have_helped_is_named(cluster):
    with job(cluster(mode="auto").address, "a") as comms:
        for tolerance in ("default", "ring"):
            on_ranks(lambda comm, t=tolerance: comm.allreduce(np.ones(60_000, np.float16), tolerance=t), comms)
    assert reasons(comms[0]) == {"": 1, "the switches are faster only with the tolerance ring": 1}


def test_a_c_program_reads_its_tallies_and_adds_to_them(tmp_path):
    source = """#include <stdlib.h>
#include <string.h>
#include "epic.h"
int main(void) {
    epic_comm *comm;
    if (epic_connect(atoi(getenv("RANK")), 2, NULL, &comm) || epic_next_tally(comm, NULL)) return 1;
    if (epic_barrier(comm)) return 1;
    for (int i = 0; i < 3; i++)
        epic_count_call(comm, EPIC_REDUCE, EPIC_INT8, 5, "its operator is the user's");
    epic_count_call(comm, (epic_kind)99, EPIC_INT8, 5, NULL);
    const epic_tally *first = epic_next_tally(comm, NULL), *second = epic_next_tally(comm, first);
    if (first->kind != EPIC_BARRIER || *first->why_on_hosts) return 2;
    if (second->bytes != 15 || epic_next_tally(comm, second)) return 3;
    epic_close(comm);
}"""
    launch = "launch", "--ranks", 2, "--mode", "translated", "--report", tmp_path / "report", "--"
    log = epicc(*launch, built(source, tmp_path), env=os.environ | {"EPIC_LOG": "1"}).stderr
    assert log.count("1 call in the switches (1 barrier); 3 calls on the hosts, since its operator is the user's") == 1
    assert json.loads((tmp_path / "report").read_text())["calls"][1] == {
        "collective": "reduce",
        "type": "int8",
        "path": "hosts",
        "count": 3,
        "bytes": 15,
        "why": "its operator is the user's",
    }
