import csv
import json
import os
import pty
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from epic.support.errors import SourceError
from epic.tools.simulate.jobs import Job, Model
from epic.tools.simulate.mixes import MIXES
from epic.tools.simulate.traces import read_trace
from tests.support.common import EPICC, EXAMPLES, SAMPLES, epicc, need

RACKS = ("--fabric", EXAMPLES / "racks.epic")
CLEAN = "job,arrival,gpus,iterations,compute,dp_bytes\na,0,16,1200,0.25,2000000000\nb,90,8,5,1.5,1000\n"
JOBS = [Job("a", 0, 1200, Model(16, 0.25, 2e9)), Job("b", 90, 5, Model(8, 1.5, 1000))]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "jobs.csv").write_bytes(text.encode())
        return read_trace(tmp_path / "jobs.csv", MIXES["monkeytree"], 128, lambda model: 2 * model.compute, 0)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n\r\n;;;\r\n").replace("job;arrival", "JOB ; Arrival"),
        "Jobs of March\n\n" + CLEAN.replace(",", "\t").replace("gpus", "Num GPUs"),
        "Job ID;Submit time;GPUs;Steps;Compute (ms);DP bytes [GB]\na;1000;16;1 200;250;2\nb;1090;8,0;5;1500;0,000001\n",
        "gpus,bytes,compute,duration,name,arrival\n8,1kB,1.5s,00:00:15,b,2026-01-01T00:01:30Z\n"
        '16,"2,000,000,000",250ms,10min,a,2026-01-01 01:00:00+01:00\n',
    ],
)
def test_messy_traces_read_like_a_clean_one(read, text):
    assert read(text).jobs == JOBS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("b,90,8", "b,90,200", "row 3: this job needs 200 GPUs, and the fabric has 128"),
        ("b,90,8", "b,90,0", "row 3: gpus: '0' is not a whole number from 1"),
        ("b,90,8", "b,-90,8", "row 3: arrival: '-90' is not a number of 0 or more"),
        ("b,90,8", "b,,8", "row 3: there is no arrival"),
        ("b,90,8", "b,2026-01-01,8", "row 3: some arrivals are dates and others are not"),
        ("a,0,16", "a,01/02/2026,16", "row 2: arrival: '01/02/2026' is neither seconds nor a date"),
        ("1.5,1000", '"1,500",1000', "'1,500' could be 1500 or 1.500"),
        ("1.5,1000", '"1,5",1.000', "row 3: dp_bytes: '1.000' could be in thousands"),
        ("\nb,", "\nTotal,", "row 3: this looks like a row of totals"),
        ("1.5,1000", "1e999,1000", "too large"),
        ("1.5,1000", "1.5,", "row 3: this job's traffic is only partly given"),
        ("1.5,1000", "0,1000", "row 3: this job's iterations would take no time"),
        (",5,", ",,", "row 3: this job has neither a duration nor a number of iterations"),
        ("gpus", "size", "this table has no column 'gpus'"),
        ("iterations", "GPUs", "two columns hold the gpus"),
        ("\nb,", "\nb\x1b[2J,", "row 3: this job has a control character"),
    ],
)
def test_a_bad_trace_is_named_with_its_row(read, old, new, message):
    with pytest.raises(SourceError) as caught:
        read(CLEAN.replace(old, new))
    assert message in str(caught.value)


def test_missing_traffic_is_drawn_by_size_and_keeps_given_degrees(read):
    trace = read("gpus,duration,tp\n" + "16,100,\n" * 50 + "20,100,\n64,100,\n16,100,4\n")
    *sixteens, odd, large, chosen = (job.model for job in trace.jobs)
    assert (trace.drawn, trace.has_arrivals) == (53, False)
    assert set(sixteens) <= set(MIXES["monkeytree"].weights)
    assert {model.tp for model in sixteens} == {1, 8}
    assert (odd.gpus, odd.tp, large.tp, chosen.tp) == (20, 1, 8, 4)
    assert all(job.iterations * 2 * job.model.compute == pytest.approx(100) for job in trace.jobs)


