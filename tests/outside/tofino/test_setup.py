"""The bundle's set-up script, against a stand-in for the driver."""

import json
import runpy
import sys
from dataclasses import replace
from ipaddress import IPv4Address
from types import SimpleNamespace

import pytest

import epic
from epic.ir.entries import MulticastGroup, Replica, SwitchEntries, TableEntry
from epic.labs.settings import Faults
from epic.labs.sim import simulator
from epic.labs.switches import build_programs
from epic.softswitch.switch import EmbeddedSwitch
from epic.targets.registry import target_of
from tests.support.common import EXAMPLES, compile_text, run_right
from tests.support.tofino_driver import Board


def installed(board, bindings):
    """What the script left in the driver, as entries for the embedded switch."""

    def values(key):
        return {name: f"{IPv4Address(v[0])}/{v[1]}" if isinstance(v, tuple) else v for name, v in key.items()}

    entries = [
        TableEntry(name.removeprefix("pipe."), values(key), data.action.split(".")[-1], data)
        for name, table in board.tables.items()
        for key, data in table.rows.values()
        if data.action
    ]
    nodes = {
        key["$MULTICAST_NODE_ID"]: Replica(*data["$DEV_PORT"], data["$MULTICAST_RID"])
        for key, data in board.rows("$pre.node")
    }
    groups = [
        MulticastGroup(key["$MGID"], [nodes[node] for node in data["$MULTICAST_NODE_ID"]])
        for key, data in board.rows("$pre.mgid")
    ]
    enabled = {key["$DEV_PORT"] for key, data in board.rows("$PORT") if data["$PORT_ENABLE"]}
    looped = [key["dev_port"] for key, data in board.rows("pktgen.port_cfg") if data["recirculation_enable"]]
    ports = [binding for binding in bindings if binding.device_port in enabled or not binding.label]
    return SwitchEntries(tables=entries, multicast=groups, ports=ports, recirculation=looped)


@pytest.fixture
def make_board(target, compiled):
    schema = json.loads((compiled / "bfrt.json").read_text())

    def make(bindings, pipes=4):
        wiring = {each.label: each.device_port for each in bindings}
        return Board(schema, wiring, {"tofino": 1, "tofino2": 2}[target], pipes)

    return make


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    def run(bundle, name, board):
        bundle.write(tmp_path / "bundle")
        directory = tmp_path / "bundle" / "switch"
        monkeypatch.setitem(sys.modules, "bfrt_grpc", SimpleNamespace(client=board.module))
        monkeypatch.setitem(sys.modules, "bfrt_grpc.client", board.module)
        monkeypatch.setattr(sys, "argv", ["", str(directory / f"{name}.entries.json")])
        try:
            return runpy.run_path(str(directory / "setup_tofino.py"), run_name="__main__")
        finally:
            assert board.clients == 0

    return run


def star(target, switch="", link=""):
    text = f"""fabric f {{ switch s {{ {switch} }}  host h[8]  link h[*] -- s {{ {link} }} }}
        group g = h[*]  collective c = barrier over g"""
    return compile_text(text, target=target, mode="translated")


@pytest.mark.parametrize(
    ("target", "mode"), [("tofino", "translated"), ("tofino2", "translated"), ("tofino2", "augmented")]
)
def test_collectives_run_on_what_the_script_installs_however_wired(target, mode, make_board, set_up, monkeypatch):
    pod, switches = epic.compile(EXAMPLES / "pod.epic", target=target, mode=mode), {}
    for name, program in build_programs(pod).items():
        # Neighbouring cages are in different pipes, and not in those that the compiler assumed.
        bindings = [
            replace(each, device_port=each.number % 4 * 128 + 8 * each.number) if each.label else each
            for each in pod.entries(name).ports
        ]
        board = make_board(bindings)
        for _ in range(2):
            script = set_up(pod, name, board)
        chip = target_of(pod.plan.fabric.switches[0]).chip
        assert set(script["TABLES"] + script["AUGMENTED_TABLES"] * chip.is_augmented) == chip.table_sizes.keys()
        switches[name] = EmbeddedSwitch(program)
        switches[name].install(installed(board, bindings))
    monkeypatch.setattr(simulator, "start_switches", lambda _: switches)
    run_right(pod, faults=Faults(loss=0.001))


@pytest.mark.parametrize("gbps", [1, 25, 40, 50, 100, 200, 400])
def test_the_driver_takes_every_speed_at_every_breakout(target, gbps, make_board, set_up):
    for breakout in (1, 2, 4, 8)[: {"tofino": 3, "tofino2": 4}[target]]:
        bundle = star(target, f"breakout = {breakout}", f"rate = {gbps}Gbps")
        board = make_board(bundle.entries("s").ports)
        set_up(bundle, "s", board)
        assert len(board.rows("$PORT")) == 8


@pytest.mark.parametrize(
    ("pipes", "change", "message"),
    [
        (2, {"device_port": 300}, "port 1/0 is in pipe 2"),
        (2, {"label": "9/9"}, "has no port 1/0"),
        (1, {}, "as many `pipes`"),
    ],
)
def test_a_board_that_does_not_suit_keeps_its_entries(target, pipes, change, message, make_board, set_up):
    bundle = star(target, "pipes = 2")
    first, *others = bundle.entries("s").ports
    board = make_board([replace(first, **change), *others], pipes)
    board.tables[next(name for name in board.tables if name.endswith("lookup.endpoints"))].rows["old"] = "entry"
    with pytest.raises(SystemExit, match=message):
        set_up(bundle, "s", board)
    assert board.rows("lookup.endpoints") == ["entry"] and not board.rows("$PORT")
