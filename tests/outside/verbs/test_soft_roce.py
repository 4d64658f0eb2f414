"""Two guests on Linux Soft-RoCE, ranks 0 and 2, in a group with a rank on the software transport."""

from collections import defaultdict
from dataclasses import replace

import pytest
from scapy.utils import RawPcapReader

from epic.emit.bundle import Bundle
from epic.ir import wire
from epic.ir.topology import Topology
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.isolation import isolated
from epic.labs.settings import Faults, Settings
from epic.lower.configs import group_config
from tests.support.common import FORCED, compile_text
from tests.support.verbs.cluster import GUEST_OPTIONS, SOFT_RANK, Cluster

SPEC = """
group workers = 3 ranks
collective total   = allreduce(sum)      of int32[40009]   over workers
collective mean    = allreduce(avg)      of float32[9001]  over workers
collective lowest  = reduce(min)         of int32[20011]   over workers to 2
collective weights = broadcast           of uint8[70001]   over workers from 0
collective shards  = reduce_scatter(sum) of int64[9003]    over workers
collective joined  = allgather           of float16[7777]  over workers
collective step    = barrier over workers
"""
ALL_RIGHT = dict.fromkeys(("total", "mean", "lowest", "weights", "shards", "joined", "step"), 0)
LATENESS, GUESTS = 60, (0, 2)
ROCE_PORT, ACKNOWLEDGE, SEQUENCE_NAK = wire.ROCE_PORT.to_bytes(2, "big"), 0x11, 0x60
DATAGRAM = 0x64


def planned(spec=SPEC, **choices):
    """With PSNs that wrap in the first round."""
    plan = compile_text(spec, **choices).plan
    plan = replace(plan, groups=(replace(plan.groups[0], first_psn=wire.PSN_MODULUS - 20),))
    Emulation.prepare(Bundle.from_plan(plan))
    return plan


def sent_by(plan, rank, pcap):
    """Each RoCE frame's UDP source port, and its BTH onwards."""
    address = plan.address(plan.groups[0].hosts[rank]).to_bytes(4, "big")
    with RawPcapReader(str(pcap)) as reader:
        frames = [frame for frame, _ in reader if frame[26:30] == address and frame[36:38] == ROCE_PORT]
    return [(int.from_bytes(frame[34:36], "big"), frame[42:]) for frame in frames]


def on_time_then_late(image, plan, pcap):
    cluster = Cluster(image, plan, Settings(Faults(loss=0.01, seed=1), pcap))
    cluster.open()
    rounds = cluster.run(seed=1), cluster.run(seed=2, lateness=LATENESS)
    cluster.close()
    return rounds


@pytest.mark.parametrize("choices", FORCED, ids=lambda choices: choices["mode"])
def test_six_collectives_under_loss_and_with_a_late_rank(image, choices, tmp_path):
    plan, pcap = planned(**choices), tmp_path / "links.pcap"
    on_time, late = isolated(on_time_then_late, image, plan, pcap)
    print(on_time, late, sep="\n")
    assert on_time.faults == late.faults == ALL_RIGHT
    assert late.counters[SOFT_RANK].bad_icrcs == 0
    # A switch that is an RC peer acknowledges at once, so nobody has to give up there.
    given_up = sum(late.counters[rank].timeouts - on_time.counters[rank].timeouts for rank in GUESTS)
    assert (given_up > 0) == (choices["mode"] in ("translated", "host"))

    sent = {rank: sent_by(plan, rank, pcap) for rank in GUESTS}
    assert any(bth[0] == ACKNOWLEDGE and bth[12] == SEQUENCE_NAK for rank in GUESTS for _, bth in sent[rank])
    for tree in plan.groups[0].trees:
        for rank in GUESTS:
            (edge,) = (edge for edge in tree.edges if edge.child == plan.groups[0].hosts[rank])
            ports = {port for port, bth in sent[rank] if bth[5:8] == edge.parent_qpn.to_bytes(3, "big")}
            assert ports == {edge.child_source_port}


def one_round(image, plan):
    cluster = Cluster(image, plan, Settings())
    cluster.open()
    return cluster.run(seed=1)


def test_a_window_longer_than_the_nics_queues(image):
    spec = """
    group workers = 3 ranks { payload = 16, window = 2048 }
    collective total = allreduce(sum) of int32[12000] over workers
    """
    plan = planned(spec, mode="augmented")
    assert plan.groups[0].trees[0].window == 2048
    assert isolated(one_round, image, plan).faults == {"total": 0}


