"""Hosts that take time. Most cases state their costs, so that times can be worked out by hand."""

import json
from dataclasses import replace

import numpy as np
import pytest

import epic
from epic.emit.bundle import Bundle
from epic.emit.explanation import explain
from epic.ir.cpu import IDEAL, MEASURED, ByteCosts, Cpu
from epic.ir.printer import format_plan
from epic.ir.topology import Topology
from epic.labs.settings import Faults, Settings
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.jobs import make_jobs
from epic.support.errors import InputError, SourceError
from tests.support.common import EXAMPLES, FORCED, ROUGH, compile_text, epicc, run_right

SUM, MIB = "allreduce(sum) of int32[256Ki]", 1 << 20
SLOW = "byte_time = 1ns, message_time = 2us"


def star(attributes="", call=SUM):
    return f"""fabric f {{ switch s  host h[3]  host last {{ {attributes} }}  link h[*], last -- s }}
        group g = h[*], last  collective c = {call} over g"""


def times(bundle, **settings):
    return explain(bundle.plan)[0].predicted_seconds, next(iter(run_right(bundle, **settings).values())).seconds


@pytest.mark.parametrize(
    ("attributes", "mode", "seconds"),
    [
        ("byte_time = 1ns, message_time = 0", "translated", 2 * MIB * 1e-9),
        ("byte_time = 0, message_time = 2us", "augmented", 2 * 256 * 2e-6),
        (SLOW + ", threads = 4", "translated", 2 * (MIB * 1e-9 + 256 * 2e-6) / 4),
        (SLOW, "host", 2 * 1.5 * (MIB * 1e-9 + 256 * 2e-6)),
    ],
)
def test_one_slow_host_sets_the_pace_by_its_bytes_and_messages(attributes, mode, seconds):
    assert times(compile_text(star(attributes), mode=mode)) == pytest.approx((seconds, seconds), rel=0.03)


@pytest.mark.parametrize(
    ("call", "mode", "picoseconds", "wire_bytes"),
    [
        ("allreduce(max) of float32[256Ki] over g", "translated", 1000, MIB),
        ("allreduce(sum) of float32[256Ki] over g", "translated", 2000, MIB),
        ("allreduce(sum) of bfloat16[256Ki] over g", "translated", 3000, MIB),
        ("allreduce(sum) of bfloat16[512Ki] over g { tolerance = ring }", "translated", 4000, 1.06 * MIB),
        ("allreduce(sum) of float32[256Ki] over g", "host", 6000, 1.5 * MIB),
        ("allreduce(sum) of bfloat16[512Ki] over g { tolerance = ring }", "host", 8000, 1.5 * MIB),
    ],
)
def test_each_kind_of_call_pays_its_own_cost(call, mode, picoseconds, wire_bytes):
    cpu = Cpu(0, ByteCosts(1000, 2000, 3000, 4000), ByteCosts(5000, 6000, 7000, 8000), min_retransmit=0.02)
    bundle = compile_text(f"group g = 4 ranks  collective c = {call}", mode=mode, default_cpu=cpu)
    assert times(bundle) == pytest.approx((2 * wire_bytes * picoseconds / 1e12,) * 2, rel=0.05)


def test_a_reducer_pays_for_each_of_its_children():
    text = f"""fabric f {{ switch s : plain  host w[4]  host r : reducer {{ {SLOW} }}  link w[*], r -- s }}
        group g = w[*]  collective c = {SUM} over g"""
    seconds = 4 * 2 * (MIB * 1e-9 + 256 * 2e-6)
    assert times(compile_text(text, mode="terminated")) == pytest.approx((seconds, seconds), rel=0.03)
    assert run_right(compile_text(text))["c"].seconds < seconds / 50  # It leaves nearly all to the ring.


@pytest.mark.parametrize(("attributes", "earliest", "latest"), [("ideal", 0, 1e-3), ("measured", 0.02, 0.05)])
def test_a_lost_last_packet_waits_for_the_hosts_timeout(attributes, earliest, latest):
    bundle = compile_text(star(call="barrier"), mode="translated", cpu=attributes)
    simulator, nothing = Simulator(bundle, Settings()), np.zeros(0, np.uint8)
    calls = [simulator.call("g", rank, make_jobs(bundle.plan, {}, 0)[0].call, nothing, nothing) for rank in range(4)]
    simulator.set_loss("last", "s", 1)
    simulator.advance(5e-6)
    simulator.set_loss("last", "s", 0)
    simulator.run()
    assert earliest <= max(call.finished for call in calls) < latest


def test_a_prediction_under_loss_grows_with_the_timeout():
    text = "fabric f = clos(leaves = 1, hosts = 4, spines = 1) { loss = 2%, cpu = ideal, min_retransmit = 268ms }"
    bundle = compile_text(
        f"{text}  group g = host[*]  collective c = allreduce(sum) of int32[32Ki] over g", mode="host"
    )
    seconds = [times(bundle, faults=Faults(seed=seed))[1] for seed in range(25)]
    assert bundle.plan.collectives[0].predicted_seconds == pytest.approx(np.mean(seconds), rel=0.5)


