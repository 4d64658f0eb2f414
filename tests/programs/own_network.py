"""Builds a network with `ip` alone, runs agents, a manager and jobs on it as the manual says, and breaks things.

Run it as root, in network, mount and PID namespaces of its own, in an empty directory. Its arguments are `bridge` or
`bmv2`, the directory of the examples, and for how many seconds to take the training's speed. For each fault it prints
how long the job took to be back in the switches, and its speed then against that before the fault, as JSON.
"""

import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

EPICC, HERE = [sys.executable, "-m", "epic"], Path.cwd()
MANAGER, METRICS = f"unix:{HERE}/manager", "127.0.0.1:9790"
BRIDGED = """fabric f { switch tor : plain  host h[3]  host spare[2] : reducer
    link h[*] -- tor { address = "192.0.2.10/24", mtu = 1500, rate = 1Gbps }
    link spare[*] -- tor { address = "192.0.2.20/24", mtu = 1500, rate = 2Gbps } }"""
ROUTED = """fabric f { switch spine { address = "203.0.113.1" }  switch leaf[2] { address = "203.0.113.11" }  host h[3]
    link h[0:2] -- leaf[0] { address = "192.0.2.10/24", gateway = "192.0.2.1", mtu = 1500 }
    link h[2] -- leaf[1] { address = "198.51.100.10/24", gateway = "198.51.100.1", mtu = 1500 }
    link leaf[*] -- spine { cables = 2 } }"""
ADDING = """
import epic, numpy
with epic.connect(timeout=120) as comm:
    assert (comm.allreduce(numpy.arange(9000) * comm.rank) == numpy.arange(9000) * 3).all()
    print(comm.hosts[comm.rank], comm.uses_switches)
"""


def ip(namespace, words):
    subprocess.run(["ip", *(["-n", namespace] if namespace else []), *words.split()], check=True)


def start(namespace, *command, **environment):
    prefix = ["ip", "netns", "exec", namespace] if namespace else []
    return subprocess.Popen([*prefix, *command], stdout=subprocess.PIPE, text=True, env=os.environ | environment)


def cable(a, a_name, b, b_name, mtu=1500):
    ip(a, f"link add {a_name} mtu {mtu} type veth peer name {b_name} mtu {mtu} netns {b}")
    for namespace, name in ((a, a_name), (b, b_name)):
        ip(namespace, f"link set {name} up")
        if sys.argv[1] == "bmv2":  # It needs whole frames.
            assert start(namespace, "ethtool", "-K", name, "tx", "off", "gso", "off", "gro", "off").wait() == 0


def machines(*names):
    for name in names:
        ip("", f"netns add {name}")
        ip(name, "link set lo up")


def build_bridge():
    machines("tor", "h0", "h1", "h2", "spare0", "spare1")
    ip("tor", "link add br0 up type bridge")
    for host, number in {"h0": 10, "h1": 11, "h2": 12, "spare0": 20, "spare1": 21}.items():
        cable("tor", host, host, "eth0")
        ip("tor", f"link set {host} master br0")
        ip(host, f"address add 192.0.2.{number}/24 dev eth0")
    return {name: ("--host", name) for name in ("spare0", "spare1")}


def build_routed():
    machines("spine", "leaf0", "leaf1", "h0", "h1", "h2")
    for host, leaf, port, subnet, number in (
        ("h0", "leaf0", 1, "192.0.2", 10),
        ("h1", "leaf0", 2, "192.0.2", 11),
        ("h2", "leaf1", 1, "198.51.100", 10),
    ):
        cable(leaf, f"p{port}", host, "eth0")
        ip(host, f"address add {subnet}.{number}/24 dev eth0")
        ip(host, f"route add default via {subnet}.1")
    for port, (leaf, uplink) in enumerate((("leaf0", 3), ("leaf0", 4), ("leaf1", 2), ("leaf1", 3)), start=1):
        cable(leaf, f"p{uplink}", "spine", f"p{port}", 9000)
    return {name: ("--switch", name, "--p4runtime", "127.0.0.1:9559") for name in ("spine", "leaf0", "leaf1")}


