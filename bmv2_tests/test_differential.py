"""The same frames into BMv2 and into the embedded switch must bring the same frames out."""

import select
import socket
import subprocess
from dataclasses import replace

import pytest
from scapy.layers.inet import IP, UDP

from epic.emit.bundle import Bundle
from epic.ir.plan import Route
from epic.ir.topology import Topology
from epic.ir.wire import PROCESSOR_PORT
from epic.labs.mininet.bmv2 import Bmv2Switch, compile_programs
from epic.labs.mininet.isolation import isolated
from epic.labs.switches import start_switches
from tests.support.common import EXAMPLES, compile_text, need
from tests.support.frames import ethernet
from tests.support.traffic import arrivals

ETH_P_IP = 0x0800
MARK = b"all before this has been processed"


def through_bmv2(bundle, name, compiled, frames, markers):
    """After each frame a routed marker goes in by the same port and out by every port, which keeps them in order."""
    links = {}
    for port in markers:
        script = f"link add eth{port} mtu 9000 type veth peer name far{port} mtu 9000\nlink set eth{port} up\n"
        subprocess.run(
            ["ip", "-batch", "-"], input=f"{script}link set far{port} up\nlink set lo up\n", text=True, check=True
        )
        links[port] = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        links[port].bind((f"far{port}", ETH_P_IP))
    switch = Bmv2Switch(name, list(markers), compiled, bundle.entries(name))
    results = []
    for port, frame in frames:
        for each in (frame, *markers.values()):
            links[port].send(each)
        results.append([])
        for out, link in links.items():
            while select.select([link], [], [], 30)[0] and not (found := link.recv(65536)).endswith(MARK):
                results[-1].append((out, found))
    del switch
    return results


def with_processor_route(bundle, name):
    plan = bundle.plan
    routes = (*plan.routes[name], Route(f"{plan.addresses[name]}/32", (PROCESSOR_PORT,)))
    return Bundle.from_plan(replace(plan, routes=plan.routes | {name: routes}))


def markers_for(bundle, name, switch):
    found = {}
    for source_port in range(20):
        for address in bundle.plan.addresses.values():
            frame = bytes(ethernet() / IP(src="10.9.9.9", dst=address) / UDP(sport=source_port, dport=9) / MARK)
            found |= {port: frame for port, _ in switch.process(1, frame)}
    assert len(found) == len(Topology(bundle.plan.fabric).ports[name]) + 1
    return dict(sorted(found.items()))


@pytest.mark.parametrize("mode", ["translated", "augmented"])
@pytest.mark.parametrize(("name", "seed"), [("leaf0", 1), ("spine0", 2)])
def test_same_frames_out(name, seed, mode):
    need(modules=["p4runtime_sh"], root=True)
    text = (EXAMPLES / "pod.epic").read_text().replace("= node[*]", "= node[*] { window = 4, first_psn = 16777100 }")
    group = compile_text(text).plan.groups[0].name
    text += f"""collective shards = reduce_scatter(sum) of int32[8Mi] over {group}
        collective weights = allgather of int32[1Mi] over {group} {{ overlaps = shards }}"""
    bundle = compile_text(text, mode=mode)
    assert bundle.plan.groups[0].trees[0].exchanges
    # A route to the processor's port, so that it too can be sent a marker.
    bundle = with_processor_route(bundle, name)
    switch, frames = start_switches(bundle)[name], list(arrivals(bundle.plan, name, seed, steps=300))
    theirs = isolated(
        through_bmv2, bundle, name, compile_programs(bundle)[name], frames, markers_for(bundle, name, switch)
    )
    for (port, frame), expected in zip(frames, theirs, strict=True):
        # The order of a multicast group's replicas is not defined.
        assert sorted(switch.process(port, frame)) == sorted(expected), frame.hex()
    # Steps completed to the very end. Not all show as several frames, since multicast skips edges that are behind.
    assert sum(len(each) > 1 for each in theirs) > 200 and any(len(each) > 1 for each in theirs[-50:])
