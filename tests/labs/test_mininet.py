import json
import multiprocessing
import os
import resource
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from scapy.utils import RawPcapReader

import epic
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.lab import run_jobs
from epic.labs.mininet.processes import Remote, visiting_network
from epic.labs.settings import Faults, Settings
from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong
from epic.tools.bench.peers import peer_network
from tests.support.common import DATA, EPICC, EXAMPLES, GOLDEN, compile_text, epicc, need, need_mininet, run_right
from tests.support.frames import has_valid_icrc


@pytest.fixture(autouse=True)
def _mininet():
    need_mininet()


def test_two_lossy_runs_at_once_give_the_simulators_bits():
    bundles = [epic.compile(EXAMPLES / f"{name}.epic") for name in ("allreduce", "pod")]
    with ThreadPoolExecutor() as pool:
        emulated = list(pool.map(partial(run_right, on="mininet", faults=Faults(0.01, 0.01, 0.01)), bundles))
    for bundle, outcomes in zip(bundles, emulated, strict=True):
        assert outcomes["gradients"].retransmissions > 0
        for name, simulated in run_right(bundle).items():
            assert outcomes[name].outputs.tobytes() == simulated.outputs.tobytes()


def test_the_capture_holds_valid_roce(tmp_path):
    epicc("run", DATA / "short.epic", "--on", "mininet", "--pcap", tmp_path / "run.pcap")
    frames = [frame for frame, _ in RawPcapReader(str(tmp_path / "run.pcap"))]
    assert len(frames) > 100 and all(map(has_valid_icrc, frames))


def test_a_rank_that_never_arrives_is_named():
    done = epicc("run", EXAMPLES / "pod.epic", "--on", "mininet", "--absent", 6, "--timeout", 3, status=1)
    assert "rank 6 does not answer" in done.stderr


def processes_with(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path.parent.name] * (marker.encode() in path.read_bytes())
        except OSError:
            continue
    return found


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_nothing(number, tmp_path):
    command = [*EPICC, "run", EXAMPLES / "pod.epic", "--on", "mininet", "--absent", "0", "--pcap", tmp_path / "p"]
    interfaces, marker = socket.if_nameindex(), f"TMPDIR={tmp_path}"
    process = subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}, stderr=subprocess.PIPE, text=True)
    while len(processes_with(marker)) < 25:
        assert process.poll() is None
        time.sleep(0.1)
    process.send_signal(number)
    assert (process.communicate(timeout=60)[1], process.returncode) == ("", 128 + number)
    assert (processes_with(marker), os.listdir(tmp_path), socket.if_nameindex()) == ([], [], interfaces)


class Talker:
    """Ordinary TCP, one connection after another, until told to stop."""

    def __init__(self, address, flag):
        self._address, self._flag = (address, 5001), flag

    def listen(self):
        self._server = socket.create_server(self._address)

    def serve(self):
        while True:
            with self._server.accept()[0] as link:
                link.sendall(link.makefile("rb").read()[::-1])

    def talk(self):
        exchanges, message = 0, os.urandom(50000)
        while exchanges < 8 or not self._flag.exists():
            with socket.create_connection(self._address, timeout=60) as link:
                link.sendall(message)
                link.shutdown(socket.SHUT_WR)
                assert link.makefile("rb").read() == message[::-1]
            exchanges += 1
        return exchanges


def run_beside_tcp(bundle, jobs, flag):
    emulation = Emulation(bundle, Settings())
    talker = partial(Talker, bundle.plan.addresses["node7"], flag)
    server, client = (Remote.fork(host, emulation.network.pid(host), talker) for host in ("node7", "node0"))
    server.ask(Talker.listen)
    for remote in (server, server, client):
        remote.reply()
    server.ask(Talker.serve)
    client.ask(Talker.talk)
    outcomes = run_jobs(emulation, jobs)
    flag.touch()
    return outcomes, client.reply()


def test_tcp_is_routed_while_a_collective_runs(tmp_path):
    bundle = epic.compile(EXAMPLES / "pod.epic")
    jobs = make_jobs(bundle.plan, {}, 0)
    Emulation.prepare(bundle)
    outcomes, exchanges = isolated(run_beside_tcp, bundle, jobs, tmp_path / "done")
    assert exchanges >= 8
    assert [count_wrong(bundle.plan, job, each.outputs) for job, each in zip(jobs, outcomes, strict=True)] == [0, 0]


