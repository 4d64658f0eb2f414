"""Where flows come from: a spec, a capture or a CSV."""

import gzip
import random
import subprocess
from collections import Counter
from contextlib import suppress

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q
from scapy.utils import PcapWriter

from epic.support.errors import InputError
from epic.tools.trace.capture import captured_flows
from epic.tools.trace.p4 import P4Network
from epic.tools.trace.planned import planned_flows
from epic.tools.trace.table import table_flows
from tests.support.common import compile_text, need, run_right
from tests.support.frames import ethernet

POD = "fabric f = clos(leaves = 2, hosts = 3, spines = 2)\ngroup g = host[*]\n"
HYBRID = """fabric f { switch leaf[2] switch spine[2] : plain host host[6] link host[0:3] -- leaf[0]
    link host[3:6] -- leaf[1] link leaf[*] -- spine[*] { rate = 1Gbps, delay = 2ms } } group g = host[*]
"""
MODES = ("host", "translated")
KINDS = ["allreduce(sum) of {} over g", "reduce(sum) of {} over g to 4", "broadcast of {} over g from 2"]
KINDS += ["reduce_scatter(sum) of {} over g", "allgather of {} over g"]


@pytest.fixture(scope="module")
def network():
    return P4Network(compile_text(POD + "collective b = barrier over g", target="plain"))


def listed(workload):
    return [(str(flow.key), flow.size) for flow in workload.flows]


@pytest.mark.parametrize(
    ("text", "choices"),
    [
        *((POD + "collective c = " + kind.format("int32[120000]"), {"mode": mode}) for kind in KINDS for mode in MODES),
        (POD + "collective c = " + KINDS[0].format("float16[120000]"), {"mode": "host"}),
        (POD + "collective c = " + KINDS[0].format("int32[500]"), {"mode": "host"}),
        (POD + "collective c = " + KINDS[0].format("int32[12000]"), {"mode": "translated", "target": "tofino"}),
        (POD + "collective c = " + KINDS[0].format("int32[12000]"), {"mode": "terminated", "target": "engine"}),
        (HYBRID + "collective c = " + KINDS[0].format("int32[12000]"), {}),
    ],
)
def test_a_specs_flows_are_those_of_a_run(tmp_path, text, choices):
    bundle = compile_text(text, **choices)
    assert bundle.plan.collectives[0].choices[0].algorithm.is_hybrid == text.startswith(HYBRID)
    outcomes = run_right(bundle, pcap=tmp_path / "run.pcap")
    network, planned = P4Network(bundle), Counter()
    seen = {flow.key: flow for flow in captured_flows(tmp_path / "run.pcap", network).flows}
    for flow in planned_flows(bundle.plan, network).flows:
        assert flow.source == seen[flow.key].source
        planned[flow.key] += flow.size
    # Beside the data there are only small packets, such as the side channel's, and any that are sent again.
    slack = 0.02 * max(planned.values())
    for key, flow in seen.items():
        assert planned[key] - slack < flow.size, key
        assert flow.size < planned[key] + slack + 600 or outcomes["c"].retransmissions, key


ENDS = {"src": "10.0.0.2", "dst": "10.0.1.3"}
ROCE = IP(**ENDS) / UDP(sport=50000, dport=4791) / (b"\x04" + bytes(99))
PACKETS = [
    IP(**ENDS, ttl=63) / ROCE[UDP],  # The next one, a hop later.
    ROCE,
    ROCE,
    IP(**ENDS) / UDP(sport=50001, dport=4791) / (b"\x11" + bytes(19)),
    IP(**ENDS, options=b"\x01" * 4) / TCP(sport=1234, dport=80) / bytes(10),
    IP(**ENDS) / TCP(sport=1235, dport=80, flags="A"),
    IP(**ENDS) / ICMP(),
    IP(**ENDS, frag=10, proto=17) / bytes(20),
    IP(src="192.0.2.1", dst="10.0.1.3") / UDP(),
    IPv6(src="::1", dst="::1") / UDP(),
]
FLOWS = [("udp 10.0.0.2:50000 > 10.0.1.3:4791", 256), ("tcp 10.0.0.2:1234 > 10.0.1.3:80", 54)]
FLOWS += [("icmp 10.0.0.2 > 10.0.1.3", 28)]
FRAMINGS = {
    "ethernet": (1, lambda packet: ethernet() / packet),
    "vlans": (1, lambda packet: ethernet() / Dot1AD() / Dot1Q() / packet),
    "cooked": (113, lambda packet: CookedLinux() / packet),
    "cooked2": (276, lambda packet: CookedLinuxV2() / packet),
    "raw": (101, lambda packet: packet),
}


def write_capture(path, framing="ethernet", **options):
    link_type, frame = FRAMINGS[framing]
    with PcapWriter(str(path), linktype=link_type, **options) as writer:
        for packet in PACKETS:
            writer.write(bytes(frame(packet)))
    return path


@pytest.mark.parametrize("options", [{}, {"endianness": ">", "nano": True}, {"gz": True}])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_captures(tmp_path, network, framing, options):
    found = captured_flows(write_capture(tmp_path / "c", framing, **options), network)
    assert listed(found) == FLOWS
    assert len(found.notes) == 4 and "192.0.2.1" in found.notes[-1]


