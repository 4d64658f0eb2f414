"""What most tests need: small specs, the command line, and a way to ask for tools."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.labs.lab import lab_named
from epic.labs.settings import Faults, Settings
from epic.labs.workload.jobs import make_jobs
from epic.support.source import Source
from epic.tools.run import run

ROOT = Path(__file__).parents[2]
EXAMPLES, DATA = ROOT / "examples", ROOT / "tests" / "data"
GOLDEN = ROOT / "tests" / "golden"
SAMPLES = Path(os.environ.get("EPIC_SHARED", ROOT.parent / "shared")) / "data" / "fabrics"
EPICC = [sys.executable, "-m", "epic"]
FORCED = [{"mode": "translated"}, {"mode": "augmented"}, {"mode": "terminated", "target": "engine"}, {"mode": "host"}]
ROUGH = Faults(loss=0.05, reorder=0.05, duplicate=0.05, seed=1)
MIXED_RACKS = """fabric f {{ switch top : {0}  switch left : {1}  switch right : {2}  host h[6]
    link h[0:3] -- left  link h[3:6] -- right  link left, right -- top {{ rate = 10Gbps }} }}
group g = h[*] {{ first_psn = 16777210, window = 4 }}
"""


def need(*, tools=(), modules=(), root=False):
    """Skips without these; under CI, which installs them all, fails."""
    missing = [tool for tool in tools if not shutil.which(tool)] + [name for name in modules if not find_spec(name)]
    missing += ["root"] * (root and os.geteuid() != 0)
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


def need_mininet():
    need(tools=("mnexec", "ethtool", "tc", "ifconfig"), root=True)


def compile_text(text, **choices):
    return Bundle.from_plan(plan_source(Source("test.epic", text), **choices))


def example_on(chip, name):
    """An example's text, with this chip wherever it names a Tofino, since a target leaves named kinds alone."""
    return re.sub(r": tofino\b", f": {chip}", (EXAMPLES / f"{name}.epic").read_text())


def across_pipes(chip, hosts, loopback=0, group="", data="int32[640]", rate=None, parent_pipe=None):
    """A Tofino `s` with so many hosts in each pipe, by default at its cages' rate. Any parent has one more."""
    cages, first, links = {"tofino": 16, "tofino2": 8}[chip], 0, []
    rate = rate or {"tofino": 100, "tofino2": 400}[chip]
    for pipe, count in enumerate(hosts):
        if count:
            settings = f"right_port = {pipe * cages + 1}, rate = {rate}Gbps"
            links.append(f"link h[{first}:{first + count}] -- s {{ {settings} }}")
        first += count
    if parent_pipe is not None:
        links.append(f"switch top : {chip}  link top -- s {{ right_port = {(parent_pipe + 1) * cages} }}")
        links.append(f"link h[{first}] -- top")
        first += 1
    return f"""fabric f {{ switch s : {chip} {{ loopback = {loopback} }}  host h[{first}]  {"  ".join(links)} }}
        group g = h[*] {{ {group} }}  collective c = allreduce(sum) of {data} over g"""


def epicc(*arguments, status=0, open_files=None, **options):
    """`open_files` is a soft and a hard limit. Not by `preexec_fn`, which gRPC's threads make unsafe."""
    limited = ["prlimit", "--nofile={}:{}".format(*open_files)] if open_files else []
    command = [*limited, *EPICC, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=500, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def run_right(bundle, inputs=None, on="sim", **settings):
    """Runs every collective, requires the oracle's approval, and returns the outcomes by name."""
    jobs = make_jobs(bundle.plan, {name: np.asarray(rows) for name, rows in (inputs or {}).items()}, 0)
    outcomes = run(bundle, jobs, lab_named(on), Settings(**settings))
    assert [(each.name, each.errors, each.wrong) for each in outcomes] == [(job.spec.name, {}, 0) for job in jobs]
    return {outcome.name: outcome for outcome in outcomes}
