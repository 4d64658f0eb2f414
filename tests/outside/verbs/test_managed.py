"""Users' programs in two Soft-RoCE guests join through a manager, with a rank on the software transport."""

import shlex
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from epic.control.manager.ledger import Terms
from epic.control.manager.policies import Policy
from epic.labs.managed import Managed
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.isolation import isolated
from epic.support import native
from tests.support.common import FORCED, ROOT, compile_text
from tests.support.verbs.managed import ManagedCluster
from tests.support.verbs.python_guest import in_environment, warm_up

PROGRAMS, RANKS = ROOT / "tests" / "programs", range(3)
TRANSPORTS = ["verbs", "software", "verbs"]
LARGEST_PAYLOAD = 4096


def fabric(**choices):
    bundle = compile_text("group g = 3 ranks\ncollective c = barrier over g", **choices)
    managed = Managed.of(bundle, Terms(Policy.SPATIAL))
    Emulation.prepare(managed.bundle)
    warm_up()
    return managed


def shared(name=""):
    return Path(tempfile.gettempdir(), name)


def start_python(cluster, task):
    cluster.start([sys.executable, PROGRAMS / "guest_rank.py", task, shared()])


def results():
    return [dict(np.load(shared(f"rank{rank}.npz"))) for rank in RANKS]


def packets(status):
    return sum(each.packets for each in status.switches.values())


def each_collective(image, managed, inputs):
    np.savez(shared("inputs.npz"), **inputs)
    cluster = ManagedCluster(image, managed)
    start_python(cluster, "collectives")
    return cluster.finish(), results()


@pytest.mark.parametrize("choices", FORCED, ids=lambda choices: choices["mode"])
def test_python_ranks_complete_every_collective(image, choices):
    random, managed = np.random.default_rng(1), fabric(**choices)
    integers, floats = random.integers(-(10**6), 10**6, (3, 30003), np.int32), random.random((3, 20011), np.float32)
    status, found = isolated(each_collective, image, managed, {"integers": integers, "floats": floats})
    print(status)
    assert [each["transport"] for each in found] == TRANSPORTS
    total = integers.sum(0, np.int32)
    for rank, each in enumerate(found):
        assert tuple(each["hosts"]) == managed.hosts
        np.testing.assert_array_equal(each["allreduce"], total)
        np.testing.assert_allclose(each["mean"], floats.mean(0, np.float64), atol=1e-6)
        np.testing.assert_array_equal(each["broadcast"], floats[0])
        np.testing.assert_array_equal(each["alltoall"], integers.reshape(3, 3, -1)[:, rank].ravel())
        for name in ("reduce_scatter", "shards"):
            np.testing.assert_array_equal(each[name], total.reshape(3, -1)[rank])
        for name in ("allgather", "gathered"):
            np.testing.assert_array_equal(each[name], floats.ravel())
    np.testing.assert_array_equal(found[2]["reduce"], integers.min(0))
    assert not status.fallbacks
    if choices["mode"] == "host":
        assert packets(status) == 0
    else:  # Three calls sum the integers, and three move the floats.
        assert packets(status) >= 3 * (integers.nbytes + floats.nbytes) // LARGEST_PAYLOAD


def in_c(image, managed, program):
    cluster = ManagedCluster(image, managed)
    # Only the guests can have verbs, and they may not do without.
    insist = 'if [ "$RANK" != 1 ]; then export EPIC_TRANSPORT=verbs; fi; exec "$0" "$1"'
    cluster.start(["sh", "-c", insist, program, shared()])
    return cluster.finish(), [np.fromfile(shared(f"rank{rank}"), np.int32) for rank in RANKS]


@pytest.mark.parametrize("stripes", [1, 2])
def test_a_c_program_connects(image, stripes, tmp_path):
    flags = shlex.split(native.run_tool(in_environment([sys.executable, "-m", "epic", "flags"])))
    native.run_tool(["cc", "-Wall", "-Werror", "-o", str(tmp_path / "rank"), str(PROGRAMS / "guest_rank.c"), *flags])
    managed = fabric(mode="translated", cpu=f"ideal, stripes = {stripes}")
    status, sums = isolated(in_c, image, managed, tmp_path / "rank")
    np.testing.assert_array_equal(sums, [np.arange(30000) * 6] * 3)
    assert not status.fallbacks and packets(status) >= 3 * sums[0].nbytes // LARGEST_PAYLOAD


def wait_for_ranks(cluster, name):
    while not all(shared(f"{name}{rank}").exists() for rank in RANKS):
        if not cluster.is_running():  # Each rank has a time limit.
            pytest.fail(f"a rank ended early: {cluster.finish()}")
        time.sleep(0.1)


def through_a_fault(image, managed):
    cluster = ManagedCluster(image, managed)
    start_python(cluster, "fault")
    wait_for_ranks(cluster, "before")
    cluster.forget_trees()
    shared("before").touch()
    wait_for_ranks(cluster, "after")
    so_far = packets(cluster.manager.status(None))
    shared("after").touch()
    return packets(cluster.finish()) - so_far, dict(cluster.manager.events), results()


def test_a_group_goes_back_onto_a_switch_that_lost_its_tree(image):
    last_packets, events, found = isolated(through_a_fault, image, fabric(mode="translated"))
    assert [each["transport"] for each in found] == TRANSPORTS
    for each in found:
        steps = np.arange(len(each["totals"]))
        np.testing.assert_array_equal(each["totals"], np.outer(3 * steps + 3, np.arange(9000)))
    assert events["fell_back"] == events["went_back"] == 1
    assert last_packets >= 3 * found[0]["totals"][0].nbytes // LARGEST_PAYLOAD