def run_on_every_host(bundle, program):
    network = Emulation(bundle, Settings()).network
    commands = [
        ["mnexec", "-a", str(network.pid(host)), program, str(rank)]
        for rank, host in enumerate(bundle.plan.groups[0].hosts)
    ]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    return [(process.communicate(timeout=120)[0], process.returncode) for process in processes]


def test_a_c_program_on_the_shim_under_sanitizers(tmp_path):
    bundle, host = epic.compile(EXAMPLES / "pod.epic"), tmp_path / "host"
    bundle.write(tmp_path)
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["make", "-sC", host, "libepicshim.a", f"CFLAGS={' '.join(flags)}"], check=True)
    sources = [EXAMPLES / "allreduce.c", host / "libepicshim.a"]
    subprocess.run(
        ["cc", *flags, "-Wall", "-Wextra", "-Werror", f"-I{host}", *sources, "-pthread", "-o", host / "main"],
        check=True,
    )
    Emulation.prepare(bundle)
    assert isolated(run_on_every_host, bundle, host / "main") == [("gradients[1000] = 36000\n", 0)] * 8


def test_bench_runs_the_peers_on_the_same_fabric():
    need(tools=["mpirun"], modules=["torch", "mpi4py"])
    arguments = ["--peers", "gloo,mpi", "--rate", "1Gbps", "--sizes", "64KiB", "--repeats", 1, "--json"]
    results = json.loads(epicc("bench", GOLDEN / "ir" / "two_racks.epic", *arguments).stdout)["results"]
    assert [(each["library"], each["ranks"], each["wrong"]) for each in results] == [
        ("epicc", 4, 0),
        ("gloo", 4, 0),
        ("mpi", 4, 0),
    ]
    assert results[0]["speedup"] == min(each["seconds"] for each in results[1:]) / results[0]["seconds"]


def packets_through_spines(plan):
    network, (a, b) = peer_network(plan, Settings()), plan.fabric.hosts
    with visiting_network(network.pid(b)):
        receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    receiver.bind(("", 5000))
    receiver.settimeout(30)
    for _ in range(60):
        with visiting_network(network.pid(a)), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.sendto(bytes(1000), (plan.addresses[b], 5000))
        receiver.recv(1000)
    counts = (Path(f"/proc/{network.pid(spine)}/net/dev").read_text() for spine in ("spine0", "spine1"))
    return [sum(int(line.split()[1]) for line in text.splitlines() if "eth" in line) // 1000 for text in counts]


def test_the_peers_get_every_path():
    spec = "fabric f = clos(leaves = 2, hosts = 1, spines = 2)  group g = host[*]  collective c = barrier over g"
    assert min(isolated(packets_through_spines, compile_text(spec).plan)) > 10


def run_twice(bundle, jobs):
    emulation = Emulation(bundle, Settings(timeout=3))
    first = run_jobs(emulation, jobs)
    for process in multiprocessing.active_children():
        if process.pid not in {service.pid for service in emulation.network.services}:
            process.kill()
    return first, run_jobs(emulation, jobs)


def test_a_switch_never_answers_a_new_run_with_the_last_ones_sums():
    bundle = compile_text("group g = 3 ranks\ncollective c = allreduce(sum) of int32[8] over g", mode="translated")
    Emulation.prepare(bundle)
    (first,), (second,) = isolated(run_twice, bundle, make_jobs(bundle.plan, {}, 0))
    assert first.ok and len(second.errors) == 3 and all("earlier run" in error for error in second.errors.values())


def test_the_users_shell_settings_and_file_limit_neither_harm_nor_are_harmed(tmp_path):
    history = tmp_path / "history"
    history.write_text("a command\n" * 2000)
    (tmp_path / "spec.epic").write_text("group g = 8 ranks\ncollective c = barrier over g")
    shell = {"HISTFILE": str(history), "PROMPT_COMMAND": "echo hello"}
    few_files = 40, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    epicc("run", tmp_path / "spec.epic", "--on", "mininet", env=os.environ | shell, open_files=few_files)
    assert history.read_text() == "a command\n" * 2000
