"""Every registered target's entries and claims agree with its own program, as the embedded switch runs it."""

from dataclasses import replace

import pytest
from scapy.layers.inet import IP, UDP

from epic.ir.capabilities import Operation
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.ir.wire import SWITCH_QPN_BIT
from epic.labs.switches import build_programs, start_switches
from epic.softswitch.switch import EmbeddedSwitch
from epic.support.errors import InputError
from epic.targets.bmv2.target import Bmv2
from epic.targets.ecmp import flow_hash
from epic.targets.registry import find_target, target_names
from tests.support.common import ROUGH, compile_text, run_right
from tests.support.frames import ethernet

FABRIC = """fabric f { switch spine[3] switch leaf[2] host h[4]
    link h[0:2] -- leaf[0]  link h[2:4] -- leaf[1]  link leaf[*] -- spine[*] }
group g = h[*]
"""
NEEDING = {
    Operation.ADD: "allreduce(sum) of int32[3000]",
    Operation.MAX: "allreduce(max) of int32[3000]",
    Operation.BITWISE: "allreduce(xor) of int32[3000]",
    Operation.MULTIPLY: "allreduce(prod) of int32[3000]",
    Operation.FLOAT: "allreduce(prod) of float32[3000]",
}


def conform(name, mode):
    operations = find_target(name).capabilities.operations or {Operation.ADD}
    text = FABRIC + "".join(f"collective c_{each.name} = {NEEDING[each]} over g\n" for each in operations)
    bundle = compile_text(text, target=name, mode=mode)
    modes = {node.mode for tree in bundle.plan.groups[0].trees for node in tree.aggregators}
    assert modes == {mode} - {Mode.HOST}
    start_switches(bundle)  # This refuses a table, key, action or parameter that the program lacks.
    run_right(bundle, faults=ROUGH)


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, mode) for name in target_names() for mode in (*find_target(name).capabilities.modes, Mode.HOST)],
)
def test_its_program_takes_its_entries_and_has_each_operation(name, mode):
    conform(name, mode)


def ports_taken(switch, bundle, source_ports):
    """By UDP flows from h0 to h2, at their first switch."""
    ip = IP(src=bundle.plan.addresses["h0"], dst=bundle.plan.addresses["h2"])
    frames = (bytes(ethernet() / ip / UDP(sport=port, dport=9)) for port in source_ports)
    return [port for frame in frames for port, _ in switch.process(1, frame)]


@pytest.mark.parametrize("name", target_names())
def test_it_foresees_and_can_override_its_programs_choice_of_port(name):
    bundle = compile_text(FABRIC + "collective c = barrier over g", target=name)
    target, switch, source_ports = find_target(name), start_switches(bundle)["leaf0"], range(50000, 50064)
    uplinks = [port.number for port in Topology(bundle.plan.fabric).ports_toward("leaf0", "h2")]
    flows = (flow_hash(bundle.plan.address("h0"), bundle.plan.address("h2"), port, 9) for port in source_ports)
    foreseen = [uplinks[target.port_index("leaf0", flow, len(uplinks))] for flow in flows]
    assert ports_taken(switch, bundle, source_ports) == foreseen and len(set(foreseen)) == 3

    pinned = EmbeddedSwitch(build_programs(bundle)["leaf0"])
    route = {f"{bundle.plan.addresses['h2']}/32": uplinks[1]}
    pinned.install(target.with_routes("leaf0", bundle.entries("leaf0"), route))
    assert ports_taken(pinned, bundle, source_ports) == [uplinks[1]] * len(source_ports)


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, mode) for name in target_names() for mode in find_target(name).capabilities.modes if mode != "terminated"],
)
def test_it_reads_the_exits_of_its_edges_from_its_entries(name, mode):
    bundle = compile_text(FABRIC + "collective c = barrier over g", target=name, mode=mode)
    plan, topology = bundle.plan, Topology(bundle.plan.fabric)
    exits = find_target(name).edge_exits(bundle.entries("leaf0"))
    planned = {}
    for edge in plan.groups[0].trees[0].edges:
        for qpn, path in ((edge.child_qpn, edge.path), (edge.parent_qpn, edge.path[::-1])):
            if path[0] == "leaf0":
                planned[qpn & ~SWITCH_QPN_BIT] = plan.address(path[-1]), topology.port(*path[:2]).number
    assert {edge: (each.peer_address, each.port) for edge, each in exits.items()} == planned and len(planned) == 3


def test_entries_for_another_program_do_not_conform(monkeypatch):
    program = Bmv2.program
    monkeypatch.setattr(Bmv2, "program", lambda self, switch: program(self, replace(switch, memory=0)))
    with pytest.raises(InputError, match="the P4 program has no single table"):
        conform("bmv2", Mode.TRANSLATED)
