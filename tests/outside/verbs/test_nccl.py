"""The NCCL plugin on verbs: two Soft-RoCE guests, and a rank on the software transport between them."""

import tempfile
from pathlib import Path

import numpy as np

from epic.control.manager.ledger import Terms
from epic.control.manager.policies import Policy
from epic.labs.managed import Managed
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.isolation import isolated
from tests.support.common import compile_text
from tests.support.nccl import Communicator, host_command
from tests.support.verbs.managed import ManagedCluster
from tests.support.verbs.python_guest import environment, warm_up


def run_host(image, managed, command):
    comm, rows = Communicator(Path(tempfile.gettempdir(), "comm"), (0, 1, 2), net_channels=2), np.arange(3 * 90_000)
    comm.add("messages", rows.reshape(3, -1) % 251)
    for verb in ("allreduce", "allgather", "reduce_scatter"):
        comm.add(verb, rows[: 3 * 9000].reshape(3, -1), "int32")
    cluster = ManagedCluster(image, managed)
    insist = 'if [ "$RANK" != 1 ]; then export EPIC_TRANSPORT=verbs; fi; exec "$@" >"$3/log$RANK" 2>&1'
    cluster.start(["sh", "-c", insist, "sh", *command, comm.directory])
    status = cluster.finish()
    logs = [(comm.directory / f"log{rank}").read_text() for rank in range(3)]
    assert comm.results() == [0, 0, 0], logs
    comm.check()
    return logs, sum(each.packets for each in status.switches.values())


def test_messages_and_collectives(image):
    bundle = compile_text("group g = 3 ranks\ncollective c = barrier over g", mode="translated")
    managed = Managed.of(bundle, Terms(Policy.SPATIAL))
    Emulation.prepare(managed.bundle)
    warm_up()
    logs, packets = isolated(run_host, image, managed, host_command(environment()["EPICC_CFLAGS"]))
    assert ["uses verbs" in log for log in logs] == [True, False, True]
    assert packets >= 3 * 3 * 36_000 // 4096
