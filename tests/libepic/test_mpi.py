"""MPI programs under the preload, judged by Open MPI itself."""

import json
import os
import subprocess
import sys
from collections import Counter
from typing import NamedTuple

import pytest

from epic.runtime.binding import generated_directory
from epic.support import native
from tests.support.common import ROOT, epicc, need

PROGRAMS = ROOT / "tests" / "programs"
MPIRUN = ["mpirun", "--oversubscribe", "-n", "3", "--mca", "mpi_yield_when_idle", "1"]
MPIRUN += ["--allow-run-as-root"] * (os.geteuid() == 0)
DONE = "done\n" * 3
IN_SWITCHES = ""


class Outcome(NamedTuple):
    stdout: str
    stderr: str
    packets: int
    calls: Counter
    """By collective, and why they were not in the switches."""
    report: dict


@pytest.fixture(scope="module")
def preload():
    need(tools=["mpirun", "mpicc"])
    return ["-x", f"LD_PRELOAD={epicc('flags', '--preload').stdout.strip()}"]


@pytest.fixture(scope="module")
def build(preload, tmp_path_factory):
    def compiled(source, *flags, compiler="mpicc"):
        program = tmp_path_factory.mktemp("mpi") / "program"
        subprocess.run([compiler, PROGRAMS / source, "-o", program, *flags], check=True)
        return program

    return compiled


@pytest.fixture(scope="module")
def corners(build):
    return build("mpi_corners.c", "-rdynamic", epicc("flags").stdout.split()[0], "-ldl", "-pthread")


@pytest.fixture
def launch(preload, tmp_path):
    def run(*arguments, mode="translated", preload=preload, **options):
        fabric, path = ("--ranks", 3, "--mode", mode, "--once"), tmp_path / "report.json"
        done = epicc("launch", "--report", path, *fabric, "--", *MPIRUN, *preload, *arguments, **options)
        report, calls = json.loads(path.read_text()), Counter()
        assert report["groups"] == []
        for each in report["calls"]:
            calls[each["collective"], each.get("why", "")] += each["count"]
        packets = sum(switch["packets"] for switch in report["switches"].values())
        return Outcome(done.stdout, done.stderr, packets, calls, report)

    return run


def without_preload(*command):
    return subprocess.run([*MPIRUN, *command], capture_output=True, text=True, check=True, timeout=300).stdout


def on_rank_1(command, *program):
    return "sh", "-c", f'[ "$OMPI_COMM_WORLD_RANK" = 1 ] && {command}; exec "$@"', "sh", *program


def test_python_gives_the_same_results_with_the_preload(launch):
    need(modules=["mpi4py"])
    program = sys.executable, PROGRAMS / "mpi_calls.py"
    plain, done = without_preload(*program), launch(*program)
    assert done.stdout == plain and len(plain.split()) == 3 and done.packets > 500


