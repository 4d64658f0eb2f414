"""`--addresses`: one network, as each format writes it."""

import json

import pytest

import epic
from epic.ir.fabric import Attachment
from epic.lang.imports import read_fabric_file
from tests.support.common import SAMPLES, epicc, run_right

SPEC = "group g = host[*]  collective c = allreduce(sum) of int32[100] over g"
WANTED = [
    Attachment("192.0.2.10/24", "192.0.2.1", "02:00:00:00:00:0a", 100),
    Attachment("198.51.100.10/24", "198.51.100.1"),
    None,
]
FILES = {
    "exec.clab.yml": """topology:
  kinds: { linux: { exec: ["ip -6 address add 2001:db8::1/64 dev eth1", "echo ip address add 10.1.1.1/8 dev eth1"] } }
  defaults: { kind: linux }
  nodes:
    tor: { kind: nokia_srlinux }
    a:
      mgmt-ipv4: 172.20.20.2
      exec:
        - ip link set dev eth1 address 02:00:00:00:00:0A
        - sh -c "ip link add link eth1 name red type vlan id 100 && ip addr add 192.0.2.10/24 dev red"
        - ip route add 10.0.0.0/8 via 192.0.2.2
        - ip route replace default via 192.0.2.1 dev red
    b:
      exec:
        - ifconfig eth1 198.51.100.10 netmask 255.255.255.0
        - ip route add default via 172.20.20.1
        - ip r a 192.0.2.0/24 via 198.51.100.1
    c:
  links: [{ endpoints: [a:eth1, tor:e1] }, { endpoints: [tor:e2, b:eth1] }, { endpoints: [c:eth1, tor:e3] }]""",
    "endpoints.clab.yml": """topology:
  defaults: { kind: linux }
  nodes:
    tor: { kind: nokia_srlinux }
    a: { exec: ["ip link add link eth1 eth1.100 type vlan id 100", "ip a add 192.0.2.10/24 dev eth1.100"] }
    b:
    c:
  links:
    - type: veth
      endpoints:
        - { node: a, interface: eth1, mac: "02:00:00:00:00:0a" }
        - { node: tor, interface: e1, ipv4: 192.0.2.1/24, mac: "02:00:00:00:00:01" }
    - { endpoints: [tor:e2, b:eth1], ipv4: [198.51.100.1/24, 198.51.100.10/24] }
    - { endpoints: [c:eth1, tor:e3], ipv4: ["", ""] }""",
    "topology.dot": """graph g {
  tor [function=leaf, address="203.0.113.1"]
  b [ip="198.51.100.10/24", gateway="198.51.100.1", mgmt_ip="192.168.200.2"]
  { edge [vlan=100]  a:eth1 -- tor:swp1 [address="192.0.2.10/24", gateway="192.0.2.1"] }
  tor:swp1 -- a:eth1 [left_mac="02:00:00:00:00:01", right_mac="02:00:00:00:00:0a"]
  tor:swp2 -- b:eth1  c:eth1 -- tor:swp3 }""",
    "racks.csv": """Host,Box,IP address,Netmask,Gateway,MAC address,VLAN ID
a,tor,192.0.2.10,255.255.255.0,192.0.2.1,02:00:00:00:00:0a,100
b,tor,198.51.100.10/24,,198.51.100.1,,
c,tor,,,,,""",
}


def written(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def attachments(fabric):
    return [fabric.attachments().get(host) for host in sorted(fabric.hosts)]


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_addresses_but_only_if_asked(tmp_path, name):
    path = written(tmp_path, name, FILES[name])
    fabric = read_fabric_file(path, "bmv2", addresses=True)
    assert attachments(fabric) == WANTED
    assert any(
        each.startswith("addresses: the compiler chooses") and each.endswith(" c") for each in fabric.assumptions
    )
    assert [switch.address for switch in fabric.switches] == ["203.0.113.1" if name.endswith(".dot") else ""]
    if not name.endswith(".csv"):  # Without the option, nothing says that its other columns are no tiers.
        assert attachments(read_fabric_file(path, "bmv2")) == [None] * 3


@pytest.mark.parametrize("name", FILES)
def test_a_bad_address_is_an_error_only_if_addresses_are_taken(tmp_path, name):
    path = written(tmp_path, name, FILES[name].replace("198.51.100.10", "198.51.100.300").replace("Box", "ToR"))
    read_fabric_file(path, "bmv2")
    with pytest.raises(epic.SourceError, match=r"bad address '198\.51\.100\.300") as caught:
        read_fabric_file(path, "bmv2", addresses=True)
    assert "198.51.100.300" in caught.value.span.text


def test_hosts_that_are_named_by_their_addresses_have_them(tmp_path):
    path = written(tmp_path, "f.csv", "ip,leaf\n192.0.2.7,s\n192.0.2.9,s\n")
    plan = epic.compile(written(tmp_path, "s.epic", SPEC), fabric=path, addresses=True).plan
    assert [plan.addresses[host] for host in plan.fabric.hosts] == ["192.0.2.7", "192.0.2.9"]


def tutorial(*gateway_macs):
    hosts = {
        f"h{n}": {
            "ip": f"10.0.{n}.{n}/24",
            "mac": f"08:00:00:00:0{n}:11",
            "commands": [f"route add default gw 10.0.{n}.9 dev eth0", f"arp -i eth0 -s 10.0.{n}.9 {mac}"],
        }
        for n, mac in enumerate(gateway_macs, start=1)
    }
    return json.dumps({"hosts": hosts, "switches": {"s1": {}}, "links": [[host, "s1"] for host in hosts]})


@pytest.mark.parametrize(("second", "mac"), [("08:00:00:00:01:00", "08:00:00:00:01:00"), ("08:00:00:00:02:00", "")])
def test_a_tutorials_switch_has_the_mac_that_all_its_hosts_expect(tmp_path, second, mac):
    fabric = read_fabric_file(written(tmp_path, "t.json", tutorial("08:00:00:00:01:00", second)), "bmv2", True)
    assert attachments(fabric)[1] == Attachment("10.0.2.2/24", "10.0.2.9", "08:00:00:00:02:11")
    assert fabric.switches[0].mac == mac


def test_the_tutorials_pod_runs_on_its_own_addresses(tmp_path):
    if not (path := SAMPLES / "p4lang-pod.topology.json").exists():
        pytest.skip("the sample is absent")
    bundle = epic.compile(written(tmp_path, "s.epic", SPEC), fabric=path, addresses=True)
    assert [bundle.plan.addresses[f"h{n}"] for n in range(1, 5)] == [f"10.0.{n}.{n}" for n in range(1, 5)]
    run_right(bundle)


def test_the_option_on_the_command_line(tmp_path):
    spec, fabric = written(tmp_path, "s.epic", SPEC), written(tmp_path, "f.dot", FILES["topology.dot"])
    assert "host a at 192.0.2.10" in epicc("compile", spec, "--fabric", fabric, "--addresses", "--emit", "ir").stdout
    assert "a spec's own are always used" in epicc("explain", spec, "--addresses", status=2).stderr
    with pytest.raises(epic.SourceError, match="this file has no addresses to take"):
        epic.compile(spec, fabric=written(tmp_path, "t.conf", "SwitchName=s Nodes=n[1-2]"), addresses=True)
