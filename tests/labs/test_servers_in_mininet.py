"""Servers and reducers on real packet sockets, also with the programs that a bundle holds."""

import subprocess
from pathlib import Path

import pytest

from epic.emit.bundle import Bundle
from epic.labs.mininet import emulation
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.isolation import isolated
from epic.labs.mininet.lab import run_jobs
from epic.labs.settings import Faults, Settings
from epic.labs.wiring import processor_node
from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong
from tests.support.common import EXAMPLES, compile_text, need_mininet, run_right

RAILS, REDUCERS = ((EXAMPLES / f"{name}.epic").read_text() for name in ("rails", "reducers"))
ADDRESSED = """fabric f { switch s : plain  host h[3]  host r : reducer
    link h[*] -- s { address = "192.0.2.10/24", gateway = "192.0.2.1" }
    link r -- s { address = "198.51.100.9/24", gateway = "198.51.100.1", rate = 400Gbps } }
    group g = h[*]  collective c = allreduce(sum) of float32[50000] over g"""
THREADED = """fabric f { switch s : plain  host h[3] { stripes = 3 }  host r : reducer { threads = 3 }
    link h[*] -- s  link r -- s { rate = 400Gbps } }
    group g = h[*]  collective c = allreduce(sum) of int32[2Mi] over g"""
BESIDE_A_SWITCH = "group g = 3 ranks  collective c = allreduce(sum) of int32[50000] over g"


@pytest.fixture(autouse=True)
def _mininet():
    need_mininet()


@pytest.mark.parametrize("text", [RAILS, REDUCERS], ids=["rails", "reducers"])
def test_the_examples_give_the_simulators_bits(text):
    bundle = compile_text(text.replace("Mi]", "0000]"))
    emulated = run_right(bundle, on="mininet", faults=Faults(0.005, 0.01, 0.01))
    for name, simulated in run_right(bundle).items():
        assert emulated[name].outputs.tobytes() == simulated.outputs.tobytes()


def with_the_reducers_threads(bundle, jobs):
    """The outcomes, and the nanoseconds for which each thread ran meanwhile."""
    lab = Emulation(bundle, Settings(timeout=20))
    threads = list(Path(f"/proc/{lab.network.services[-1].pid}/task").glob("*/schedstat"))
    before = [int(each.read_text().split()[0]) for each in threads]
    outcomes = run_jobs(lab, jobs)
    return outcomes, [int(each.read_text().split()[0]) - start for each, start in zip(threads, before, strict=True)]


def test_a_reducers_threads_share_its_trees():
    bundle = compile_text(THREADED, mode="terminated")
    Emulation.prepare(bundle)
    (job,) = make_jobs(bundle.plan, {}, 0)
    (outcome,), work = isolated(with_the_reducers_threads, bundle, [job])
    assert not outcome.errors and not count_wrong(bundle.plan, job, outcome.outputs)
    assert sum(each > max(work) / 20 for each in work) == 3


def run_on_every_rank(bundle, program):
    network = Emulation(bundle, Settings()).network
    commands = ([*network.prefix(host), program, str(rank)] for rank, host in enumerate(bundle.plan.job_hosts))
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    return [(process.communicate(timeout=200)[0], process.returncode) for process in processes]


@pytest.mark.slow
def test_a_c_program_on_a_mesh_under_sanitizers(tmp_path):
    bundle, host = compile_text(RAILS.replace("Mi]", "0000]").replace("64Ki", "5000")), tmp_path / "host"
    bundle.write(tmp_path)
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["make", "-sC", host, "libepicshim.a", f"CFLAGS={' '.join(flags)}"], check=True)
    sources = [EXAMPLES / "mesh.c", host / "libepicshim.a"]
    subprocess.run(["cc", *flags, f"-I{host}", *sources, "-pthread", "-lm", "-o", host / "mesh"], check=True)
    Emulation.prepare(bundle)
    expected = [(f"tp {16 * (rank // 4) + 6}\ndp 120\n", 0) for rank in range(16)]
    assert isolated(run_on_every_rank, Bundle.read(tmp_path), host / "mesh") == expected


class NoProcessor:
    """Leaves the node to the bundle's own program."""

    def __init__(self, *_):
        pass


def run_with_own_processor(bundle, jobs, command):
    emulation.ProcessorNode = NoProcessor  # In a process of its own.
    lab = Emulation(bundle, Settings(timeout=20))
    prefix = lab.network.prefix(processor_node(lab.network.topology, command[1]))
    with subprocess.Popen([*prefix, *command], stdout=subprocess.PIPE, text=True) as process:
        try:
            return process.stdout.readline(), run_jobs(lab, jobs)
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("text", "choices", "words"),
    [
        (ADDRESSED, {}, ["r"]),
        pytest.param(BESIDE_A_SWITCH, {"target": "engine"}, ["switch0", "eth1"], marks=pytest.mark.slow),
        pytest.param(BESIDE_A_SWITCH, {"mode": "augmented"}, ["switch0", "eth1"], marks=pytest.mark.slow),
    ],
    ids=["reducer", "engine", "generator"],
)
def test_a_bundles_own_processor_serves(text, choices, words, tmp_path):
    bundle, host = compile_text(text, **choices), tmp_path / "host"
    bundle.write(tmp_path)
    subprocess.run(["make", "-sC", host, "epic-processor", "CFLAGS=-O0 -Werror"], check=True)
    usage = subprocess.run([host / "epic-processor", "nobody"], capture_output=True, text=True, timeout=60)
    assert usage.returncode == 2 and f"epic-processor {words[0]}" in usage.stderr
    Emulation.prepare(bundle)
    (job,) = make_jobs(bundle.plan, {}, 0)
    said, (outcome,) = isolated(run_with_own_processor, bundle, [job], [host / "epic-processor", *words])
    assert said == f"Serving {words[0]} on eth1\n" and job.choice.algorithm.uses_switches
    assert not outcome.errors and not count_wrong(bundle.plan, job, outcome.outputs)
