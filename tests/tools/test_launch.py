"""The libraries, under `epicc launch`."""

import json
import os
import subprocess
import sys

import pytest

from epic.runtime.buffers import view_of
from tests.support.common import EXAMPLES, FORCED, ROOT, epicc, need, need_mininet

PROGRAMS = ROOT / "tests" / "programs"
PYTHON = sys.executable


def launch(report, *arguments, **options):
    """What the command printed, and how many packets the switches took."""
    done = epicc("launch", "--report", report / "report.json", *arguments, **options)
    status = json.loads((report / "report.json").read_text())
    assert options.get("status") or status["groups"] == []
    return done, sum(switch["packets"] for switch in status["switches"].values())


@pytest.mark.parametrize("choices", FORCED, ids=lambda choices: choices["mode"])
def test_python(choices, tmp_path):
    flags = [word for name, value in choices.items() for word in (f"--{name}", value)]
    done, packets = launch(tmp_path, "--ranks", 3, "--loss", 0.01, *flags, "--", PYTHON, PROGRAMS / "buffers.py")
    assert done.stdout.count("done") == 3 and (packets > 300) == (choices["mode"] != "host")


@pytest.mark.parametrize("mode", ["translated", "augmented"])
def test_python_in_mininet(mode, tmp_path):
    need_mininet()
    done, packets = launch(
        tmp_path, "--ranks", 3, "--on", "mininet", "--mode", mode, "--", PYTHON, PROGRAMS / "buffers.py"
    )
    assert done.stdout.count("done") == 3 and packets > 300


@pytest.mark.parametrize(("flags", "printed"), [((), "default"), (("--tolerance", "ring"), "ring")])
def test_the_calls_of_training_in_python(flags, printed, tmp_path):
    command = PYTHON, PROGRAMS / "training_calls.py"
    done, _ = launch(tmp_path, "--ranks", 4, "--mode", "translated", *flags, "--", *command)
    assert done.stdout.split() == [printed] * 4
    assert ("note: with --tolerance ring, the job's allreduce(sum) of float16" in done.stderr) == (not flags)


def test_the_calls_of_training_in_c(tmp_path):
    program, fabric = tmp_path / "calls", ("--ranks", 4, "--mode", "translated", "--")
    flags = epicc("flags").stdout.split()
    subprocess.run(["cc", "-Wall", "-Werror", PROGRAMS / "training_calls.c", "-o", program, *flags], check=True)
    as_ring = os.environ | {"EPIC_TOLERANCE": "Ring"}
    for arguments, env, printed in (
        ((), None, "default"),
        ((), as_ring, "ring"),
        ((1,), as_ring, "default"),
        ((2,), None, "ring"),
    ):
        assert launch(tmp_path, *fabric, program, *arguments, env=env)[0].stdout.split() == [printed] * 4


def test_a_spec_that_names_ring_gives_it_to_the_job(tmp_path):
    assert launch(tmp_path, EXAMPLES / "training.epic", "--", "printenv", "EPIC_TOLERANCE")[0].stdout == "ring\n" * 8


def test_a_bad_tolerance_is_refused_before_anything_starts():
    command = "launch", "--ranks", 2, "--", "true"
    assert "'rink' is neither 'ring' nor" in epicc(*command[:1], "--tolerance", "rink", *command[1:], status=2).stderr
    assert "EPIC_TOLERANCE has a bad" in epicc(*command, env=os.environ | {"EPIC_TOLERANCE": "2"}, status=2).stderr


def test_a_spec_gives_the_fabric_and_the_ranks(tmp_path):
    script = "import epic, numpy\nwith epic.connect() as comm: assert comm.allreduce(numpy.ones(9, 'i'))[0] == 8"
    assert launch(tmp_path, EXAMPLES / "pod.epic", "--", PYTHON, "-c", script)[1] >= 10


def test_a_killed_rank_is_named(tmp_path):
    script = """import epic, numpy, os
with epic.connect() as comm:
    comm.barrier()
    comm.rank == 1 and os.kill(os.getpid(), 9)
    comm.allreduce(numpy.ones(9), timeout=2)"""
    done = subprocess.run(
        [PYTHON, "-m", "epic", "launch", "--ranks", "3", "--", PYTHON, "-c", script], capture_output=True, text=True
    )
    assert done.returncode == 1 and "rank 1 was ended by signal 9" in done.stderr
    assert done.stderr.count("timed out after 2 s without progress: rank 1 does not answer") == 2


@pytest.mark.parametrize(
    "call",
    [
        "broadcast(x)",
        "allreduce(x, 'max')",
        "allreduce(x.view('f'))",
        "allreduce(numpy.ones(900000, 'i'))",
        "reduce(x, root=1)",
    ],
)
def test_ranks_that_disagree_all_hear_of_it(call, tmp_path):
    usual = "reduce(x, root=2)" if "root" in call else "allreduce(x)"
    script = f"""import epic, numpy
x = numpy.ones(9, 'i')
with epic.connect() as comm:
    try: comm.{call} if comm.rank == 0 else comm.{usual}
    except epic.CollectiveError as error: print(error)"""
    assert (
        launch(tmp_path, "--ranks", 3, "--", PYTHON, "-c", script)[0].stdout.count("ranks disagree about call 1") == 3
    )


def test_c(tmp_path):
    subprocess.run(
        [
            "cc",
            "-Wall",
            "-Wextra",
            "-Werror",
            EXAMPLES / "connect.c",
            *epicc("flags").stdout.split(),
            "-o",
            tmp_path / "a",
        ],
        check=True,
    )
    done, packets = launch(tmp_path, "--ranks", 4, "--", tmp_path / "a")
    assert (done.stdout, packets >= 4) == ("sum 10\n" * 4, True)
    environment = {"WORLD_SIZE": "1", "EPIC_JOIN": f"{PYTHON} -m epic join", "PYTHONPATH": str(ROOT)}
    environment |= {name: os.environ[name] for name in ("HOME", "PATH", "EPICC_CACHE") if name in os.environ}
    assert (
        "EPIC_JOB is not set"
        in subprocess.run([tmp_path / "a"], env=environment, capture_output=True, text=True).stderr
    )


def test_torch_calls(tmp_path):
    need(modules=["torch"])
    assert launch(tmp_path, "--ranks", 3, "--", PYTHON, PROGRAMS / "torch_calls.py")[0].stdout.count("done") == 3


@pytest.mark.parametrize("script", ["train_ddp.py", "train_fsdp2.py"])
@pytest.mark.slow
def test_training_matches_gloo(script, tmp_path):
    need(modules=["torch"])
    import torch

    packets = {}
    for backend in ("gloo", "epic"):
        command = [PYTHON, EXAMPLES / script, "--backend", backend, "--save", tmp_path / backend]
        packets[backend] = launch(tmp_path, "--ranks", 3, "--mode", "translated", "--", *command)[1]
    # Each of 50 steps sends at least the middle layer's gradients: 16 packets from each of 3 ranks.
    assert packets["gloo"] == 0 and packets["epic"] > 50 * 16 * 3
    torch.testing.assert_close(torch.load(tmp_path / "epic"), torch.load(tmp_path / "gloo"), rtol=0, atol=1e-6)


def test_a_tensor_can_be_resized_after_a_call():
    need(modules=["torch"])
    import torch

    tensor = torch.zeros(4, 2).T
    view_of(tensor, writable=True).array[1] = 7
    assert tensor.tolist() == [[0] * 4, [7] * 4]
    tensor.untyped_storage().resize_(0)
