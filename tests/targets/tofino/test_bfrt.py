"""The agent's BF Runtime connection, against the stand-in driver with the embedded switch behind it."""

import sys
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from epic.control.agents import keeper
from epic.emit.entries import tree_entries
from epic.ir.topology import Topology
from epic.labs.settings import Faults
from epic.support.errors import EpicError, ToolError
from epic.targets.connection import FRAME_COUNTERS
from epic.targets.tofino import compiler, session
from tests.support.common import across_pipes, compile_text, run_right
from tests.support.tofino_agent import Rig, add_in_switches, job_of, wait_for
from tests.support.tofino_driver import data_tuple, key_tuple

CHIPS = [("tofino", "translated"), ("tofino2", "augmented")]


class Bench(Rig):
    """Runs the bundle's own tree in the simulator, on whatever the switch holds."""

    def __init__(self, stack, monkeypatch, chip="tofino", mode="translated"):
        self._whole = compile_text(across_pipes(chip, (2, 2), loopback=1, group="window = 8"), mode=mode)
        super().__init__(stack, monkeypatch, self._whole)
        self._runs = 0

    def tree(self, epoch=1, tree_id=1):
        (group,), plan = self._whole.plan.groups, self._whole.plan
        group = replace(group, trees=(replace(group.trees[0], epoch=epoch),))
        return tree_entries(plan, Topology(plan.fabric), group, {"s": tree_id})["s"]

    def keep_settled(self, *trees):
        kept = self.keep()
        for tree in trees:
            kept.install(tree)
        kept.settle()
        return kept

    def add(self):
        self._runs += 1
        run_right(self._whole, {"c": np.full((4, 640), self._runs, np.int32)}, timeout=0.01)

    def state(self):
        with self.board.lock:
            return {name: {key: dict(row[1]) for key, row in it.rows.items()} for name, it in self.board.tables.items()}

    def registers(self):
        return [self.switch.read("track_progress.slots", index) for index in range(16)]

    def write(self, name, key, data, action=None):
        table = self.board.table(name)
        action = action and next(each for each in table.info.action_name_list_get() if each.endswith(action))
        table.entry_add(None, [table.make_key([key])], [table.make_data(data, action)])

    def add_foreign_group(self, number):
        node = [data_tuple("$MULTICAST_RID", 1), data_tuple("$MULTICAST_LAG_ID", int_arr_val=[])]
        self.write("$pre.node", key_tuple("$MULTICAST_NODE_ID", 1), [*node, data_tuple("$DEV_PORT", int_arr_val=[4])])
        group = [data_tuple(f"$MULTICAST_NODE_{each}", int_arr_val=[1]) for each in ("ID", "L1_XID")]
        valid = data_tuple("$MULTICAST_NODE_L1_XID_VALID", bool_arr_val=[False])
        self.write("$pre.mgid", key_tuple("$MGID", number), [*group, valid])


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def bench(stack, monkeypatch):
    return Bench(stack, monkeypatch)


@pytest.mark.parametrize(("chip", "mode"), CHIPS)
def test_managed_jobs_run_before_and_after_the_switch_restarts(chip, mode, stack, monkeypatch, tmp_path):
    rig = Rig(stack, monkeypatch, compile_text(across_pipes(chip, (2, 2), loopback=1), mode=mode))
    address, board = rig.manage(tmp_path, Faults()), rig.board
    idle = rig.switch.entry_count()
    for seed in range(2):
        with job_of(4, address, f"a{seed}") as first, job_of(4, address, f"b{seed}") as second:
            for comms in (first, second):
                assert add_in_switches(comms, rig.agents, seed)["s"] >= 1
        wait_for(lambda: rig.switch.entry_count() == idle)
        board.cut()
        board.start(board.schema)
        wait_for(lambda: rig.keeper.fault)
        board.is_reachable = True
        wait_for(lambda: not rig.keeper.fault)
    assert None not in board.timeouts


@pytest.mark.parametrize(("chip", "mode"), CHIPS)
def test_an_epoch_that_comes_round_again_finds_no_old_sums(chip, mode, stack, monkeypatch):
    bench = Bench(stack, monkeypatch, chip, mode)
    for _ in range(2):  # A new agent knows nothing of the epochs that the switch has seen.
        kept = bench.keep_settled(bench.tree(1))
        bench.add()
        kept.remove(bench.tree(1))
        for epoch in (2, 1 + 0xFFFF):
            kept.install(bench.tree(epoch))
            if epoch != 2:
                bench.add()
            kept.remove(bench.tree(epoch))
        kept.close()


def test_each_childs_packet_counts_once_across_pipes_and_restarts(bench):
    kept, board = bench.keep_settled(bench.tree()), bench.board
    bench.add()
    assert kept.pooled_packets() == 4 * 640 // 64
    board.cut()
    board.start(board.schema)
    assert kept.pooled_packets() == 40 and kept.fault
    board.is_reachable = True
    wait_for(lambda: not kept.fault)
    bench.add()
    assert kept.pooled_packets() == 80


def test_a_new_agent_leaves_a_running_tree_as_it_is(bench):
    bench.keep_settled(bench.tree()).close()
    bench.add()
    writes, sums = bench.board.writes, bench.registers()
    bench.keep_settled(bench.tree())
    assert (bench.board.writes, bench.registers()) == (writes, sums) and any(map(any, sums))