def build_management():
    """For torchrun's own connections, as on most clusters."""
    ip("", "link add management up type bridge")
    for number in range(3):
        ip("", f"link add m{number} master management up type veth peer name eth1 netns h{number}")
        ip(f"h{number}", f"address add 198.18.0.{number + 1}/24 dev eth1")
        ip(f"h{number}", "link set eth1 up")


def start_switch(name):
    ports = [word for port in range(1, 4 if name == "leaf1" else 5) for word in ("-i", f"{port}@p{port}")]
    return start(name, "simple_switch_grpc", "--no-p4", *ports, "--", "--grpc-server-addr", "127.0.0.1:9559")


def serve(namespace, *arguments):
    process = start(namespace, *EPICC, *arguments)
    assert " at " in process.stdout.readline(), f"{arguments} did not start"
    return process


def start_agent(name):
    return serve(name, "agent", "f.epic", *devices[name], "--listen", f"unix:{HERE}/{name}")


def start_manager():
    agents = ",".join(f"unix:{HERE}/{name}" for name in devices)
    return serve("", "manager", "f.epic", "--agents", agents, "--listen", MANAGER, "--metrics", METRICS)


def fetch(path):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{METRICS}{path}", None, 60
        ) as page:
            return page.status, page.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, (fetch("/healthz"), status())
        assert all(each.poll() is None for each in trainers), "the training has failed"
        time.sleep(0.2)


def status():
    return json.loads(start("", *EPICC, "manager", "status", "--manager", MANAGER, "--json").communicate()[0])


def packets():
    found = re.findall(r'epicc_switch_packets_total{switch="(\w+)"} (.*)', fetch("/metrics")[1])
    return {name: float(count) for name, count in found}


def add_under_slurm(number):
    """Its ranks are numbered against the order of their hosts. Returns whether each used the switches."""
    slurm = {"SLURM_JOB_ID": str(number), "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3", "EPIC_MANAGER": MANAGER}
    ranks = [start(f"h{2 - rank}", sys.executable, "-c", ADDING, SLURM_PROCID=str(rank), **slurm) for rank in range(3)]
    hosts, used = zip(*(each.communicate(timeout=200)[0].split() for each in ranks), strict=True)
    assert hosts == ("h2", "h1", "h0")
    return set(used)


def kill(process):
    process.kill()
    process.wait()


def start_training():
    Path("gradients").write_bytes(bytes(4 << 20))
    Path("steps").touch()
    rendezvous = "--nnodes", "3", "--master-addr", "198.18.0.1", "--master-port", "29500"
    torchrun = sys.executable, "-m", "torch.distributed.run", *rendezvous
    script = Path(__file__).with_name("watched_training.py"), f"{sys.argv[2]}/train_ddp.py", "--steps", "1000000000"
    return [start(f"h{node}", *torchrun, "--node-rank", str(node), *script, EPIC_MANAGER=MANAGER) for node in range(3)]


def steps_since(moment):
    """When each ended, if it ran in the switches, and None if it did not."""
    lines = (line.split() for line in Path("steps").read_text().split("\n")[:-1])
    return [float(when) if used == "1" else None for when, used in lines if float(when) > moment]


def is_in_switches(since):
    latest = steps_since(since)[-3:]
    return len(latest) == 3 and all(latest) and f'epicc_switch_trees{{switch="{victim}"}} 1.0' in fetch("/metrics")[1]


def steps_a_second():
    """The switches' own counters must show the work."""
    before, moment = packets(), time.monotonic()
    time.sleep(float(sys.argv[3]))
    wait_for(lambda: len(steps_since(moment)) > 3)
    steps, after = steps_since(moment), packets()
    adding = devices.keys() - {"leaf1"}  # That has one host, and only routes.
    assert all(steps) and all(after[name] >= before[name] + len(steps) for name in adding), (steps, before, after)
    return 1 / statistics.median(later - earlier for earlier, later in itertools.pairwise(steps))


