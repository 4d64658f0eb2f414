"""Collectives that run at the same time, and what each direction of a link carries."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from scapy.all import IP, rdpcap

import epic
from epic.ir.capabilities import can_nest
from epic.labs.settings import Settings
from epic.labs.sim.lab import SimLab
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong
from epic.tools.run import run
from tests.support.common import EXAMPLES, FORCED, ROUGH, compile_text, run_right
from tests.support.scenarios.verify_matrix import MODES, THREE_SWITCHES, TWO_SWITCHES, tree

every_mode = pytest.mark.parametrize("choices", FORCED, ids=lambda each: each["mode"])


def pair(scatter="int32[64Ki]", gather="int32[16Ki]", ranks=4):
    return f"""group g = {ranks} ranks
        collective s = reduce_scatter(sum) of {scatter} over g
        collective w = allgather of {gather} over g {{ overlaps = s }}"""


@every_mode
def test_the_training_example_is_right_on_rough_links(choices):
    text = (EXAMPLES / "training.epic").read_text().replace("[8Mi]", "[128Ki]").replace("[1Mi]", "[16Ki]")
    bundle = compile_text(text, **choices)
    assert bool(bundle.plan.collective("shards").exchange) == (choices["mode"] != "host")
    run_right(bundle, faults=ROUGH)


@pytest.mark.parametrize("fabric", [TWO_SWITCHES, THREE_SWITCHES], ids=["two", "three"])
@pytest.mark.parametrize(("root", "below"), [each for each in product(MODES, MODES) if can_nest(each[1], each[0])])
def test_an_exchange_crosses_every_mix_of_modes(fabric, root, below):
    bundle = tree(fabric, root, below)
    jobs = [job for job in make_jobs(bundle.plan, {}, 0) if job.spec.overlaps]
    assert jobs[0].gather and all(outcome.ok for outcome in run(bundle, jobs, SimLab(), Settings(ROUGH)))


@every_mode
@pytest.mark.parametrize(("scattered", "gathered"), [(40004, 3), (8, 9001), (0, 5), (8, 0), (4096, 2048), (2052, 1025)])
def test_any_lengths(choices, scattered, gathered):
    generator = np.random.default_rng(scattered)
    inputs = {"s": generator.standard_normal((4, scattered), np.float32)}
    inputs["w"] = generator.integers(0, 100, (4, gathered), np.int32)
    run_right(compile_text(pair("float32[*]", "int32[*]"), **choices), inputs, faults=ROUGH)


def bytes_by_direction(bundle, tmp_path):
    run_right(bundle, pcap=tmp_path / "run.pcap")
    host, totals = bundle.plan.addresses[bundle.plan.groups[0].hosts[1]], Counter()
    for frame in rdpcap(str(tmp_path / "run.pcap")):
        totals["up"] += len(frame) * (frame[IP].src == host)
        totals["down"] += len(frame) * (frame[IP].dst == host)
    return totals


@pytest.mark.parametrize("choices", FORCED[:3], ids=lambda each: each["mode"])
def test_both_calls_together_load_each_direction_once(choices, tmp_path):
    for size in bytes_by_direction(compile_text(pair(), **choices), tmp_path).values():
        assert 1 < size / (256 << 10) < 1.08


def test_below_an_engine_a_rank_with_nothing_to_give_sends_headers(tmp_path):
    text = "group g = 4 ranks\ncollective c = broadcast of int32[64Ki] over g"
    totals = bytes_by_direction(compile_text(text, target="engine", mode="terminated"), tmp_path)
    assert totals["up"] < 0.04 * totals["down"]


def test_a_tofino_runs_them_one_after_the_other():
    bundle = compile_text(pair(), target="tofino")
    assert not any(each.exchange for each in bundle.plan.collectives)
    outcomes = run_right(bundle)
    assert outcomes["w"].seconds > 1.8 * outcomes["s"].seconds


def test_collectives_of_different_groups_start_together():
    text = """fabric f { switch s  host h[4]  link h[*] -- s }
        group a = h[0:2]  group b = h[2:4]
        collective x = allreduce(sum) of int32[64Ki] over a { overlaps = z }
        collective y = barrier over a
        collective z = allreduce(sum) of int32[64Ki] over b"""
    outcomes = run_right(compile_text(text))
    assert list(outcomes) == ["x", "z", "y"] and outcomes["z"].seconds == pytest.approx(outcomes["x"].seconds, rel=0.05)


def assert_hosts_finish(bundle, events):
    simulator, (scatter, gather) = Simulator(bundle, Settings(fallback=0.1)), make_jobs(bundle.plan, {}, 0)
    rounds = [[np.zeros(job.output_shape, job.inputs.dtype) for job in (scatter, gather)] for _ in range(2)]
    calls = [
        simulator.call("g", rank, scatter.call_of(rank, {"w": gathered[rank]}), scatter.inputs[rank], parts[rank])
        for parts, gathered in rounds
        for rank in range(4)
    ]
    simulator.run_events(events)
    simulator.wipe("switch0")
    simulator.run()
    assert [call.error for call in calls] == [""] * 8
    assert not any(
        count_wrong(bundle.plan, *each) for outputs in rounds for each in zip((scatter, gather), outputs, strict=True)
    )


@pytest.mark.parametrize("events", [30, 400, 900])
def test_the_hosts_finish_an_exchange_when_the_switch_loses_its_state(events):
    assert_hosts_finish(compile_text(pair(), mode="translated"), events)


@pytest.mark.parametrize("choices", FORCED[:3], ids=lambda each: each["mode"])
@pytest.mark.parametrize("tail", [1, 4, 5])
def test_a_copy_may_end_in_less_than_a_lane_of_the_sum(choices, tail):
    bundle = compile_text(pair("int64[4]", f"uint8[{4096 + tail}]"), **choices)
    assert bundle.plan.collective("s").exchange
    run_right(bundle)
    for events in range(10, 200, 20) if choices["mode"] != "terminated" else ():
        assert_hosts_finish(bundle, events)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (("overlaps = bb", "", ""), "unknown collective 'bb'"),
        (("overlaps = a", "", ""), "'a' cannot overlap itself"),
        (("overlaps = b", "", "overlaps = b"), "'b' already overlaps 'a'"),
        (("tolerance = rign", "", ""), "'rign' is neither 'ring' nor a fraction"),
    ],
)
def test_bad_attributes(attributes, message):
    lines = (f"collective {name} = barrier over g {{ {each} }}" for name, each in zip("abc", attributes, strict=True))
    with pytest.raises(epic.SourceError, match=message):
        compile_text("group g = 2 ranks\n" + "\n".join(lines))


def test_the_new_words_are_not_reserved():
    text = "group ring = 2 ranks\ncollective overlaps = barrier over ring\ncollective alltoall = barrier over ring"
    run_right(compile_text(text + " { overlaps = overlaps }"))
