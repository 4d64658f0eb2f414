"""The tools, on specs with stripes, meshes and reducers."""

import json

import pytest

from tests.support.common import EXAMPLES, epicc


@pytest.fixture
def short(tmp_path):
    def write(name):
        (tmp_path / "short.epic").write_text((EXAMPLES / f"{name}.epic").read_text().replace("Mi]", "0000]"))
        return tmp_path / "short.epic"

    return write


def test_diagnose_names_a_rank_as_its_job_does(short, tmp_path):
    epicc("run", short("rails"), "--records", tmp_path / "records", "--absent", 6, "--timeout", "1s", status=1)
    assert "rank 6 does not answer" in epicc("diagnose", tmp_path / "records", status=1).stdout


def test_trace_follows_the_flows_of_reducers(short):
    assert len(json.loads(epicc("trace", short("reducers"), "--json").stdout)["flows"]) == 2 * 8 * 2


@pytest.mark.parametrize(("spec", "collective"), [("reducers", "gradients.1"), ("rails", "striped.2")])
def test_a_stripe_is_model_checked(spec, collective, short):
    sizes = "--window", 1, "--packets", 2, "--ranks", 2
    assert json.loads(epicc("verify", short(spec), "--collective", collective, *sizes, "--json").stdout)["ok"]


def test_bench_times_a_group_on_servers(short):
    (result,) = json.loads(epicc("bench", short("rails"), "--sizes", "1MiB", "--cpu", "ideal", "--json").stdout)[
        "results"
    ]
    assert result["ranks"] == 16 and result["algorithm_bandwidth"] > 400e9 / 8 and not result["wrong"]


def test_diagnose_tells_ranks_apart_that_share_a_nic(tmp_path):
    (tmp_path / "s.epic").write_text("""fabric f = rails(servers = 2, nics = 1, spines = 0)
        group j = server[*] { ranks_per_host = 2, mesh = (dp = 2, tp = 2) }  collective a = barrier over j.dp""")
    epicc("run", tmp_path / "s.epic", "--records", tmp_path / "records", "--absent", 3, "--timeout", "1s", status=1)
    assert epicc("diagnose", tmp_path / "records", status=1).stdout.splitlines()[0].endswith("rank 3")


@pytest.mark.parametrize(
    ("links", "flags", "said"),
    [
        ("link h[*] -- b  link a -- b", (), "on 2 NICs"),
        ("link h[*] -- b  link a -- b", ("--nics-per-host", 1), "other links are left out"),
        ("link h[*] -- b", (), "other links are left out"),
        ("link h[*] -- b { rate = 1Gbps }  link a -- b", (), "other links are left out"),
    ],
)
def test_simulate_says_which_nics_it_uses(links, flags, said, tmp_path):
    (tmp_path / "f.epic").write_text(f"fabric f {{ switch a, b  host h[8]  link h[*] -- a  {links} }}")
    (tmp_path / "j.csv").write_text("job,arrival,gpus,iterations,compute,dp_bytes\ns,0,32,4,120ms,6GB\n")
    done = epicc(
        "simulate", tmp_path / "j.csv", "--fabric", tmp_path / "f.epic", "--policy", "spatial", *flags, "--json"
    )
    found = json.loads(done.stdout)
    assert said in " ".join(found["assumptions"]) and found["results"][0]["mean_slowdown"] <= 1