@pytest.mark.slow
def test_every_collective_leaves_the_bytes_that_open_mpi_leaves_under_sanitizers(build, launch):
    """The preload's sources are built into the program, so that the library need not be built again."""
    plain = sorted(without_preload(build("mpi_sweep.c")).splitlines())
    flags = ["-g1", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    flags += [*native.include_flags([native.CORE, generated_directory()]), *native.c_sources([native.MPI])]
    program = build("mpi_sweep.c", *flags, *epicc("flags").stdout.split())
    done = launch("-x", "ASAN_OPTIONS=detect_leaks=0", "-x", "EPIC_MPI_ALLTOALL=epic", program, preload=())
    assert sorted(done.stdout.splitlines()) == plain and len(plain) == 8 * 88
    each = {"allreduce": 2, "reduce": 1, "reduce_scatter": 3, "broadcast": 1, "allgather": 1, "barrier": 1}
    expected = {(name, IN_SWITCHES): 24 * count for name, count in each.items()}
    assert done.calls == expected | {("alltoall", "switches do not run alltoall"): 48}


def test_mpi_keeps_its_promises_with_the_preload(corners, launch):
    """Of each pair of cases, the first runs while the ranks join."""
    cases = "progress", "progress", "relay", "relay", "fallback", "forms", "datatypes", "later_errors", "errors"
    done = launch(corners, *cases)
    assert done.stdout == DONE and done.calls["allreduce", IN_SWITCHES] >= 2 + 4 + 2 + 9
    assert "rank 0: MPI_Allgather sends another number of bytes" in done.stderr and "rank 0 has aborted" in done.stderr
    assert "rank 0 has allreduce(sum) of int32[2]" in done.stderr


@pytest.mark.slow
def test_thousands_of_communicators_share_one_group(corners, launch):
    done = launch("-x", "EPIC_LOG=info", corners, "many_at_once", "many_in_turn", "freed_early", "crossed")
    assert done.stdout == DONE and done.stderr.count("rank 0 of 3 has joined") == 1
    assert done.calls == {
        ("allreduce", IN_SWITCHES): 4003,
        ("allreduce", "it is nonblocking, and its communicator has no private copy"): 1,
        ("broadcast", IN_SWITCHES): 1,
    }
    assert done.stderr.count("ranks disagree about call 4004") == 3


@pytest.mark.soak
def test_a_busy_communicator_evicts_an_idle_group(corners, launch):
    done = launch("-x", "EPIC_MPI_GROUPS=1", corners, "eviction", "relay")
    refused = "a rank is in EPIC_MPI_GROUPS groups already"
    assert (done.stdout, done.calls) == (DONE, {("allreduce", IN_SWITCHES): 344, ("allreduce", refused): 256 + 2})


@pytest.mark.slow
def test_ranks_decide_alike_whatever_their_threads_orders_and_devices(build, corners, launch):
    """In one run, so that the cases can reuse each other's groups."""
    library = build("mpi_cuda.c", "-shared", "-fPIC", compiler="cc")
    library.rename(library.with_name("libcuda.so.1"))
    done = launch(*on_rank_1(f"export LD_LIBRARY_PATH={library.parent}", corners, "threads", "orders", "devices"))
    assert done.stdout == DONE
    assert done.calls == {
        ("allreduce", IN_SWITCHES): 300 + 3 + 4,
        ("allreduce", "a rank's buffer is on a device"): 4,
        ("broadcast", "a rank's buffer is on a device"): 1,
        ("allreduce", "switches do not run MPI_Scan"): 2,
    }


@pytest.mark.slow
def test_fortran_in_its_three_bindings(build, launch):
    need(tools=["mpif90", "gfortran"])
    flags = "-ffree-line-length-none", "-fallow-argument-mismatch", "-w"
    done = launch(build("mpi_fortran.F90", *flags, compiler="mpif90"))
    assert done.stdout == DONE
    assert [done.calls[name, IN_SWITCHES] for name in ("reduce_scatter", "broadcast", "barrier")] == [3, 3, 3]
    assert sum(each["count"] for each in done.report["calls"] if each["collective"] == "allreduce") == 6


def test_open_mpi_5_keeps_the_call_whose_request_its_fortran_binding_writes_into(corners, launch):
    done = launch(*on_rank_1("export MPI_RELEASE=5.0.10", corners, "scattered_sums"))
    left = "MPI_Ireduce_scatter is taken only before Open MPI 5"
    assert (done.stdout, done.calls) == (DONE, {("reduce_scatter", IN_SWITCHES): 1, ("reduce_scatter", left): 1})


def test_without_switches_every_call_is_mpis_and_is_reported(corners, launch):
    done = launch("-x", "EPIC_LOG=info", corners, "relay", "forms", "left_to_mpi", mode="host")
    assert (done.stdout, done.packets) == (DONE, 0)
    assert {(*map(each.get, ("collective", "type", "count", "bytes", "why")),) for each in done.report["calls"]} == {
        ("allreduce", "int32", 11, 44, "the group has no place in the switches"),
        ("allreduce", "int32", 1, 12, "its communicator has one rank"),
        ("allreduce", "int32", 1, 12, "switches lack its MPI operator"),
        ("alltoall", "uint8", 1, 12, "switches do not run alltoall"),
        ("allgather", "uint8", 1, 12, "switches do not run MPI_Gather"),
    }
    (line,) = [each for each in done.stderr.splitlines() if "on the hosts, since" in each]
    assert "11 calls on the hosts, since the group has no place in the switches (11 allreduce of int32" in line


def test_a_call_times_out_when_it_is_told_to(corners, launch):
    done = launch("-x", "EPIC_MPI_TIMEOUT=1.5", corners, "absence")
    assert done.stdout == DONE and "timed out after 1.5 s without progress: rank 2" in done.stderr


def test_mpi_runs_by_itself_if_one_rank_has_no_manager(corners, launch):
    done = launch(*on_rank_1("unset EPIC_MANAGER", corners, "datatypes", "relay"))
    assert (done.stdout, done.packets) == (DONE, 0)
    assert "rank 1 leaves all collectives to MPI: EPIC_MANAGER or EPIC_JOB is not set" in done.stderr


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("EPIC_MPI_GROUPS=1.5", "EPIC_MPI_GROUPS must be a whole number from 1 to 256"),
        ("EPIC_MPI_BUFFERS=gpu", "EPIC_MPI_BUFFERS must be any or host"),
        ("EPIC_JOIN=false", "a communicator's collectives to MPI: `epicc join` gave no answer"),
    ],
)
def test_mpi_runs_by_itself_and_says_why_once(setting, complaint, preload, corners):
    settings = [word for each in ("EPIC_MANAGER=unused", "EPIC_JOB=job", setting) for word in ("-x", each)]
    command = [*MPIRUN, *preload, *settings, corners, "relay", "datatypes", "orders"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    assert done.stdout == DONE and done.stderr.count(complaint) == 3