def test_every_output_tells_the_same_figures(tmp_path):
    need(modules=["highspy", "matplotlib"])
    trace, summary, per_job, picture = (tmp_path / name for name in ("t.csv", "s.csv", "j.csv", "p.svg"))
    trace.write_text((EXAMPLES / "jobs.csv").read_text().replace("speech", "=1+1"))
    arguments = ("simulate", trace, *RACKS, "--policy", "none,Spatial", "--memory", "1MiB,8MiB", "--defrag", "off,on")
    document = json.loads(
        epicc(*arguments, "--json", "--csv", summary, "--jobs-csv", per_job, "--plot", picture).stdout
    )
    results = document["results"]
    settings = [("none", None), ("spatial", 1 << 20), ("spatial", 8 << 20)]
    assert [(each["policy"], each["memory"]) for each in results] == settings * 2
    assert (document["version"], document["jobs"], document["measured_jobs"]) == (1, 7, 6)
    assert results[0]["offloaded"] == 0 < results[1]["offloaded"] < results[2]["offloaded"]
    rows, jobs = (list(csv.DictReader(path.read_text().splitlines())) for path in (summary, per_job))
    assert [float(row["p99_slowdown"]) for row in rows] == [each["p99_slowdown"] for each in results]
    slowdowns = [float(job["slowdown"]) for job in jobs[:7] if job["uses_network"] == "True"]
    assert sum(slowdowns) / 6 == pytest.approx(results[0]["mean_slowdown"])
    assert jobs[0]["job"] == "'=1+1"
    assert "spatial, defrag on" in "".join(ElementTree.parse(picture).getroot().itertext())
    table = epicc(*arguments).stdout
    assert "no volumes for 2 of its 7 jobs" in table
    assert [line.split()[4] for line in table.splitlines()[-6:]] == [f"{each['mean_slowdown']:.3f}" for each in results]


def test_a_preset_gives_defaults_that_options_override():
    (result,) = json.loads(epicc("simulate", "--preset", "artifact", "--policy", "none", "--json").stdout)["results"]
    assert [round(job["seconds"], 1) for job in result["jobs"]] == [253.1, 211.5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give --fabric FILE"),
        ((*RACKS, "--policy", "spacial"), "did you mean 'spatial'?"),
        ((*RACKS, "--plot", "out.gif"), "must end in .svg, .png or .pdf"),
        ((*RACKS, "--csv", "no/such/out.csv"), "cannot write no/such/out.csv"),
        (("--preset", "artifact", *RACKS), "GPT-3 175B needs 128 GPUs, and the fabric has 16"),
    ],
)
def test_bad_arguments(arguments, message, tmp_path):
    assert message in epicc("simulate", *arguments, status=2, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("highspy", "cluster", ("simulate", "--defrag", "on")),
        ("highspy", "cluster", ("defrag", EXAMPLES / "placement.csv")),
        ("matplotlib", "plots", ("simulate", "--plot", "out.svg")),
    ],
)
def test_a_missing_extra_is_named(module, extra, arguments, tmp_path):
    (tmp_path / f"{module}.py").write_text("raise ImportError")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    done = epicc(*arguments, *RACKS, status=2, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
    assert f"pip install '.[{extra}]'" in done.stderr


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [*EPICC, "simulate", *map(str, RACKS), "--jobs", "3", "--policy", "none", "--json"]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=theirs, timeout=100, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert b"Simulating" in terminal.read(4096)
    assert json.loads(done.stdout)["jobs"] == 3


def test_the_real_trace_runs_on_the_real_fabric():
    trace, fabric = SAMPLES.parent / "jobs" / "itp-cluster04.csv", SAMPLES / "lingjun-topo.csv"
    if not (trace.exists() and fabric.exists()):
        pytest.skip("needs itp-cluster04.csv and lingjun-topo.csv, which are not ours to ship")
    printed = epicc("simulate", trace, "--fabric", fabric, "--policy", "spatial").stdout
    assert "15802 jobs on 6776 GPUs in 847 hosts" in printed
    assert "drawn by size from the monkeytree job mix" in printed
    assert "8 GPUs a host" in printed