def restart_switch():
    kill(switches[victim])
    wait_for(lambda: fetch("/healthz")[0] == 503)
    switches[victim] = start_switch(victim)
    wait_for(lambda: fetch("/healthz")[0] == 200)


def restart_agent():
    """A reducer lives in its agent, and a switch goes on without one."""
    kill(agents[victim])
    wait_for(lambda: fetch("/healthz")[0] == 503)
    assert f'epicc_agent_up{{agent="unix:{HERE}/{victim}"}} 0.0' in fetch("/metrics")[1]
    moment = time.monotonic()
    wait_for(lambda: len(steps_since(moment)) > 3)
    assert is_bridged or all(steps_since(moment))
    agents[victim] = start_agent(victim)
    wait_for(lambda: fetch("/healthz")[0] == 200)


def restart_manager():
    global manager
    kill(manager)
    manager = start_manager()


def received(port):
    link = subprocess.run(["ip", "-n", "spine", "-j", "-s", "link", "show", port], capture_output=True, check=True)
    return json.loads(link.stdout)[0]["stats64"]["rx"]["bytes"]


def cut_link():
    """The one of leaf0's two that carries its sums. It goes silent, since BMv2 hangs if an interface goes down."""
    before, moment = {port: received(port) for port in ("p1", "p2")}, time.monotonic()
    wait_for(lambda: len(steps_since(moment)) > 2)
    port = max(before, key=lambda port: received(port) - before[port])
    for switch, end in (("spine", port), ("leaf0", {"p1": "p3", "p2": "p4"}[port])):
        assert start(switch, "tc", "qdisc", "add", "dev", end, "root", "pfifo", "limit", "0").wait() == 0


def survive(fault):
    speed, moment = steps_a_second(), time.monotonic()
    fault()
    mended = time.monotonic()
    wait_for(lambda: is_in_switches(mended))
    seconds = time.monotonic() - moment
    if is_bridged:  # Rank 0 speaks for only one of the stripes, and the other may have yet to change over.
        counted = packets()[victim]
        wait_for(lambda: packets()[victim] > counted + 100)
        seconds = time.monotonic() - moment
    return {"seconds": seconds, "speed": steps_a_second() / speed}


subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
ip("", "link set lo up")
is_bridged = sys.argv[1] == "bridge"
Path("f.epic").write_text((BRIDGED if is_bridged else ROUTED) + "group g = h[*]  collective c = barrier over g")
devices, victim = (build_bridge(), "spare0") if is_bridged else (build_routed(), "leaf0")
build_management()
switches = {} if is_bridged else {name: start_switch(name) for name in devices}
agents, manager = {name: start_agent(name) for name in devices}, start_manager()
assert fetch("/healthz") == (200, "ok\n")

trainers = start_training()
wait_for(lambda: is_in_switches(0))
faults = (restart_agent, restart_manager) if is_bridged else (restart_switch, restart_agent, restart_manager, cut_link)
recoveries = {fault.__name__: survive(fault) for fault in faults}
Path("stop").touch()
assert [each.wait(200) for each in trainers] == [0] * 3
trainers = []
assert re.search(r'epicc_job_bytes_total{epic_job="198.18.0.1:29500",path="switches"} [1-9]', fetch("/metrics")[1])

assert add_under_slurm(1) == {"True"}
if is_bridged:
    for name in devices:
        kill(agents[name])
    wait_for(lambda: fetch("/healthz")[1].count("\n") == 2)
    assert add_under_slurm(2) == {"False"}
    assert status()["fallbacks"][-1]["reason"].startswith("no agent is serving spare")
print(json.dumps(recoveries))
