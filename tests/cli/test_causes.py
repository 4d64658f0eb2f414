"""An error names its real cause, or says that it is unknown."""

import json
import os
import resource
import signal
import sys
import time

import pytest

import epic
from epic.emit.explanation import explain
from tests.support.common import EXAMPLES, compile_text, epicc, need_mininet
from tests.support.managed import ROOM_FOR_TWO, certify, on_ranks, service

PYTHON = sys.executable


def failure_to_join(address, rank, timeout, delay=0):
    time.sleep(delay)
    with pytest.raises(epic.EpicError) as caught:
        epic.connect(rank=rank, size=3, group="a", manager=address, timeout=timeout)
    return str(caught.value)


def test_only_the_rank_that_never_came_is_blamed(cluster):
    address = cluster().address
    errors = on_ranks(lambda rank: failure_to_join(address, rank, timeout=1 + 2 * rank), [0, 1])
    assert errors == ["rank 2 did not join within 1 s", "rank 2 did not join within 3 s"]
    assert "ranks 0, 1 had joined, but gave up waiting" in failure_to_join(address, 2, timeout=0.5)


MANY_GROUPS = """import epic, numpy, resource
try:
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    comm = epic.connect(timeout=5)
    groups = []
    for _ in range(30):
        groups.append(comm.subgroup(range(comm.size)))
        groups[-1].allreduce(numpy.ones(9))
except epic.EpicError as error:
    raise SystemExit(error)
"""


@pytest.mark.parametrize("can_raise", [True, False])
def test_a_fabric_that_is_short_of_descriptors(can_raise):
    limits = 64, resource.getrlimit(resource.RLIMIT_NOFILE)[1] if can_raise else 64
    command = "launch", "--ranks", 4, "--grace", "1s", "--", PYTHON, "-c", MANY_GROUPS
    done = epicc(*command, status=int(not can_raise), open_files=limits)
    assert ("the local fabric cannot take another connection: Too many open files" in done.stderr) != can_raise
    assert "hardware" not in done.stderr


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("mtu 1500", "up", "the MTU of eth1 is 1500, but the group's packets need 4144"),
        ("up", "mtu 1500", "the MTU of eth1 is 1500, but the group's packets need 4144"),
        ("up", "down", "this host cannot send: Network is down"),
    ],
)
def test_an_interface_that_cannot_carry_the_packets(before, after, cause):
    need_mininet()
    script = f"""import epic, numpy, os
try:
    os.system("ethtool -K eth1 tx-udp-segmentation off; ip link set eth1 {before}")
    with epic.connect(timeout=60) as comm:
        comm.barrier()
        os.system("ip link set eth1 {after}")
        comm.allreduce(numpy.ones(100000, "i"), timeout=2)
except epic.EpicError as error:
    raise SystemExit(error)"""
    done = epicc("launch", "--ranks", 3, "--on", "mininet", "--", PYTHON, "-c", script, status=1)
    assert done.stderr.count(cause) >= 3


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_agents_that_are_down(number, tmp_path):
    (tmp_path / "f.epic").write_text(ROOM_FOR_TWO)
    with service("fabric", tmp_path / "f.epic", env=os.environ | {"TMPDIR": str(tmp_path)}) as (fabric, agents):
        options = "--agents", agents, "--state", tmp_path / "state", "--listen", "127.0.0.1:0"
        with service("manager", tmp_path / "f.epic", *options) as (_, address):
            fabric.send_signal(number)
            try:
                errors = [epicc("manager", "status", "--manager", address, status=2).stderr]
                errors += on_ranks(lambda rank: failure_to_join(address, rank, timeout=10))
            finally:
                fabric.kill()
    assert all("no answer from the agents" in error for error in errors), errors


