"""Ranks that share servers, stripes, meshes and reducers, in the simulator."""

from collections import Counter
from socket import inet_ntoa

import numpy as np
import pytest
from scapy.layers.inet import IP
from scapy.utils import PcapReader

from epic.ir.types import DType
from epic.labs.lab import lab_named
from epic.labs.settings import Settings
from epic.labs.sim.lab import simulate_batch
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.floats import from_real, to_real
from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong
from epic.tools.run import run
from tests.support.common import EXAMPLES, ROUGH, compile_text, run_right

RAILS, REDUCERS = ((EXAMPLES / f"{name}.epic").read_text() for name in ("rails", "reducers"))
LAYOUTS = {
    "a NIC each": ("nics = 2", "ranks_per_host = 2", ""),
    "one NIC for all": ("nics = 1", "ranks_per_host = 3", ""),
    "several NICs each": ("nics = 3", "", ""),
    "uneven NICs": ("nics = 3", "ranks_per_host = 2", ""),
    "across servers": ("nics = 2", "ranks_per_host = 2, mesh = (a = 3, b = 2)", ".a"),
    "inside servers": ("nics = 2", "ranks_per_host = 3, mesh = (a = 3, b = 3)", ".b"),
    "uneven servers": ("nics = 2", "ranks_per_host = 4, mesh = (a = 2, b = 6)", ".b"),
    "some inside, some across": ("nics = 1", "ranks_per_host = 4, mesh = (a = 4, b = 3)", ".b"),
}
CALLS = [
    "allreduce(sum) of int32[9001] over {}",
    "allreduce(avg) of int8[5000] over {}",
    "allreduce(avg) of float32[9001] over {}",
    "allreduce(sum) of bfloat16[2000] over {}",
    "allreduce(avg) of bfloat16[9001] over {} {{ tolerance = ring }}",
    "allreduce(prod) of float16[3001] over {}",
    "allreduce(sum) of float8_e4m3[9001] over {}",
    "allreduce(min) of float64[*] over {}",
    "allreduce(and) of uint16[0] over {}",
    "reduce(max) of int64[3001] over {} to 2",
    "broadcast of uint8[20001] over {} from 2",
    "reduce_scatter(avg) of float16[18000] over {} {{ overlaps = c12 }}",
    "allgather of int16[3001] over {}",
    "alltoall of int32[9000] over {}",
    "barrier over {}",
]


def on_servers(layout, calls):
    nics, settings, axis = LAYOUTS[layout]
    lines = (f"collective c{index} = {call.format('g' + axis)}" for index, call in enumerate(calls))
    fabric = f"fabric f = rails(servers = 3, {nics}, spines = 1)"
    return compile_text(f"{fabric} group g = server[*] {{ {settings} }}\n" + "\n".join(lines))


def alone(text, name):
    """A spec with only one of its collectives."""
    return "\n".join(line for line in text.splitlines() if not line.startswith("collective") or name in line.split())