def wrong_groups_then_a_useless_switch(image, plan):
    cluster = Cluster(image, plan, Settings(), tell_switch=False)
    guest, config = cluster.guests[0], cluster.config
    unnumbered = group_config(plan, plan.groups[0], Topology(plan.fabric))
    refusals = [guest.open(unnumbered, 0, GUEST_OPTIONS), guest.open(config, 2, GUEST_OPTIONS)]
    cluster.open(fallback_ns=10**9)
    done = cluster.run(seed=1, judged_by=compile_text(SPEC, mode="host").plan)  # Hosts round floats differently.
    return [*refusals, guest.open(config, 0, GUEST_OPTIONS)], done


def test_refusals_and_falling_back_from_a_switch_that_has_the_wrong_numbers(image):
    refusals, done = isolated(wrong_groups_then_a_useless_switch, image, planned(mode="translated"))
    assert refusals == [
        "the group was not made with this address and these queue pairs for rank 0",
        "the group was not made with this address and these queue pairs for rank 2",
        "these queue pairs could not be made, or have been used",
    ]
    assert done.faults == ALL_RIGHT


def one_round_after_an_outage(image, plan):
    cluster = Cluster(image, plan, Settings())
    cluster.open(min_retransmit_ns=2 * 10**8)
    # Forgetting the gateway's MAC would not do, since it answers ARP.
    astray = "ip route add 192.0.2.99 dev eth0 && ip route replace $GATEWAY via 192.0.2.99"
    cluster.guests[0].shell(f"{astray} || exit; (sleep 15; ip route replace $GATEWAY dev eth0) &")
    return cluster.run(seed=1)


def test_a_call_outlasts_a_gateway_that_cannot_be_found(image):
    """The guest gives up meanwhile, and its kernel refuses to connect the queue pair again."""
    spec = "group workers = 3 ranks\ncollective total = allreduce(sum) of int32[4009] over workers"
    done = isolated(one_round_after_an_outage, image, planned(spec, mode="translated"))
    assert done.faults == {"total": 0} and done.counters[0].timeouts > 0


def test_six_collectives_through_a_tofino(image):
    """Its ICRC holds only by way of unusual identifications and source ports, which a real peer must accept."""
    plan = planned(SPEC.replace("int64", "int32"), target="tofino", mode="translated")
    assert isolated(one_round, image, plan).faults == ALL_RIGHT


def before_and_after_a_cut(image, plan, pcap):
    cluster = Cluster(image, plan, Settings(pcap=pcap))
    cluster.open()
    before = cluster.run(seed=1)
    cluster.cut(*plan.groups[0].everyone.paths[0][1:3])
    return before, cluster.run(seed=2)


def test_flowcells_carry_the_dscp_and_leave_a_link_that_is_cut(image, tmp_path):
    spec = """
    fabric racks = clos(leaves = 3, hosts = 1, spines = 4)
    group workers = host[*] { multipath = cells, paths = 8, dscp = 26 }
    collective total = allreduce(sum) of int32[400009] over workers
    """
    plan, pcap = planned(spec, mode="host"), tmp_path / "links.pcap"
    before, after = isolated(before_and_after_a_cut, image, plan, pcap)
    assert before.faults == after.faults == {"total": 0}
    assert len({port for port, bth in sent_by(plan, 0, pcap) if len(bth) > 1024}) > 1
    with RawPcapReader(str(pcap)) as reader:
        assert {frame[15] >> 2 for frame, _ in reader if len(frame) > 1024} == {26}


def round_a_cut_link(image, plan, pcap, link):
    cluster = Cluster(image, plan, Settings(pcap=pcap))
    cluster.open(min_retransmit_ns=10**8, fallback_ns=10**10)  # A rank that may not fall back seeks no paths either.
    before = cluster.run(seed=1)
    cluster.cut(*link)
    return before, cluster.run(seed=2), cluster.run(seed=3)


@pytest.mark.parametrize("spine", ["spine0", "spine1"])
def test_connections_and_datagrams_go_round_a_link_that_is_cut(image, spine, tmp_path):
    """Between them, the two cuts meet every flow to and from rank 0, whichever spine it takes."""
    spec = """
    fabric racks = clos(leaves = 3, hosts = 1, spines = 2)
    group workers = host[*]
    collective total = allreduce(sum) of int32[400009] over workers
    collective step  = barrier over workers
    """
    plan, pcap = planned(spec, mode="host"), tmp_path / "links.pcap"
    rounds = isolated(round_a_cut_link, image, plan, pcap, ("leaf0", spine))
    print(*rounds, sep="\n")
    assert [each.faults for each in rounds] == [{"total": 0, "step": 0}] * 3
    ports = defaultdict(set)
    for rank in GUESTS:
        for port, bth in sent_by(plan, rank, pcap):
            ports[rank, DATAGRAM if bth[0] >= DATAGRAM else bth[5:8]].add(port)
    assert any(len(each) > 1 for (_, flow), each in ports.items() if flow == DATAGRAM)
    assert any(len(each) > 1 for (_, flow), each in ports.items() if flow != DATAGRAM)
