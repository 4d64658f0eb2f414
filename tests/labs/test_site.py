"""examples/site.epic, whose addresses and VLAN are facts, in each lab."""

import json
import subprocess
import sys

import pytest

import epic
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.isolation import isolated
from epic.labs.settings import Faults, Settings
from epic.tools.trace.p4 import P4Network
from epic.tools.trace.study import Request, study
from tests.support.common import EXAMPLES, FORCED, ROUGH, compile_text, epicc, need_mininet, run_right
from tests.support.site_capture import check_capture, short_site

SITE = EXAMPLES / "site.epic"
SERVER = """import socket
listener = socket.create_server(("", 5001))
print(flush=True)
link, (address, _) = listener.accept()
link.send(address.encode())"""
CLIENT = "import socket, sys; print(socket.create_connection((sys.argv[1], 5001), 20).recv(99).decode())"


def test_the_example_survives_loss_reordering_and_duplication():
    assert run_right(epic.compile(SITE), faults=Faults(0.01, 0.01, 0.01))["gradients"].retransmissions > 0


@pytest.mark.parametrize("choices", FORCED, ids=str)
def test_the_simulator_shows_only_the_specs_addresses_and_tags(tmp_path, choices):
    run_right(short_site(**choices), faults=ROUGH, pcap=tmp_path / "run.pcap")
    check_capture(tmp_path / "run.pcap")


def test_a_tag_fits_beside_the_largest_packet_that_the_mtu_allows():
    run_right(
        compile_text(
            """fabric f { switch s  host h[2]  link h[*] -- s { vlan = 9, mtu = 1072 } }
        group g = h[*] { payload = 1024 }  collective c = allreduce(sum) of int32[4Ki] over g""",
            mode="translated",
        )
    )


def test_in_mininet_hosts_keep_the_kernels_macs(tmp_path):
    need_mininet()
    run_right(short_site(), on="mininet", pcap=tmp_path / "run.pcap")
    for macs in check_capture(tmp_path / "run.pcap").values():
        assert len(macs) == 1 and not min(macs).startswith("02:00:c")


def talk_over_tcp(bundle):
    """Returns the neighbours that one host began with, and what it heard from one in each subnet."""
    network = Emulation(bundle, Settings()).network

    def on(host, *command):
        return subprocess.Popen([*network.prefix(host), *command], stdout=subprocess.PIPE, text=True)

    neighbours, heard = on("east0", "ip", "-4", "neighbour").communicate(timeout=30)[0], []
    for host in ("east1", "west0"):
        on(host, sys.executable, "-c", SERVER).stdout.readline()
        client = on("east0", sys.executable, "-c", CLIENT, bundle.plan.addresses[host])
        heard.append(client.communicate(timeout=30)[0].strip())
    return neighbours, heard


def test_the_hosts_kernels_reach_each_other_without_neighbour_entries():
    need_mininet()
    bundle = short_site()
    Emulation.prepare(bundle)
    assert isolated(talk_over_tcp, bundle) == ("", ["192.0.2.10"] * 2)


def test_a_program_sums_in_the_switches_of_the_local_fabric(tmp_path):
    program = "import epic, numpy; print(epic.connect().allreduce(numpy.ones(2, 'i4')))"
    options = "--mode", "translated", "--report", tmp_path / "report.json"
    assert epicc("launch", SITE, *options, "--", sys.executable, "-c", program).stdout.count("[4 4]") == 4
    report = json.loads((tmp_path / "report.json").read_text())
    assert not report["fallbacks"] and report["switches"]["leaf0"]["packets"] > 0


def test_the_model_checker_is_not_misled_by_tags(tmp_path):
    spec = tmp_path / "tagged.epic"
    spec.write_text("""fabric f { switch s  host h[2]  link h[*] -- s { address = "192.0.2.10/24", vlan = 9 } }
        group g = h[*]  collective c = allreduce(sum) of int32[8] over g""")
    epicc("verify", spec, "--mode", "translated")


def test_trace_takes_the_real_addresses(tmp_path):
    flows = tmp_path / "flows.csv"
    flows.write_text("src,dst,proto,sport,dport\n192.0.2.11,198.51.100.10,tcp,5,6\n192.0.2.10,192.0.2.1,icmp,,\n")
    far, near = (each["path"] for each in json.loads(epicc("trace", SITE, "--flows", flows, "--json").stdout)["flows"])
    assert (far[:2], far[3:], near) == (["east1", "leaf0"], ["leaf1", "west0"], ["east0", "leaf0"])


def test_trace_finds_the_planned_ways_in_a_tagged_capture(tmp_path):
    bundle = short_site()
    run_right(bundle, pcap=tmp_path / "run.pcap")
    planned, captured = (
        study(bundle.plan, P4Network(bundle), Request(flows)).before for flows in (None, tmp_path / "run.pcap")
    )
    assert not captured.lost and {each.way for each in planned.traces} <= {each.way for each in captured.traces}