def captured(text, tmp_path):
    """The bundle, and the bytes by each frame's MACs."""
    bundle, sizes = compile_text(text), Counter()
    run_right(bundle, pcap=tmp_path / "all.pcap")
    with PcapReader(str(tmp_path / "all.pcap")) as frames:
        for frame in frames:
            ends = (inet_ntoa(bytes.fromhex(mac[6:].replace(":", ""))) for mac in (frame.src, frame.dst))
            sizes[tuple(ends)] += frame[IP].len
    names = {address: node for node, address in bundle.plan.addresses.items()}
    return bundle, {(names[a], names[b]): size for (a, b), size in sizes.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_collective_is_right(layout):
    run_right(on_servers(layout, CALLS), faults=ROUGH)


@pytest.mark.parametrize("text", [RAILS, REDUCERS], ids=["rails", "reducers"])
def test_the_examples_are_right_on_rough_links(text):
    run_right(compile_text(text.replace("Mi]", "00000]")), faults=ROUGH)


def test_a_mesh_adds_the_rows_that_numpy_would():
    bundle = compile_text(RAILS.replace("Mi]", "]").replace("Ki]", "]"))
    inputs = {job.spec.name: job.inputs for job in make_jobs(bundle.plan, {}, 1)}
    outcomes = run_right(bundle, inputs)
    for name, axis in (("gradients", 0), ("activations", 1), ("everything", (0, 1))):
        cube = inputs[name].reshape(4, 4, -1)
        expected = np.broadcast_to(cube.sum(axis, np.int32, keepdims=True), cube.shape)
        assert (outcomes[name].outputs.reshape(cube.shape) == expected).all()


def test_the_oracle_sees_a_wrong_element_in_any_subgroup():
    bundle = on_servers("uneven servers", ["allreduce(sum) of float32[9001] over {}"])
    (job,), outputs = make_jobs(bundle.plan, {}, 0), run_right(bundle)["c0"].outputs
    outputs[6:, 77] += 1e-3
    assert count_wrong(bundle.plan, job, outputs) == 6


@pytest.mark.parametrize("length", [10, 5000])
def test_a_server_does_not_round_a_narrow_sum(length):
    """256 + 1 is 256 in bfloat16, so rounding on the first server would lose the 1."""
    terms = np.repeat([[256.0], [1], [-256], [0], [0], [0]], length, axis=1)
    bundle = on_servers("a NIC each", [f"allreduce(sum) of bfloat16[{length}] over {{}}"])
    outputs = run_right(bundle, {"c0": from_real(terms, DType.BFLOAT16)})["c0"].outputs
    assert (to_real(outputs, DType.BFLOAT16) == 1).all()


def test_an_average_as_a_ring_does_not_overflow_on_a_server():
    bundle = on_servers("a NIC each", ["allreduce(avg) of float16[5000] over {} {{ tolerance = ring }}"])
    outputs = run_right(bundle, {"c0": np.full((6, 5000), 60000, np.float16)})["c0"].outputs
    assert np.allclose(outputs.astype(float), 60000, rtol=0.01)


def test_a_call_longer_than_the_shared_memory_takes_rounds():
    text = "group g = 2 ranks { ranks_per_host = 2 } collective c = allreduce(sum) of uint8[67109000] over g"
    run_right(compile_text(text))


def test_a_call_inside_servers_sends_nothing(tmp_path):
    assert captured(alone(RAILS, "activations"), tmp_path)[1] == {}


@pytest.mark.parametrize("name", ["gradients", "everything"])
def test_rails_keep_off_the_spines_and_each_nic_sends_its_bytes_once(name, tmp_path):
    bundle, sizes = captured(alone(RAILS, name).replace("1Mi", "16Ki").replace("4Mi", "64Ki"), tmp_path)
    sent = {source: size for (source, _), size in sizes.items() if source.startswith("server")}
    assert not any("spine" in node for ends in sizes for node in ends)
    assert sent.keys() == set(bundle.plan.fabric.endpoints)
    assert all(65536 < size < 1.05 * 65536 for size in sent.values())


def test_stripes_fill_a_servers_nics():
    seconds = run_right(compile_text(alone(RAILS, "striped")))["striped"].seconds
    assert 8 * (16 << 20) / seconds / 400e9 > 3.4


def test_stripes_follow_the_rates_of_their_nics():
    bundle = compile_text("""fabric f { switch a, b  host h[3]  link h[*] -- a  link h[*] -- b { rate = 300Gbps } }
        group g = h[*]  collective c = allreduce(sum) of int32[1Mi] over g""")
    assert 8 * (4 << 20) / run_right(bundle)["c"].seconds > 0.85 * 400e9


@pytest.mark.parametrize(("rate", "gain"), [("800Mbps", 1.65), ("400Mbps", 1.2)])
def test_reducers_beat_the_ring(rate, gain):
    text = REDUCERS.replace("800Mbps", rate)
    ours, ring = (run_right(compile_text(text, mode=mode))["gradients"] for mode in ("auto", "host"))
    assert ring.seconds / ours.seconds > gain and not ours.retransmissions


def test_reducers_of_different_rates_get_shares_to_match():
    text = REDUCERS.replace("link spare[*] ", "link spare[0] -- tor { rate = 1200Mbps } link spare[1]")
    (subgroup,) = compile_text(text.replace("800Mbps", "400Mbps")).plan.subgroups["workers"]
    assert [stripe.share for stripe in subgroup.stripes] == [49152, 16384]


def test_reducers_are_left_alone_where_a_switch_adds():
    plan = compile_text(REDUCERS.replace(" : plain", "").replace("800Mbps", "400Mbps")).plan
    assert [list(group.modes) for group in plan.groups] == [["tor"]]


def test_a_reducer_that_dies_in_mid_call_costs_only_time():
    bundle, settings = compile_text(REDUCERS.replace("4Mi", "256Ki")), Settings(fallback=0.5)
    (job,), simulator = make_jobs(bundle.plan, {}, 0), Simulator(bundle, settings)
    finish = simulator.run

    def with_a_death():
        simulator.run_events(3000)
        simulator.set_loss("spare1", "tor", 1.0)
        finish()

    simulator.run = with_a_death
    (outcome,) = simulate_batch(simulator, [job], settings)
    assert not outcome.errors and not count_wrong(bundle.plan, job, outcome.outputs) and outcome.seconds > 0.5


def test_an_absent_rank_is_named_on_its_server():
    bundle = on_servers("inside servers", ["barrier over {}"])
    settings = Settings(absent=frozenset({4}), timeout=1)
    (outcome,) = run(bundle, make_jobs(bundle.plan, {}, 0), lab_named("sim"), settings)
    assert outcome.errors.keys() == {3, 4, 5}
    assert outcome.errors[3].startswith("in g.b.1, where rank n stands for rank 3 + 1n: rank 1, on the same server")
