"""Traced paths against the packets that really arrive on each link, of our switches and of Linux routers."""

import json
import subprocess
from pathlib import Path

import pytest

from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.network import require_mininet
from epic.labs.mininet.routers import RoutedNetwork
from epic.labs.settings import Settings
from epic.tools.trace.imbalance import Load
from epic.tools.trace.linux import LinuxNetwork
from epic.tools.trace.pin_ports import pin_ports
from epic.tools.trace.pin_routes import pin_routes
from epic.tools.trace.walk import walk
from tests.support.common import EPICC, compile_text, need_mininet
from tests.support.taps import (
    FABRIC,
    check_our_switches,
    compare,
    random_flows,
)


@pytest.fixture(autouse=True)
def _mininet():
    need_mininet()


@pytest.mark.parametrize("kinds", [("bmv2", "engine"), ("tofino", "tofino")])
def test_paths_on_our_switches(kinds):
    check_our_switches("mininet", *kinds)


def on_linux(plan):
    lab = RoutedNetwork(plan, Settings())
    network = LinuxNetwork(plan, lab.prefix)
    before = Load(walk(random_flows(network), network, network.links), network.links)
    few = Load(before.traces[:16], network.links)  # Many flows to few addresses leave routes little to choose.
    pinned, (routed, routes) = pin_ports(before, network), pin_routes(few, network)
    results = [compare(lab, before), compare(lab, pinned)]
    for route, command in zip(routes, network.commands(routes), strict=True):
        lab.configure(route.switch, "ip", [command.removeprefix("ip ")])
    return [*results, compare(lab, routed)], pinned.fim - before.best_fim, few.badness, routed.badness


def test_paths_on_linux_routers_before_and_after_each_kind_of_pinning():
    plan = compile_text(FABRIC.format("plain", "plain"), mode="host").plan
    require_mininet(plan, {})
    results, above_best, unrouted, routed = isolated(on_linux, plan)
    for traced, captured in results:
        assert traced == captured
    assert above_best == pytest.approx(0) and routed < unrouted


# A network that someone else built: its own addresses and interface names, and a bridge in one rack.
RACKS = """fabric racks { switch tor[2] switch spine[2] host gpu[4]
    link tor[*] -- spine[*]  link gpu[0:2] -- tor[0]  link gpu[2:4] -- tor[1] }
group g = gpu[*]  collective c = allreduce(sum) of int32[1Mi] over g"""
BUILD = """
mount -t tmpfs tmpfs /run
for n in tor0 tor1 spine0 spine1 gpu0 gpu1 gpu2 gpu3; do ip netns add $n; ip -n $n link set lo up; done
cable() { ip -n $1 link add $2 up type veth peer name $4 netns $3; ip -n $3 link set $4 up; }
for t in 0 1; do for s in 0 1; do
    cable tor$t swp$((s + 1)) spine$s swp$((t + 1))
    ip -n tor$t address add 172.16.1$t$s.0/31 dev swp$((s + 1))
    ip -n spine$s address add 172.16.1$t$s.1/31 dev swp$((t + 1))
    ip -n spine$s route add 192.168.$t.0/24 via 172.16.1$t$s.0
done; done
ip -n tor1 link add rack up type bridge
ip -n tor1 address add 192.168.1.1/24 dev rack
for g in 0 1 2 3; do
    cable tor$((g / 2)) swp$((g % 2 + 3)) gpu$g ens7
    ip -n gpu$g address add 192.168.$((g / 2)).1$g/24 dev ens7
done
for p in 3 4; do ip -n tor1 link set swp$p master rack; ip -n tor0 route add 192.168.0.1$((p - 3)) dev swp$p; done
for t in 0 1; do ip -n tor$t route add default nexthop via 172.16.1${t}0.1 nexthop via 172.16.1${t}1.1; done
for n in tor0 tor1 spine0 spine1; do ip netns exec $n sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'; done
"""
SWAP_CABLES = """
rename() { ip -n tor0 link set $1 down; ip -n tor0 link set $1 name $2; ip -n tor0 link set $2 up; }
rename swp1 spare; rename swp2 swp1; rename spare swp2
ip -n tor0 route replace default via 172.16.100.1
"""
POLICY = "for n in tor0 tor1; do ip netns exec $n sh -c 'echo {} > /proc/sys/net/ipv4/fib_multipath_hash_policy'; done"


def as_a_user(directory, steps):
    """Each step is a change to the network, and the arguments of the command that follows it."""
    results = []
    for script, arguments in steps:
        subprocess.run(["sh", "-ec", script], check=True, timeout=60)
        command = [*EPICC, "trace", f"{directory}/racks.epic", "--json", "--routers", "ip netns exec {}", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=100)
        results.append((done.returncode, json.loads(done.stdout) if done.stdout else done.stderr))
    return results


def test_routers_in_a_users_own_namespaces(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    (tmp_path / "racks.epic").write_text(RACKS)
    rows = [f"192.168.0.10,192.168.1.1{2 + port % 2},udp,{port},4791" for port in range(50000, 50016)]
    (tmp_path / "flows.csv").write_text("\n".join(["src,dst,proto,sport,dport", *rows]))
    flows, saved = ["--flows", tmp_path / "flows.csv"], tmp_path / "routes.csv"
    faults = "ip -n spine0 route add blackhole 192.168.1.12; ip -n spine1 route add 192.168.1.12 via 172.16.101.0"
    steps = [
        (BUILD + POLICY.format(0), [*flows, "--by=routes", "-o", saved]),
        (POLICY.format(1), [*flows, "--pin"]),
        ("", []),
        (faults, flows),
        ("for p in 1 2 3 4; do ip -n tor0 link add eth$p type bridge; done", flows),
        ("", [*flows, "--interfaces", "swp{}"]),
        (SWAP_CABLES, [*flows, "--interfaces", "swp{}"]),
    ]
    by_routes, by_ports, planned, broken, unclear, named, miswired = isolated(as_a_user, tmp_path, steps)

    assert by_routes[0] == 0 and "leaves out source ports" in by_routes[1]["notes"][0]
    if by_routes[1]["collisions"]:  # The kernel's seed is random, and may have split the two destinations.
        assert "tor0,ip route replace 192.168.1.12/32 via 172.16.10" in saved.read_text()
    assert not by_routes[1]["pinned"]["collisions"]
    assert {flow["path"][-1] for flow in by_ports[1]["flows"]} == {"gpu2", "gpu3"}
    assert [link["flows"] for link in by_ports[1]["pinned"]["links"] if link["from"] == "tor0"][:2] == [8, 8]
    assert {flow["source"] for flow in planned[1]["flows"]} == {f"192.168.{g // 2}.1{g}" for g in range(4)}
    assert planned[1]["ok"]
    assert broken[0] == 1 and named == broken
    for flow in broken[1]["flows"]:
        fate = {"spine0": "black hole", "spine1": "loop"}[flow["path"][2]]
        assert flow["fate"] == (fate if flow["destination"].endswith("12") else "delivered")
    assert unclear[0] == 2 and "could be 'eth1' and 'swp1'" in unclear[1]
    assert miswired[0] == 2 and "the fabric has spine1 on swp2 of tor0, but the gateway there is spine0" in miswired[1]