def test_certificates(manage, tmp_path):
    (key, certificate), (_, other) = certify(tmp_path), certify(tmp_path, "other")
    (tmp_path / "text").write_text("hello")

    def error(address, trusted):
        environment = os.environ | {"EPIC_MANAGER_CA": str(trusted)}
        return epicc("manager", "status", "--manager", address, env=environment, status=2).stderr

    with manage("127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key) as (manager, address):
        assert "other.pem (EPIC_MANAGER_CA) does not vouch for the manager" in error(address, other)
        assert "own.pem (EPIC_MANAGER_CA) does not vouch" in error(
            address.replace("127.0.0.1", "localhost"), certificate
        )
        assert "text holds none in PEM" in error(address, tmp_path / "text")
        assert "EPIC_MANAGER_CA must name a certificate: cannot read" in error(address, tmp_path / "none")
        assert "if it has TLS, set EPIC_MANAGER_CA" in error(address, "")
    mismatched = [str(other) if each == str(certificate) else each for each in manager.args[3:]]
    assert "are not a certificate and its unencrypted key" in epicc(*mismatched, status=2).stderr


@pytest.mark.parametrize("on", ["local", "mininet"])
def test_an_odd_temporary_directory(on, tmp_path_factory):
    if on == "mininet":
        need_mininet()
    environment = os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("a %41#?"))}
    script = "import epic; epic.connect(timeout=20).barrier()"
    assert not epicc("launch", "--ranks", 2, "--on", on, "--", PYTHON, "-c", script, env=environment).stderr


def reason(text, index=0, switch="s"):
    return explain(compile_text(text).plan)[index].switches[switch].reason


def star(hosts, switch="", link=""):
    return f"fabric f {{ switch s {switch} host h[{hosts}] link h[*] -- s {link} }}\n"


def test_why_a_collective_stays_on_the_hosts():
    groups = "".join(
        f"group g{n} = h[{4 * n}:{4 * n + 4}] collective c{n} = allreduce(sum) of int32[8Mi] over g{n}\n"
        for n in range(3)
    )
    crowded = star(12, "{ memory = 1MiB }", "{ rate = 400Gbps }") + groups
    assert reason(crowded, 2) == "earlier groups took the memory of s"
    small = star(12, "{ memory = 64KiB }", "{ rate = 400Gbps }") + groups
    assert "since the memory allows only a window of" in reason(small)
    floats = "group g = h[*] collective c = allreduce(sum) of float32[1Mi] over g { tolerance = 1e-9 }"
    assert "more than the tolerance of 1e-09" in reason(star(8) + floats)
    assert "more than the tolerance" in reason(
        "fabric f = clos(leaves = 2, hosts = 4, spines = 1)" + floats.replace("h[", "host["), 0, "leaf0"
    )
    assert "cannot multiply" in reason(star(8) + "group g = h[*] collective c = allreduce(prod) of int32[1Mi] over g")


def test_a_link_is_planned_at_the_rate_of_its_tofino_port(tmp_path):
    calls = "group g = h[*] collective c = allreduce(sum) of int32[1Mi] over g"
    (tmp_path / "fast.epic").write_text(star(8, ": tofino", "{ rate = 400Gbps }") + calls)
    (tmp_path / "right.epic").write_text(star(8, ": tofino") + calls)
    fast, right = (epicc("explain", tmp_path / f"{name}.epic", "--json") for name in ("fast", "right"))
    assert (fast.stdout, right.stderr) == (right.stdout, "")
    assert fast.stderr == "warning: the ports of s carry 100Gbps, so their links of 400Gbps are planned at that rate\n"
    faster = epic.compile(tmp_path / "right.epic").with_rate(400e9)
    assert {link.wire.rate for link in faster.plan.fabric.links} == {100e9}


def test_one_rank_can_be_timed():
    results = json.loads(epicc("bench", "--ranks", 1, "--sizes", "0,4KiB", "--json").stdout)["results"]
    assert [(each["bus_bandwidth"], each["wrong"]) for each in results] == [(0, 0)] * 2


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("fabric links 0 b_port", "has a port -1"),
        ("routes leaf0 0 ports 0", "which it has not linked"),
        ("groups 0 trees 0 edges 0 child_source_port", "bad source port"),
        ("groups 0 everyone source_ports 0", "bad source port"),
        ("groups 0 side_qpn", "queue-pair number"),
        ("groups 0 trees 0 aggregators 0 first_slot", "negative place"),
    ],
)
def test_a_plan_with_a_negative_number(place, cause, tmp_path):
    epic.compile(EXAMPLES / "pod.epic").write(tmp_path)
    part = plan = json.loads((tmp_path / "plan.json").read_text())
    *path, last = (int(key) if key.isdigit() else key for key in place.split())
    for key in path:
        part = part[key]
    part[last] = -1
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    assert cause in epicc("trace", tmp_path, status=2).stderr
