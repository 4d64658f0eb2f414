"""Runs a job through an agent that has a token, TLS and a processor. The manager reaches it on loopback.

Run it as root, in network, mount and PID namespaces of its own, in a directory that has the certificates `own` and
`other`. Its argument is the switch's kind: `engine` on real BMv2, or `tofino2` behind the stand-in driver.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

KIND, EPICC, MANAGER = sys.argv[1], [sys.executable, "-m", "epic"], f"unix:{Path.cwd()}/manager"
MODE = {"engine": "terminated", "tofino2": "augmented"}[KIND]
SPEC = f"""fabric f {{ switch s : {KIND} {{ address = "203.0.113.1" }}  host h[2]
    link h[*] -- s {{ address = "192.0.2.10/24", gateway = "192.0.2.1", mtu = 1500, rate = 1Gbps }} }}
group g = h[*]  collective c = barrier over g"""
ADDING = """
import epic, numpy, os, time
with epic.connect(timeout=120) as comm:
    assert (comm.allreduce(numpy.arange(9000, dtype="int32") * (1 + comm.rank)) == numpy.arange(9000) * 3).all()
    print(comm.uses_switches, flush=True)
    input()
"""


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


def start(*command, **environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, text=True, env=os.environ | environment, **pipes)


def cable(port, far, namespace=""):
    ip(f"link add eth{port} mtu 9000 up type veth peer name {far} mtu 9000 {namespace and 'netns'} {namespace}")
    prefix = ["ip", "netns", "exec", namespace] if namespace else []
    subprocess.run([*prefix, "ip", "link", "set", far, "up"], check=True)
    for command in ([*prefix, "ethtool", "-K", far], ["ethtool", "-K", f"eth{port}"]):
        subprocess.run([*command, "tx", "off", "gso", "off", "gro", "off"], check=True, capture_output=True)


def manager(token, certificate):
    guards = "--agents-token-file", token, "--agents-ca", certificate
    return [*EPICC, "manager", "f.epic", "--mode", MODE, "--agents", address, "--listen", MANAGER, *guards]


def refusal(*guards):
    done = subprocess.run(manager(*guards), capture_output=True, text=True, timeout=120)
    assert done.returncode
    return done.stderr


subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
ip("link set lo up")
for name, text in {"f.epic": SPEC, "token": "secret\n", "wrong": "guess\n"}.items():
    Path(name).write_text(text)
for number in range(2):
    ip(f"netns add h{number}")
    cable(number + 1, "eth0", f"h{number}")
    ip(f"-n h{number} address add 192.0.2.{10 + number}/24 dev eth0")
    ip(f"-n h{number} route add default via 192.0.2.1")
cable(510, "cpu0")

serving = [
    "agent",
    "f.epic",
    "--switch",
    "s",
    "--processor",
    "cpu0",
    "--token-file",
    "token",
    "--tls-cert",
    "own.pem",
    "--tls-key",
    "own.key",
]
if KIND == "engine":
    ports = [word for port in (1, 2, 510) for word in ("-i", f"{port}@eth{port}")]
    switch = start("simple_switch_grpc", "--no-p4", *ports, "--", "--grpc-server-addr", "127.0.0.1:9559")
    agent = start(*EPICC, *serving, "--p4runtime", "127.0.0.1:9559")
else:
    agent = start(sys.executable, "-m", "tests.programs.stand_in_tofino", *serving, "--bfrt", "127.0.0.1:50052")
address = agent.stdout.readline().removeprefix("Agent at ").strip()
assert address.startswith("127.0.0.1:")

assert "the token is missing or wrong: give --agents-token-file" in refusal("wrong", "own.pem")
assert "other.pem (--agents-ca) does not vouch for the agents" in refusal("token", "other.pem")
running = start(*manager("token", "own.pem"))
assert running.stdout.readline().startswith("Listening at")

job = {"EPIC_MANAGER": MANAGER, "EPIC_JOB": "job", "WORLD_SIZE": "2"}
ranks = [start("ip", "netns", "exec", f"h{n}", sys.executable, "-c", ADDING, RANK=str(n), **job) for n in range(2)]
assert [rank.stdout.readline() for rank in ranks] == ["True\n"] * 2
status = json.load(start(*EPICC, "manager", "status", "--manager", MANAGER, "--json").stdout)
assert [group["switches"] for group in status["groups"]] == [{"s": MODE}] and not status["fallbacks"]
assert status["switches"]["s"]["packets"] >= 2 * 9000 * 4 // 1024
deadline = time.monotonic() + 60
while KIND == "tofino2" and not Path("ticked").exists():
    assert time.monotonic() < deadline, "the switch has had nothing from the packet generator"
    time.sleep(0.05)
for rank in ranks:
    rank.communicate("\n", 120)
    assert rank.returncode == 0
print("done")
