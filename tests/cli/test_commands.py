import json
import os
import subprocess
import sys

import numpy as np
import pytest

import epic
from epic.labs.lab import lab_named
from epic.labs.settings import Settings
from epic.labs.workload.jobs import make_jobs
from epic.tools.run import run
from tests.support.common import EXAMPLES, epicc

SPEC = EXAMPLES / "allreduce.epic"


def test_run_reads_and_writes_arrays(tmp_path):
    tokens = np.arange(4 * 1001, dtype=np.int32).reshape(4, -1) * 1000003
    np.savez(tmp_path / "in.npz", tokens=np.asfortranarray(tokens.astype(">i4")))
    report = json.loads(
        epicc("run", SPEC, "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz", "--json").stdout
    )
    assert report["ok"] and [each["name"] for each in report["collectives"]] == ["gradients", "tokens"]
    with np.load(tmp_path / "out.npz") as results:
        assert (results["tokens"] == tokens.sum(axis=0, dtype=np.int32)).all()
        assert results["gradients"].shape == (4, 262144)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"token": np.zeros((4, 1001), np.int32)}, "did you mean 'tokens'?"),
        ({"tokens": np.zeros((4, 1001))}, "holds float64, but the collective needs int32"),
        ({"tokens": np.zeros((3, 1001), np.int32)}, "needs (4, 1001)"),
        ({"tokens": np.array([{}], object)}, "Object arrays cannot be loaded"),
    ],
)
def test_bad_arrays_are_named_and_nothing_is_written(arrays, message, tmp_path):
    np.savez(tmp_path / "in.npz", **arrays)
    done = epicc(
        "run", SPEC, "--input", tmp_path / "in.npz", "--pcap", tmp_path / "p", "--output", tmp_path / "o", status=2
    )
    assert message in done.stderr and os.listdir(tmp_path) == ["in.npz"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.epic"], "cannot read missing.epic"),
        (["run", EXAMPLES], "not a compiled directory"),
        (["run", SPEC, "--loss", "5"], "for a percentage, write 1%"),
        (["run", SPEC, "--rate", "fast"], "not a rate"),
        (["run", SPEC, "--input", SPEC], "not an .npz file"),
        (["run", SPEC, "--output", "/missing/out.npz"], "cannot write /missing/out.npz"),
        (["run", SPEC, "--absent", "4"], "ranks 0 to 3"),
        (["bench", "--peers", "nccl"], "unknown peer 'nccl'"),
        (["bench", "--sizes", "6"], "not a whole number of float32"),
        (["bench", "--sizes", "1TiB"], "too much for"),
    ],
)
def test_bad_arguments(arguments, message):
    done = epicc(*arguments, status=2)
    assert message in done.stderr and done.stdout == ""


def test_a_compiled_directory_runs_the_p4_that_is_in_it(tmp_path):
    epicc("compile", SPEC, "-o", tmp_path, "--mode", "translated")
    assert "ok" in epicc("run", tmp_path).stdout
    program = tmp_path / "switch" / "switch0.p4"
    program.write_text(program.read_text().replace("(held & rest) + (lanes & rest)", "(held & rest) | (lanes & rest)"))
    assert "WRONG" in epicc("run", tmp_path, status=1).stdout


def test_a_missing_compiler_is_named(tmp_path):
    done = epicc("run", SPEC, status=2, env=os.environ | {"CC": "no-such-cc", "EPICC_CACHE": str(tmp_path)})
    assert "'no-such-cc' is missing: install one" in done.stderr


@pytest.mark.parametrize(
    ("user", "message"), [(1000, "needs root: run this with sudo"), (0, "p4c-bm2-ss is not on PATH: install")]
)
def test_missing_root_and_tools_are_named(user, message, monkeypatch):
    bundle = epic.compile(SPEC)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(epic.ToolError, match=message):
        run(bundle, make_jobs(bundle.plan, {}, 0), lab_named("bmv2"), Settings())


def test_bench_sweeps_sizes():
    results = json.loads(epicc("bench", "--ranks", 4, "-b", "4KiB", "-e", "64KiB", "--json").stdout)["results"]
    assert [(each["bytes"], each["wrong"]) for each in results] == [(4096, 0), (16384, 0), (65536, 0)]
    assert results[0]["bus_bandwidth"] == pytest.approx(1.5 * 4096 / results[0]["seconds"])


@pytest.mark.parametrize("spec", ["allreduce.epic", "pod.epic"])
def test_compile_imports_nothing_that_it_does_not_use(spec, tmp_path):
    program = "import atexit, sys, epic.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    command = [sys.executable, "-c", program, "compile", EXAMPLES / spec, "-o", tmp_path]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    unused = {"numpy", "rich", "grpc", "yaml", "torch"}
    unused |= {f"epic.{name}" for name in ("control", "labs", "runtime", "softswitch", "tools")}
    assert {"lark", "jinja2", "epic.lower.pipeline"} <= imported and not imported & unused
