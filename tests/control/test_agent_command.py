"""`epicc agent`, and what ranks find out by themselves."""

import pytest

from epic.control.agents.p4runtime_state import changes, mark
from epic.control.client.environment import local_rank, setting
from epic.support.errors import ToolError
from tests.support.common import EXAMPLES, epicc, need
from tests.support.guarded_agent import run_through_guarded_agent
from tests.support.own_network import faults_survived

SLURM = {"SLURM_PROCID": "1", "SLURM_LOCALID": "1", "SLURM_JOB_ID": "77", "SLURM_STEP_ID": "2"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_LOCAL_RANK": "2", "PMIX_NAMESPACE": "prterun@1"}
TORCHRUN = {"RANK": "9", "LOCAL_RANK": "3", "MASTER_ADDR": "h0", "MASTER_PORT": "29500"}


@pytest.mark.slow
def test_reducers_serve_on_a_linux_bridge(tmp_path):
    assert faults_survived("bridge", tmp_path) == ["restart_agent", "restart_manager"]


@pytest.mark.slow
def test_a_guarded_agent_serves_a_tofino_and_runs_its_packet_generator(tmp_path):
    run_through_guarded_agent("tofino2", tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--host", "spare"), "has no reducer 'spare': did you mean 'spare"),
        (("--switch", "tor"), "give either --switch with --p4runtime or --bfrt, or --host alone"),
        (("--switch", "tor", "--bfrt", "127.0.0.1:1"), "tor is of the kind plain, which is not served over BF Runtime"),
        (("--host", "spare0", "--listen", "0.0.0.0:0"), "so it needs a token"),
        (("--host", "spare0", "--listen", "0.0.0.0:0", "--token-file", EXAMPLES / "six.epic"), "so it needs TLS"),
    ],
)
def test_an_agent_refuses_to_start(arguments, message):
    assert message in epicc("agent", EXAMPLES / "reducers.epic", *arguments, status=2).stderr


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SLURM, ("1", 1, "77:2")),
        (SLURM | OPEN_MPI, ("5", 2, "prterun-1")),
        (SLURM | TORCHRUN, ("9", 3, "h0:29500")),
        (TORCHRUN | {"EPIC_JOB": "mine"}, ("9", 3, "mine")),
    ],
)
def test_the_innermost_launcher_says_who_a_rank_is(variables, expected, monkeypatch):
    monkeypatch.setattr("os.environ", variables)
    assert (setting("RANK"), local_rank(), setting("EPIC_JOB")) == expected


@pytest.fixture
def entities():
    """Makes a table entry, and perhaps a multicast group, as one set."""
    need(modules=["p4runtime_sh"])
    from p4.v1.p4runtime_pb2 import Entity

    def make(key, action, group=0, *, is_ours=True):
        row = {
            "table_id": 1,
            "match": [{"field_id": 1, "exact": {"value": key}}],
            "action": {"action": {"action_id": action}},
        }
        replication = {"multicast_group_entry": {"multicast_group_id": group, "replicas": [{"egress_port": action}]}}
        made = [Entity(table_entry=row), Entity(packet_replication_engine_entry=replication)][: 1 + bool(group)]
        if is_ours:
            mark(made)
        return made

    return make


def test_only_our_own_entries_are_changed(entities):
    kept, stale, foreign = entities(b"\1", 1, 1), entities(b"\2", 1, 2), entities(b"\3", 1, 3, is_ours=False)
    found = [*entities(b"\0\1", 1, 1), *stale, *foreign, *entities(b"\4", 1, 4)]
    changed, new = entities(b"\4", 2, 4), entities(b"\5", 1)
    updates = changes(found, [*kept, *changed, *new], only=True)
    assert list(updates.items()) == [("DELETE", changed + stale), ("INSERT", changed + new)]
    assert not any(changes(found, kept, only=False).values())


def test_somebody_elses_entry_is_not_overwritten(entities):
    found = entities(b"\1", 1, 7, is_ours=False)
    assert not any(changes(found, entities(b"\1", 1, 7), only=True).values())
    with pytest.raises(ToolError, match="multicast group 7 that epicc needs is in use by somebody else"):
        changes(found, entities(b"\2", 2, 7), only=True)
