"""The bundle's set-up script, against a stand-in for the driver."""

import json
import runpy
import sys
from dataclasses import replace
from ipaddress import IPv4Address
from types import SimpleNamespace

import pytest

import epic
from epic.ir.entries import MulticastGroup, PortBinding, Replica, SwitchEntries, TableEntry
from epic.labs.settings import Faults
from epic.labs.sim import simulator
from epic.labs.switches import build_programs
from epic.softswitch.switch import EmbeddedSwitch
from epic.targets.registry import target_of
from tests.support.common import EXAMPLES, across_pipes, compile_text, run_right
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
    loopback = [
        PortBinding(0, key["$DEV_PORT"], "", int(data["$SPEED"].removeprefix("BF_SPEED_").removesuffix("G")))
        for key, data in board.rows("$PORT")
        if data["$LOOPBACK_MODE"] == "BF_LPBK_MAC_NEAR"
    ]
    value_sets = {"loopback_ports": [key["f1"][0] for key, _ in board.rows("loopback_ports")]}
    return SwitchEntries(
        tables=entries, multicast=groups, ports=ports, recirculation=looped, loopback=loopback, value_sets=value_sets
    )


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


def test_loopback_ports_lead_to_their_pipes_on_a_board_that_numbers_them_otherwise(
    target, make_board, set_up, monkeypatch
):
    bundle = compile_text(across_pipes(target, (2, 2, 2, 2), loopback=2), mode="translated")
    entries = bundle.entries("s")
    links, spare = (
        [replace(each, device_port=(each.device_port + 128) % 512) if each.label else each for each in ports]
        for ports in (entries.ports, entries.loopback)
    )
    board = make_board(links + spare)
    for _ in range(2):
        set_up(bundle, "s", board)
    found = installed(board, links)
    assert {(each.device_port, each.gbps) for each in found.loopback} == {
        (each.device_port, each.gbps) for each in spare
    }
    switch = EmbeddedSwitch(build_programs(bundle)["s"])
    switch.install(found)
    monkeypatch.setattr(simulator, "start_switches", lambda _: {"s": switch})
    run_right(bundle, faults=Faults(loss=0.001))


def test_a_loopback_port_can_get_a_link_but_a_linked_port_is_never_looped(target, make_board, set_up):
    looped = star(target, "pipes = 2, loopback = 1", "right_port = 2" if target == "tofino" else "right_port = 5")
    linked = star(target, "pipes = 2", f"right_port = {looped.entries('s').loopback[-1].number - 7}")
    board = make_board(looped.entries("s").ports + looped.entries("s").loopback + linked.entries("s").ports)
    set_up(looped, "s", board)
    set_up(linked, "s", board)
    found = installed(board, linked.entries("s").ports)
    assert found.ports == linked.entries("s").ports and found.value_sets == {"loopback_ports": []}
    assert not {each.device_port for each in found.loopback} & {each.device_port for each in found.ports}
    with pytest.raises(SystemExit, match=r"port \d+/0 is in use: delete it if it is spare"):
        set_up(looped, "s", board)


def test_a_board_without_a_spare_cage_in_some_pipe_is_refused(target, make_board, set_up):
    bundle = compile_text(across_pipes(target, (2, 2), loopback=1), mode="translated")
    *others, last = bundle.entries("s").loopback
    board = make_board([*bundle.entries("s").ports, *others, replace(last, device_port=48)])
    with pytest.raises(SystemExit, match="too few of the loopback cages in pipe 3"):
        set_up(bundle, "s", board)
    assert not board.rows("$PORT")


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
