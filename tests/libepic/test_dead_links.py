"""Ranks go round a dead link by their source ports alone, while every route stays as it is."""

import random
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from epic.formats.pcap import read_packets
from epic.ir.types import Algorithm
from epic.labs.settings import Faults, Settings
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong
from tests.support.common import compile_text
from tests.support.queued import Calls
from tests.support.softrc import RETRANSMIT_NS, End

LIKE_BMV2 = Settings(timeout=600, fallback=3, min_retransmit=0.25)
TRUNKS = [(f"leaf{leaf}", f"spine{spine}") for leaf in range(2) for spine in range(2)]
DATAGRAM = 0x64


@cache
def bundle_of(hosts, mode):
    text = f"""fabric f = clos(leaves = 2, hosts = 4, spines = 2) {{ memory = 256KiB }}
        group g = {", ".join(f"host[{host}]" for host in hosts)} {{ payload = 256, window = 8 }}
        collective long = allreduce(sum) of int32[20000] over g
        collective short = allreduce(max) of int16[10] over g
        collective wait = barrier over g"""
    return compile_text(text, mode=mode)


def ports_by_queue(pcap):
    """The source ports of each end of each connection, and of the side channel between each two hosts."""
    ports = defaultdict(set)
    with pcap.open("rb") as file:
        for _, frame in read_packets(file):
            ports[frame[26:34], frame[42] == DATAGRAM, frame[47:50]].add(frame[34:36])
    return ports


@pytest.mark.parametrize("hosts", [(0, 1, 4), (5, 2, 7), (3, 6, 0), (0, 4, 1, 5, 2, 6, 3, 7)], ids=str)
def test_a_tree_fails_over_round_the_link_that_stopped_it(hosts):
    bundle, seconds = bundle_of(hosts, "translated"), []
    simulator = Simulator(bundle)
    for trunk in TRUNKS:
        simulator.restart(LIKE_BMV2)
        calls = Calls(simulator, bundle)
        simulator.run_events(300)
        simulator.cut(*trunk)
        simulator.run()
        seconds.append(calls.finished())
    assert 3 < max(seconds) < 10


@pytest.mark.parametrize("algorithm", [Algorithm.RING, Algorithm.DOUBLING], ids=str)
@pytest.mark.parametrize("both_ways", [True, False])
def test_calls_on_the_hosts_go_round_it_and_keep_the_new_paths(algorithm, both_ways):
    bundle, seconds = bundle_of((0, 4, 1, 5), "host"), []
    simulator = Simulator(bundle)
    for trunk in TRUNKS:
        simulator.restart(LIKE_BMV2)
        if both_ways:
            simulator.cut(*trunk)
        else:
            simulator.set_loss(*trunk, 1)
        for _ in range(20):  # A connection whose ACKs are lost stalls only once its window is full.
            start, calls = simulator.now, Calls(simulator, bundle, algorithm)
            simulator.run()
            seconds.append(calls.finished() - start)
        assert seconds[-1] < 0.001
    assert 0.25 < max(seconds) < 6


def test_a_rank_between_calls_helps_from_beyond_the_dead_link():
    """The link dies while results come down, so that some ranks finish and make no further call."""
    bundle, helped = bundle_of((0, 1, 4), "translated"), 0
    simulator, job = Simulator(bundle), make_jobs(bundle.plan, {}, 0)[1]
    for trunk in TRUNKS:
        for events in range(4, 16):
            simulator.restart(LIKE_BMV2)
            outputs = np.zeros_like(job.inputs)
            calls = [simulator.call("g", rank, job.call, job.inputs[rank], outputs[rank]) for rank in range(3)]
            simulator.run_events(events)
            simulator.cut(*trunk)
            simulator.run()
            assert not any(each.error for each in calls) and not count_wrong(bundle.plan, job, outputs)
            first, *_, last = sorted(each.finished for each in calls)
            helped += first < 0.1 and last > 3
            assert last < 10
    assert helped


