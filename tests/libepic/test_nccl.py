"""The NCCL plugin, driven by a host that stands in for NCCL."""

import os
import re
import subprocess

import numpy as np
import pytest

from tests.support.common import epicc, need, need_mininet
from tests.support.nccl import OPS, SANITIZERS, TYPES, Communicator, host_command, launch_host

INTERNAL_ERROR, INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR = 3, 4, 5, 6
VERSIONS = range(8, 13)
IN_SWITCH = "--ranks", 2, "--mode", "translated"


def whole_numbers(ranks, count):
    """Small enough that every type adds and multiplies them exactly."""
    return np.random.default_rng(count).integers(0, 6, (ranks, count))


def add_each_kind(comm, count):
    comm.add("messages", np.random.default_rng(0).integers(0, 256, (comm.ranks, 10 * count)))
    comm.add("allreduce", whole_numbers(comm.ranks, count), "float32")
    comm.add("allgather", whole_numbers(comm.ranks, count))
    comm.add("reduce_scatter", whole_numbers(comm.ranks, comm.ranks * count), "int32")


def check_all(communicators, done):
    for comm in communicators:
        assert comm.results() == [0] * comm.ranks, done.stdout + done.stderr
        comm.check()


def packets(report):
    return sum(switch["packets"] for switch in report["switches"].values())


def test_it_exports_only_nccls_structs_and_needs_no_cuda():
    need(tools=["nm", "readelf"])
    _, plugin = host_command()
    names = subprocess.check_output(["nm", "-D", "--defined-only", "-j", plugin], text=True).split()
    assert set(names) == {f"nccl{kind}Plugin_v{version}" for kind in ("Net", "CollNet") for version in VERSIONS}
    dynamic = subprocess.check_output(["readelf", "-d", plugin], text=True)
    assert "NODELETE" in dynamic and not re.search("cuda|libepic", dynamic)
    assert "not both" in epicc("flags", "--nccl", "--preload", status=2).stderr


@pytest.mark.slow
def test_every_version_at_once_under_sanitizers(tmp_path):
    """Communicators of other members and orders than the job's, which connect at the same time, on a lossy fabric."""
    main = Communicator(tmp_path / "12", (0, 1, 2), net_channels=3)
    others = [
        Communicator(tmp_path / str(version), members, version, net_channels=1)
        for version, members in {8: (2, 0), 9: (1, 2), 10: (1, 0), 11: (0, 2)}.items()
    ]
    main.add("mistakes")
    for comm in (main, *others):
        add_each_kind(comm, 30_001)
    for comm in (main, others[0]):
        for count in (7, 50_001):  # One window holds all shares, or only pieces of some.
            comm.add("allgather", whole_numbers(comm.ranks, count), parts=2)
            comm.add("reduce_scatter", whole_numbers(comm.ranks, comm.ranks * count), "bfloat16", parts=2)
    fabric = "--ranks", 3, "--mode", "translated", "--loss", 0.005
    done, report = launch_host([main, *others], *fabric, flags=SANITIZERS)
    check_all([main, *others], done)
    assert report["groups"] == [] and packets(report) > 1000
    mistakes = {what: int(code) for what, code in re.findall(r"mistake: (.*): (\d)", done.stdout)}
    arguments = "device memory,float8,average,huge allreduce,window beyond,half an element,short parts,second device"
    assert mistakes == {
        **dict.fromkeys(arguments.split(","), INVALID_ARGUMENT),
        **dict.fromkeys(["foreign net handle", "foreign CollNet handle", "short buffer"], INVALID_USAGE),
        "wrong key": REMOTE_ERROR,
    }
    assert done.stdout.count("NCCL WARN NET/epic : ") == len(mistakes)
    assert "a message of 8 bytes came for a buffer of 7" in done.stdout and "cuts through an element" in done.stdout


def test_the_switch_does_the_work_of_many_requests_in_flight(tmp_path):
    comm = Communicator(tmp_path / "comm", (0, 1), channels=64)
    long = comm.add("allreduce", whole_numbers(2, 1_100_000), "int32")
    comm.add("allgather", whole_numbers(2, 200_001))
    comm.add("reduce_scatter", whole_numbers(2, 2 * 50_001), "float32")
    done, report = launch_host([comm], *IN_SWITCH)
    check_all([comm], done)
    assert comm.read(long, "peak", 0, "uint64") == 64
    assert done.stdout.count("run in the switches") == 1 and "WARN" not in done.stdout
    calls = {(each["collective"], each["path"]): each["bytes"] for each in report["calls"] if each["bytes"]}
    assert calls.keys() == {("allreduce", "switches"), ("broadcast", "switches"), ("reduce", "switches")}
    assert calls["allreduce", "switches"] >= 4_400_000 and packets(report) >= 2 * 4_400_000 / 4096