def test_what_changed_while_the_line_was_cut_is_made_up_for(bench):
    kept = bench.keep_settled(bench.tree(1))
    bench.add()
    bench.board.cut()
    kept.remove(bench.tree(1))
    kept.install(bench.tree(2, tree_id=2))
    assert "UNAVAILABLE" in kept.fault or "the connection is lost" in kept.fault
    bench.board.is_reachable = True
    wait_for(lambda: not kept.fault)
    bench.add()
    assert [key["$MGID"] for key, _ in bench.board.rows("$pre.mgid")] == [2]


def test_each_write_may_be_one_of_unknown_fate(bench):
    kept, board, tree = bench.keep_settled(), bench.board, bench.tree()
    for change in (kept.install, kept.remove):
        undo = kept.remove if change == kept.install else kept.install
        kept.remove(tree)
        undo(tree)
        before = board.writes
        change(tree)
        wanted, writes = bench.state(), board.writes - before
        for lost in range(1, writes + 1):
            undo(tree)
            board.unanswered_write, owner = board.writes + lost, board.owner
            change(tree)
            wait_for(lambda: not kept.fault)
            assert board.owner is not owner and bench.state() == wanted


def test_drift_is_mended_and_what_is_not_ours_stays(bench, monkeypatch):
    bench.write("routes", key_tuple("destination", 0xC0000200, prefix_len=24), [data_tuple("port", 4)], "forward")
    bench.add_foreign_group(900)
    bench.keep_settled(bench.tree())
    wanted, board = bench.state(), bench.board
    bench.add()
    sums = bench.registers()
    with board.lock:
        for name in ("lookup.endpoints", "neighbours.macs", "loopback_ports", "$PORT"):
            board.table(name).entry_del(None, [board.rows(name)[-1][0]])
        board.rows("$pre.node")[-1][1]["$DEV_PORT"] = [8]
        board.rows("send.ports")[0][1]["port"] = 8
        bench.write("send.ports", key_tuple("edge", 999), [data_tuple("port", 4)], "leave_by")
    monkeypatch.setattr(keeper, "_AUDIT_SECONDS", 0)
    wait_for(lambda: bench.state() == wanted)
    assert any(key["destination"] == (0xC0000200, 24) for key, _ in board.rows("routes"))
    assert 900 in (key["$MGID"] for key, _ in board.rows("$pre.mgid")) and bench.registers() == sums


def test_somebody_elses_multicast_group_is_not_taken(bench):
    bench.add_foreign_group(1)
    kept, message = bench.keep_settled(), "multicast group 1 that epicc needs is in use by somebody else"
    before = bench.state()
    with pytest.raises(ToolError, match=message):
        kept.install(bench.tree())
    kept.remove(bench.tree())
    kept.close()
    assert message in bench.keep_settled(bench.tree()).fault and bench.state() == before


def test_a_tree_that_finds_a_table_full_leaves_nothing(bench):
    kept = bench.keep_settled()
    before, bench.board.table("lookup.endpoints").size = bench.state(), 3
    with pytest.raises(ToolError, match=r"cannot install the entry .* of 'lookup.endpoints': the table is full"):
        kept.install(bench.tree())
    assert bench.state() == before and not kept.fault


def test_an_agent_says_why_it_cannot_start(bench, monkeypatch):
    def refusal():
        clients = bench.board.clients
        with pytest.raises(EpicError) as caught:
            bench.keep()
        assert bench.board.clients == clients
        return str(caught.value)

    first = bench.keep()
    assert refusal() == "the switch at 127.0.0.1:1 obeys another controller"
    first.close()
    del bench.board.wiring["1/0"]
    assert refusal() == "cannot find the switch's ports: the switch has no port 1/0 no such port"
    smaller = [each | {"size": 7} if each["name"].endswith(".slots") else each for each in bench.board.schema["tables"]]
    bench.board.start({"tables": smaller})
    assert refusal().startswith("the switch runs another program, which has no 'track_progress.slots' of size")
    bench.board.start(None)
    monkeypatch.setenv("PATH", "")
    assert "p4c-barefoot" in refusal()
    bench.board.cut()
    monkeypatch.setattr(session, "_CALL_SECONDS", 0)
    assert refusal() == "no BF Runtime server answers at 127.0.0.1:1"
    monkeypatch.setitem(sys.modules, "bfrt_grpc.client", None)
    with pytest.raises(ToolError, match="put bfrt_grpc and what it needs on PYTHONPATH"):
        session.load_client()


def test_a_parser_that_matches_nothing_is_not_loaded(tmp_path):
    (tmp_path / "pipe").mkdir()
    (tmp_path / "pipe" / "program.bfa").write_text("parser ingress:\n  $init_match:\n    0x*:\n      next: end\n")
    with pytest.raises(ToolError, match="builds a parser that matches nothing"):
        compiler.check_parser(tmp_path)


@pytest.mark.parametrize(("chip", "cell_bytes"), [("tofino", 80), ("tofino2", 176)])
def test_the_ports_counters_come_from_the_macs_and_the_traffic_manager(stack, monkeypatch, chip, cell_bytes):
    bench = Bench(stack, monkeypatch, chip)
    first, second, *_ = (port for port in bench.bundle.entries("s").ports if port.label)
    bench.board.wiring |= {first.label: second.device_port, second.label: first.device_port}  # Boards differ.
    fields = {"$FramesTransmittedOK": 9, "drop_count_packets": 2, "$FramesReceivedOK": 7, "usage_cells": 3}
    bench.board.port_counts = {(second.device_port, field): count for field, count in fields.items()}
    found = bench.keep().counts(dict.fromkeys((*FRAME_COUNTERS, "port_sent"), (first.number, second.number)))
    expected = zip(FRAME_COUNTERS, (9, 2, 7, 3 * cell_bytes), strict=True)
    assert found == {name: {first.number: count, second.number: 0} for name, count in expected}
