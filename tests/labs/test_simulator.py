import json
import subprocess

import numpy as np
import pytest
from scapy.utils import RawPcapReader

import epic
from epic.ir.host import Counters, Options
from epic.ir.topology import Topology
from epic.labs.settings import Faults, Settings
from epic.labs.sim.simulator import Simulator
from epic.lower.configs import call_for, group_config
from tests.support.common import EXAMPLES, ROUGH, compile_text, epicc, need, run_right
from tests.support.frames import has_valid_icrc
from tests.support.internals import internals

SUMS = "collective i = allreduce(sum) of int32[LENGTH] over g\ncollective f = allreduce(sum) of float32[LENGTH] over g"


def sums(group, length, fabric=""):
    return compile_text(f"{fabric}\ngroup g = {group}\n{SUMS.replace('LENGTH', str(length))}", mode="translated")


@pytest.mark.parametrize("spec", ["allreduce", "pod"])
def test_faults_change_the_time_but_not_a_bit_of_the_result(spec):
    bundle = epic.compile(EXAMPLES / f"{spec}.epic")
    clean, rough, again = (run_right(bundle, faults=faults) for faults in (Faults(), ROUGH, ROUGH))
    other = run_right(bundle, faults=Faults(0.05, 0.05, 0.05, seed=2))
    for name in clean:
        assert len({outcomes[name].outputs.tobytes() for outcomes in (clean, rough, other)}) == 1
        assert (rough[name].seconds, rough[name].retransmissions) == (again[name].seconds, again[name].retransmissions)
    assert clean["gradients"].retransmissions == 0 < rough["gradients"].retransmissions
    assert clean["gradients"].seconds < rough["gradients"].seconds != other["gradients"].seconds


@pytest.mark.parametrize("length", [0, 1, 1023, 1024, 1025, 70001])
@pytest.mark.parametrize("ranks", [1, 2, 33])
def test_any_length_and_group(ranks, length):
    run_right(sums(f"{ranks} ranks", length), faults=Faults(0.01, 0.05, 0.05))


@pytest.mark.parametrize("attributes", ["payload = 4, window = 1", "payload = 64, window = 2, first_psn = 16777200"])
def test_tiny_packets_and_the_psn_wrap(attributes):
    run_right(sums(f"3 ranks {{ {attributes} }}", 1000), faults=ROUGH)


def test_a_deep_tree():
    bundle = sums(
        "host[*]", 20000, "fabric f = clos(pods = 2, leaves = 2, hosts = 2, spines = 2, cores = 2) { mtu = 1500 }"
    )
    (tree,) = bundle.plan.groups[0].trees
    assert (len(tree.aggregators), tree.payload) == (7, 1024)
    run_right(bundle, faults=ROUGH)


def test_full_buffers_drop_frames_that_are_then_resent():
    fabric = """fabric f { switch s[2] host h[4]
        link h[0:2] -- s[0]  link h[2:4] -- s[1]  link s[0] -- s[1] { rate = 10Gbps } }"""
    bundle = sums("h[*]", 100000, fabric)
    assert run_right(bundle)["i"].retransmissions == 0 < run_right(bundle, buffer=16384)["i"].retransmissions


def test_a_full_buffer_does_not_starve_the_same_rank_for_ever():
    fabric = """fabric f { switch rack : plain switch top host h[4] link rack, h[3] -- top
        link h[0] -- rack { rate = 400Gbps }  link h[1:3] -- rack }"""
    run_right(sums("h[*] { window = 4 }", 8000, fabric), buffer=8192)


def test_virtual_time_follows_the_links():
    bundle = sums("4 ranks", "1Mi")
    on_the_wire = 1024 * (4096 + 86) * 8
    assert run_right(bundle.with_rate(1e9))["i"].seconds == pytest.approx(on_the_wire / 1e9, rel=0.01)


def test_a_rank_that_never_arrives_is_named():
    done = epicc("run", EXAMPLES / "pod.epic", "--absent", 5, "--timeout", 2, "--json", status=1)
    assert "timed out after 2 s without progress: rank 5 does not answer" in done.stderr
    assert json.loads(done.stdout)["ok"] is False


def test_a_rank_may_arrive_minutes_late():
    bundle = sums("3 ranks", 5000)
    simulator, data = Simulator(bundle, Settings(timeout=600)), np.ones((3, 5000), np.int32)
    call = call_for(bundle.plan.collectives[0], 5000)
    calls = [simulator.call("g", rank, call, data[rank], data[rank], pause=300 * (rank == 1)) for rank in range(3)]
    simulator.run()
    assert [each.error for each in calls] == [""] * 3 and (data == 3).all()


def test_ranks_that_disagree_are_told_so():
    bundle = sums("3 ranks", 5000)
    simulator, data = Simulator(bundle), np.ones((3, 5000), np.int32)
    lengths = [5000, 4999, 5000]
    calls = [
        simulator.call("g", r, call_for(bundle.plan.collectives[0], n), data[r], data[r]) for r, n in enumerate(lengths)
    ]
    simulator.run()
    assert all("int32[4999]" in each.error and "int32[5000]" in each.error for each in calls)


def test_a_hosts_memory_depends_on_the_window_alone():
    def state_bytes(window, length):
        plan = sums(f"4 ranks {{ window = {window} }}", length).plan
        new = internals().new
        config = new("epic_group", group_config(plan, plan.groups[0], Topology(plan.fabric)))
        return (
            internals()
            .c.soft_host_create(config, 0, new("epic_options", Options()), new("epic_counters", Counters()))
            .size
        )

    assert state_bytes(32, "1Mi") == state_bytes(32, "1Gi") < state_bytes(64, "1Mi")


def test_a_call_that_can_never_start_is_an_error():
    bundle = sums("2 ranks", 8)
    simulator, call, data = Simulator(bundle), call_for(bundle.plan.collectives[0], 8), np.zeros(8, np.int32)
    forgotten = simulator.call("g", 0, call, data, data)
    simulator.restart(Settings())
    simulator.call("g", 0, call, data, data, after=forgotten)
    with pytest.raises(epic.CollectiveError, match="standstill with 1 of its calls unfinished"):
        simulator.run()


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    path = tmp_path_factory.mktemp("capture") / "run.pcap"
    run_right(sums("node[*]", 3000, (EXAMPLES / "pod.epic").read_text().partition("group")[0]), faults=ROUGH, pcap=path)
    return path


def test_scapy_recomputes_every_icrc(capture):
    frames = [frame for frame, _ in RawPcapReader(str(capture))]
    assert len(frames) > 100 and all(map(has_valid_icrc, frames))


def test_tshark_decodes_every_frame(capture):
    need(tools=["tshark"])
    command = ["tshark", "-r", capture, "-T", "fields", "-e", "frame.protocols"]
    stacks = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert len(stacks) > 100 and set(stacks) <= {
        "eth:ethertype:ip:udp:infiniband",
        "eth:ethertype:ip:udp:infiniband:data",
    }