def test_every_type_and_operator_whatever_earlier_calls_left_in_the_staging_buffer(tmp_path):
    """NCCL pads a short allreduce with that, and in fixed point neighbours share a scale."""
    comm = Communicator(tmp_path / "comm", (0, 1), channels=1)
    for verb in ("allreduce", "reduce_scatter", "allgather"):
        for dtype, large, small in (("bfloat16", 256, 129 / 256), ("float32", 1024, 1 + 2**-20)):
            comm.add(verb, np.full((2, 512), large), dtype)
            comm.add("allreduce", np.full((2, 1), small), dtype)
    for dtype in TYPES:
        for op in OPS:
            rows = whole_numbers(2, 2 * 301) - (0 if dtype.startswith("u") else 3)
            comm.add("allreduce", rows, dtype, op)
            comm.add("reduce_scatter", rows, dtype, op)
    check_all([comm], launch_host([comm], *IN_SWITCH)[0])


def test_the_tolerance_is_ring_unless_another_is_named(tmp_path):
    """In 16-bit digits the switch takes about half as many packets."""
    taken, rows = [], np.random.default_rng(0).normal(size=(2, 1 << 17))
    for name, flags in (("unnamed", ()), ("default", ("--tolerance", "default"))):
        comm = Communicator(tmp_path / name, (0, 1), channels=8)
        task = comm.add("allreduce", rows, "bfloat16")
        taken.append(packets(launch_host([comm], *IN_SWITCH, *flags)[1]))
        exact = sum(comm.read(task, "in", rank, "bfloat16").astype(float) for rank in range(2))
        assert np.linalg.norm(comm.read(task, "out", 0, "bfloat16") - exact) < 2**-8 * np.linalg.norm(exact)
    assert taken[0] < 0.7 * taken[1]


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["death", pytest.param("abort", marks=pytest.mark.soak)])
@pytest.mark.parametrize("verb", ["allreduce", "messages"])
def test_the_others_get_an_error_when_a_rank_goes(verb, fate, tmp_path):
    is_net = verb == "messages"
    comm = Communicator(tmp_path / "comm", (0, 1), net_channels=2 * is_net, channels=9 * (not is_net))
    first = comm.add(verb, whole_numbers(2, 1000))
    comm.add(verb, whole_numbers(2, 2_000_000), fate=fate)
    # A net connection hears of it at once. Without that, the default timeout would outlast the test's.
    timeout = "" if is_net else "8"
    options = {"flags": SANITIZERS, "status": int(fate == "death"), "EPIC_NCCL_TIMEOUT": timeout}
    done, _ = launch_host([comm], *IN_SWITCH, "--grace", "100s", **options)
    comm.check([first])
    assert comm.results() == ([REMOTE_ERROR, None] if fate == "death" else [INTERNAL_ERROR, REMOTE_ERROR]), done.stdout
    assert re.search("WARN NET/epic : " + ("(sending|receiving): " if is_net else "CollNet: .*rank"), done.stdout)


@pytest.mark.slow
@pytest.mark.soak
def test_across_racks_whose_trunks_have_a_smaller_mtu(tmp_path):
    need_mininet()
    spec = tmp_path / "racks.epic"
    spec.write_text("""fabric f { switch top : bmv2  switch leaf[2] : bmv2  host h[2]
        link h[0] -- leaf[0]  link h[1] -- leaf[1]  link leaf[*] -- top { mtu = 1500 } }  group g = h[*]
        collective c = allreduce(sum) of float32[1Ki] over g""")
    comm = Communicator(tmp_path / "comm", (1, 0), net_channels=2)
    comm.add("mistakes")
    add_each_kind(comm, 30_001)
    done, report = launch_host([comm], spec, "--on", "mininet", "--mode", "translated", EPIC_NCCL_TIMEOUT="20")
    check_all([comm], done)
    assert packets(report) > 100


@pytest.mark.parametrize(
    ("variables", "code", "words"),
    [
        ({"EPIC_MANAGER": ""}, INVALID_USAGE, "EPIC_MANAGER is not set"),
        ({"EPIC_NCCL_TIMEOUT": "soon"}, INVALID_ARGUMENT, "must be a positive number of seconds, not 'soon'"),
        ({"EPIC_MANAGER": "unix:none", "EPIC_JOIN": "false"}, 2, "`epicc join` gave no answer"),
    ],
)
def test_it_declines_to_start_and_says_why(variables, code, words, tmp_path):
    comm = Communicator(tmp_path / "comm", (0,))
    command, environment = [*host_command(), comm.directory], os.environ | {"RANK": "0"} | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=True)
    assert comm.results() == [code] and re.search(f"WARN NET/epic : the plugin cannot be used: .*{words}", done.stdout)
