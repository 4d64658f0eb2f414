"""The bundle's set-up script, against a stand-in for the driver."""

import json
import runpy
import sys
from dataclasses import replace
from ipaddress import IPv4Address
from types import SimpleNamespace

import pytest

import epic
from epic.ir import tofino
from epic.ir.entries import MulticastGroup, Replica, SwitchEntries, TableEntry
from epic.lab import simulator
from epic.lab.settings import Faults
from epic.lab.switches import build_programs
from epic.softswitch.switch import EmbeddedSwitch
from tests.support import EXAMPLES, run_right
from tofino_tests.driver import client


def installed(tables, bindings):
    """What the script left in the driver, as entries for the embedded switch."""

    def value(each):
        return f"{IPv4Address(each[0])}/{each[1]}" if isinstance(each, tuple) else each

    entries = [
        TableEntry(name.removeprefix("pipe."), {k: value(v) for k, v in key.items()}, action.split(".")[-1], data)
        for name, table in tables.items()
        for key, action, data in table.rows
        if action
    ]
    nodes = {
        key["$MULTICAST_NODE_ID"]: Replica(*data["$DEV_PORT"], data["$MULTICAST_RID"])
        for key, _, data in tables["$pre.node"].rows
    }
    groups = [
        MulticastGroup(key["$MGID"], [nodes[node] for node in data["$MULTICAST_NODE_ID"]])
        for key, _, data in tables["$pre.mgid"].rows
    ]
    enabled = {key["$DEV_PORT"] for key, _, data in tables["$PORT"].rows if data["$PORT_ENABLE"]}
    looped = [key["dev_port"] for key, _, data in tables["tf1.pktgen.port_cfg"].rows if data["recirculation_enable"]]
    ports = [binding for binding in bindings if binding.device_port in enabled or not binding.label]
    return SwitchEntries(tables=entries, multicast=groups, ports=ports, recirculation=looped)


@pytest.mark.parametrize(
    ("target", "mode"), [("tofino", "translated"), ("tofino2", "translated"), ("tofino2", "augmented")]
)
def test_collectives_run_on_what_the_script_installs_however_wired(target, mode, compiled, tmp_path, monkeypatch):
    pod = epic.compile(EXAMPLES / "pod.epic", target=target, mode=mode)
    pod.write(tmp_path)
    schema, switches = json.loads((compiled / "bfrt.json").read_text()), {}
    for name, program in build_programs(pod).items():
        # Neighbouring cages are in different pipes, and not in those that the compiler assumed.
        bindings = [
            replace(each, device_port=each.number % 4 * 128 + 8 * each.number) if each.label else each
            for each in pod.entries(name).ports
        ]
        module, tables = client(schema, {each.label: each.device_port for each in bindings})
        monkeypatch.setitem(sys.modules, "bfrt_grpc", SimpleNamespace(client=module))
        monkeypatch.setitem(sys.modules, "bfrt_grpc.client", module)
        monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "switch" / f"{name}.entries.json")])
        for _ in range(2):
            script = runpy.run_path(str(tmp_path / "switch" / "setup_tofino.py"), run_name="__main__")
        chip = tofino.CHIPS[pod.plan.fabric.switches[0].kind]
        assert set(script["TABLES"] + script["AUGMENTED_TABLES"] * chip.is_augmented) == chip.table_sizes.keys()
        switches[name] = EmbeddedSwitch(program)
        switches[name].install(installed(tables, bindings))
    monkeypatch.setattr(simulator, "start_switches", lambda _: switches)
    run_right(pod, faults=Faults(loss=0.001))