@pytest.mark.parametrize("choices", FORCED, ids=lambda choices: choices["mode"])
@pytest.mark.parametrize("cpu", ["measured", SLOW + ", min_retransmit = 0"])
def test_sums_stay_right_on_rough_links(choices, cpu):
    bundle = compile_text(star(call="allreduce(sum) of float32[40000]"), cpu=cpu, **choices)
    assert run_right(bundle, faults=ROUGH, pfc=20000)["c"].retransmissions


def test_only_stated_costs_change_the_choice():
    dear_tree = Cpu(tree_ps=ByteCosts(1000, 1000, 1000, 1000))
    by_default = compile_text(star(), default_cpu=dear_tree).plan
    assert by_default.groups == compile_text(star()).plan.groups and by_default.groups[0].trees
    ring = next(each for each in by_default.collectives[0].alternatives if each.name == "ring on the hosts")
    assert ring.seconds < by_default.collectives[0].predicted_seconds and "state cpu = measured" in ring.reason
    stated = compile_text(star(), edit=lambda program: replace(program, fabric=program.fabric.with_cpu(dear_tree)))
    assert not stated.plan.groups[0].trees


def test_attributes_start_from_the_measured_host_and_reach_each_nic():
    text = "fabric f = rails(servers = 2, nics = 2, spines = 1) { threads = 4, message_time = 50ns }"
    plan = compile_text(f"{text}  group g = server[*]  collective c = barrier over g").plan
    assert Topology(plan.fabric).cpu("server1.nic1") == replace(MEASURED, threads=4, message_ns=50)
    assert "cpu of server0 server1: 4 threads for each NIC, 50ns a message" in format_plan(plan)
    topology = Topology(compile_text(star("CPU = Ideal"), default_cpu=MEASURED).plan.fabric)
    assert (topology.cpu("last"), topology.cpu("h0")) == (IDEAL, MEASURED)


@pytest.mark.parametrize(
    ("attributes", "message", "hint"),
    [
        ("cpu = fast", "bad cpu", "use measured or ideal"),
        ("threads = 0", "bad threads", "from 1 to 1024"),
        ("byte_time = 5", "bad byte_time", "not a duration"),
        ("min_retransmit = 20s", "bad min_retransmit", "use at most 10s"),
        ("thread = 2", "a host has no attribute 'thread'", "threads"),
    ],
)
def test_bad_attributes_are_named(attributes, message, hint):
    with pytest.raises(SourceError) as error:
        compile_text(star(attributes))
    assert error.value.message == message and hint in error.value.hint
    with pytest.raises(InputError, match=f"--cpu: {message}: .*{hint}"):
        compile_text(star(), cpu=attributes)


def test_a_bundle_keeps_its_hosts_and_an_older_one_has_ideal_ones(tmp_path):
    bundle = epic.compile(EXAMPLES / "allreduce.epic")
    bundle.write(tmp_path)
    assert Bundle.read(tmp_path).plan.fabric.default_cpu == MEASURED
    stored = json.loads((tmp_path / "plan.json").read_text())
    stored["fabric"]["default_cpu"]["threads"] = 0
    (tmp_path / "plan.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="a host needs at least one thread"):
        Bundle.read(tmp_path)
    del stored["fabric"]["cpus"], stored["fabric"]["default_cpu"]
    (tmp_path / "plan.json").write_text(json.dumps(stored))
    ideal = epic.compile(EXAMPLES / "allreduce.epic", cpu="ideal")
    assert times(Bundle.read(tmp_path))[1] == times(ideal)[1] < times(bundle)[1]


def test_explain_names_the_hosts(tmp_path):
    (tmp_path / "a.epic").write_text(star("cpu = ideal"))
    stated, default = epicc("explain", tmp_path / "a.epic").stdout.splitlines()[-2:]
    assert stated == "As stated for last: no time to compute, the planned timeouts."
    assert default.startswith("Assumed of other hosts, by default: 1 thread for each NIC, ")
    assert f"{MEASURED.message_ns}ns a message" in default and default.endswith("timeouts of 20ms or more.")


@pytest.mark.parametrize("mode", ["translated", "host"])
def test_stripes_share_a_nic_and_each_has_a_thread(mode):
    text = f"fabric f {{ switch s  host h[4] {{ {SLOW}, stripes = 3 }}  link h[*] -- s }}"
    text += "group g = h[*]  collective c = allreduce(sum) of int32[768Ki] over g"
    bundle = compile_text(text, mode=mode)
    assert len({group.side_qpn for group in bundle.plan.groups}) == 3
    predicted, simulated = times(bundle)
    assert predicted == pytest.approx(simulated, rel=0.1)
    assert times(compile_text(text.replace("stripes = 3", "stripes = 1"), mode=mode))[1] > 2.7 * simulated