def test_pcapng_with_short_snapshots_and_several_sections(tmp_path, network):
    need(tools=["editcap"])
    for framing in ("ethernet", "cooked"):
        command = ["editcap", "-F", "pcapng", "-s", "60", write_capture(tmp_path / "c", framing), tmp_path / framing]
        subprocess.run(command, check=True, timeout=60)
    (tmp_path / "both").write_bytes((tmp_path / "ethernet").read_bytes() + (tmp_path / "cooked").read_bytes())
    assert listed(captured_flows(tmp_path / "both", network)) == [(key, 2 * size) for key, size in FLOWS]


def test_damaged_captures_are_read_as_far_as_they_go_or_refused(tmp_path, network):
    need(tools=["editcap"])
    whole = write_capture(tmp_path / "c").read_bytes()
    subprocess.run(["editcap", "-F", "pcapng", tmp_path / "c", tmp_path / "ng"], check=True, timeout=60)
    (tmp_path / "c").write_bytes(whole[:-5])
    found = captured_flows(tmp_path / "c", network)
    assert listed(found) == FLOWS and "ends within a packet" in found.notes[0]
    chance = random.Random(0)
    for data in (whole, gzip.compress(whole), (tmp_path / "ng").read_bytes()) * 200:
        damaged = bytearray(data[: chance.randrange(5, 2 * len(data))])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        (tmp_path / "c").write_bytes(damaged)
        with suppress(InputError):
            assert captured_flows(tmp_path / "c", network).flows


def test_a_capture_without_flows_says_what_it_had(tmp_path, network):
    with PcapWriter(str(tmp_path / "c"), linktype=1) as writer:
        writer.write(bytes(ethernet() / ARP(hwsrc="02:00:00:00:00:01", psrc="10.0.0.2", pdst="10.0.0.1")))
    with pytest.raises(InputError, match=r"no flow to trace.*not IPv4"):
        captured_flows(tmp_path / "c", network)


@pytest.mark.parametrize(
    "text",
    [
        b"src_ip,dst_ip,proto,src_port,dst_port,bytes\n10.0.0.2,10.0.1.3,17,50000,4791,2048\n",
        b"\xef\xbb\xbfJob 7\r\n\r\nBytes; Src Port; Source; Dest\r\n2 048; 50.000,0; host0; HOST4\r\n;;\r\n",
        b"ip.src\tip.dst\tudp.srcport\tudp.dstport\tsize (KiB)\n10.0.0.2\t10.0.1.3\t0xc350\t4791.0\t2\n",
        b'# a log\nfrom,to,protocol,bytes\n10.0.0.2:50000,host[4]:4791,UDP,"1,024"\nhost0:50000,host4,RoCEv2,1KiB\n',
        "source,destination,sport,bytes,remark\nhost0,host4,50000,2048,\xe9\n".encode("utf-16"),
    ],
)
def test_messy_tables_read_like_a_clean_one(tmp_path, network, text):
    (tmp_path / "f.csv").write_bytes(text)
    assert listed(table_flows(tmp_path / "f.csv", network)) == [("udp 10.0.0.2:50000 > 10.0.1.3:4791", 2048)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("10.9.9.9,host4,udp,1,2", "no node has 10.9.9.9"),
        ("10.0.0.256,host4,udp,1,2", "not an IPv4 address"),
        ("fe80::1,host4,udp,1,2", "only IPv4"),
        ("hots0,host4,udp,1,2", "did you mean 'host0'"),
        ("host0,host4,quic,1,2", "not tcp, udp"),
        ("host0,host4,udp,65536,2", "from 0 to 65535"),
        ("host0,host4,udp,,2", "there is no source port"),
        ("host0,host4,tcp,1,", "there is no destination port"),
        ("host0:7,host4,udp,1,2", "differs from the 7"),
    ],
)
def test_a_bad_row_is_cited(tmp_path, network, row, message):
    (tmp_path / "f.csv").write_text(f"src,dst,proto,sport,dport\nhost0,host4,udp,1,2\n{row}\n")
    with pytest.raises(InputError, match=rf"f\.csv:3:.*{message}"):
        table_flows(tmp_path / "f.csv", network)


def test_a_ring_of_flowcells_is_a_flow_for_each_queue_pair(tmp_path):
    slow = HYBRID.replace("1Gbps, delay = 2ms", "10Gbps")  # Cells try other paths only if theirs is slow.
    text = slow + "{ multipath = cells, paths = 4 } collective c = allreduce(sum) of int32[400000] over g"
    bundle = compile_text(text, mode="host")
    run_right(bundle, pcap=tmp_path / "run.pcap")
    network = P4Network(bundle)
    planned, seen = planned_flows(bundle.plan, network).flows, captured_flows(tmp_path / "run.pcap", network).flows
    assert len(planned) == 4 + 2 * 4
    carriers = {flow.key for flow in seen if flow.size > 50_000}
    assert carriers <= {flow.key for flow in planned} and len(carriers) >= 4 + 2 * 2


def test_edges_with_one_5_tuple_leave_an_aggregator_by_their_own_ports():
    text = """fabric f { switch top switch spine[2] : plain switch far : plain host host[2]
        link host[0] -- top link host[1] -- far link top, far -- spine[*] } group a = host[*] group b = host[*]
        collective x = allreduce(sum) of int32[9] over a collective y = allreduce(sum) of int32[9] over b"""
    bundle = compile_text(text, mode="translated")
    flows = planned_flows(bundle.plan, P4Network(bundle)).flows
    down = [flow for flow in flows if (flow.source.node, flow.destination) == ("top", "host1")]
    assert down[0].key == down[1].key and {flow.source.port for flow in down} == {2, 3}