@pytest.mark.parametrize("mode", ["translated", "augmented", "host"])
def test_on_rough_links_too(mode):
    bundle = bundle_of((0, 4, 1, 5), mode)
    simulator = Simulator(bundle)
    for seed in range(4):
        chance = random.Random(seed)
        simulator.restart(Settings(Faults(0.03, 0.03, 0.03, seed), timeout=60, fallback=3))
        calls = Calls(simulator, bundle)
        simulator.run_events(chance.randrange(3000))
        simulator.cut(*chance.choice(TRUNKS))
        simulator.run()
        calls.finished()


@pytest.mark.parametrize("how", ["late", "stopped"])
def test_a_rank_that_is_away_costs_no_connection_its_path(how, tmp_path):
    bundle = bundle_of((0, 4, 1, 5), "host")
    simulator = Simulator(bundle, replace(LIKE_BMV2, pcap=tmp_path / "all.pcap"))
    calls = Calls(simulator, bundle, pause=lambda name, rank: 20 * (how == "late" and rank == 2))
    if how == "stopped":
        simulator.run_events(200)
        simulator.stop("host1")
        simulator.advance(20)
        simulator.resume("host1")
    simulator.run()
    assert calls.finished() > 20
    moved = [is_side for (_, is_side, _), ports in ports_by_queue(tmp_path / "all.pcap").items() if len(ports) > 1]
    assert set(moved) == ({True} if how == "stopped" else set())


def test_ranks_that_may_not_fall_back_show_the_dead_link(tmp_path):
    bundle = bundle_of((0, 4, 1, 5), "host")
    simulator = Simulator(bundle, Settings(pcap=tmp_path / "all.pcap", min_retransmit=0.25))
    calls = Calls(simulator, bundle)
    simulator.cut(*TRUNKS[0])
    simulator.run()
    assert any("timed out" in each.error for each in calls.operations)
    assert {len(ports) for ports in ports_by_queue(tmp_path / "all.pcap").values()} == {1}


def port_of(frame):
    return frame[34:36]


def ports_while_seeking(sender, receiver, carries, timeouts=8):
    """Those of the sender and of the receiver, in the order of their use."""
    sent, answered = [], []
    for tick in range(timeouts):
        now = tick * 2 * RETRANSMIT_NS
        frames = sender.transmit(now)
        receiver.receive(filter(carries, frames), now)
        answers = receiver.transmit(now)
        sender.receive(filter(carries, answers), now)
        sent, answered = sent + frames, answered + answers
        if not tick:
            sender.seek_path()
            receiver.seek_path()
    return [list(dict.fromkeys(map(port_of, frames))) for frames in (sent, answered)]


def test_a_connection_whose_acks_are_only_held_back_keeps_its_ports():
    sender, receiver = End("10.0.0.1", "10.0.0.2"), End("10.0.0.2", "10.0.0.1", receives=4, reserve=4)
    for _ in range(3):
        sender.send(b"data")
    assert list(map(len, ports_while_seeking(sender, receiver, lambda frame: True))) == [1, 1]
    assert sender.counters.timeouts > 3 and not sender.completions()


def test_a_receiver_whose_acks_are_lost_changes_its_port_once():
    sender, receiver = End("10.0.0.1", "10.0.0.2"), End("10.0.0.2", "10.0.0.1")
    sender.send(b"data")
    planned_ack = bytes([10, 0, 0, 1]) + (50000).to_bytes(2, "big")
    _, answered = ports_while_seeking(sender, receiver, lambda frame: frame[30:36] != planned_ack)
    assert len(answered) == 2 and sender.completions()


def test_resends_that_waited_for_a_stopped_receiver_do_not_change_its_port():
    sender, receiver = End("10.0.0.1", "10.0.0.2"), End("10.0.0.2", "10.0.0.1")
    receiver.seek_path()
    sender.send(b"data")
    waiting, answers = [sender.transmit(tick * 2 * RETRANSMIT_NS) for tick in range(4)], []
    for frames in waiting:
        receiver.receive(frames, 10 * RETRANSMIT_NS)
        answers += receiver.transmit(10 * RETRANSMIT_NS)
    assert len(answers) == 4 and len(set(map(port_of, answers))) == 1
