"""`epicc doctor`, on interfaces in a namespace of the test's own."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from epic.control.client import roce
from epic.support.errors import InputError
from epic.tools import doctor
from tests.support.common import EPICC, need

SPEC = """fabric f { switch s  host h
    link h -- s { address = "192.0.2.10/24", gateway = "192.0.2.1" }
    link h -- s { address = "198.51.100.10/24", gateway = "198.51.100.1" }
    link h -- s { address = "203.0.113.10/24", vlan = 7 } }
    group g = h  collective c = barrier over g"""
# The first gateway is this namespace's own, so the kernel answers. Nobody has the second.
NETWORK = """ip link set lo up; ip link add one mtu 9000 up type veth peer name two; ip link set two up
    ip address add 192.0.2.10/24 dev one; ip address add 192.0.2.1/32 dev lo
    ip address add 198.51.100.10/24 dev two"""


def test_it_says_what_to_change(tmp_path):
    need(tools=["ip", "unshare"], root=True)
    (tmp_path / "f.epic").write_text(SPEC)
    command = shlex.join([*EPICC, "doctor", str(tmp_path / "f.epic"), "--host", "h", "--json"])
    script = f"{NETWORK}; EPIC_MANAGER=unix:{tmp_path}/none {command}"
    done = subprocess.run(["unshare", "--net", "sh", "-c", script], capture_output=True, text=True, timeout=120)
    checks = {each["subject"]: each["remedy"] for each in json.loads(done.stdout)["checks"]}
    assert done.returncode == 1 and {subject for subject, remedy in checks.items() if not remedy} == {
        *("privileges", "socket buffers", "h: address", "h: MTU", "h: transport", "h: switch"),
        *("h.nic1: address", "h.nic1: transport"),
    }
    assert checks["h.nic1: MTU"] == "ip link set two mtu 9000" and checks["h.nic1: switch"] and checks["manager"]
    assert checks["h.nic2: address"] == "give 203.0.113.10/24 to the interface that is cabled to s, in VLAN 7"


def test_without_privileges_it_asks_for_what_the_software_transport_needs(tmp_path):
    """The window is too long for any rmem_max that is likely to be set."""
    need(tools=["ip", "unshare", "setpriv"], root=True)
    spec = """fabric f { switch s  host h[2]  link h[*] -- s { address = "192.0.2.10/24", gateway = "192.0.2.1" } }
        group g = h[*] { window = 1024, payload = 256 }  collective c = barrier over g"""
    (tmp_path / "f.epic").write_text(spec)
    command = shlex.join([*EPICC, "doctor", str(tmp_path / "f.epic"), "--host", "h0", "--json", "--mode", "translated"])
    allow_pings = "echo 0 0 >/proc/sys/net/ipv4/ping_group_range"
    script = f"{NETWORK}; {allow_pings}; setpriv --bounding-set -net_raw,-net_admin {command}"
    done = subprocess.run(["unshare", "--net", "sh", "-c", script], capture_output=True, text=True, timeout=120)
    checks = {each["subject"]: each for each in json.loads(done.stdout)["checks"]}
    assert "the software transport needs it" in checks["privileges"]["remedy"]
    is_short = int(Path("/proc/sys/net/core/rmem_max").read_text()) < 10 << 20
    assert checks["socket buffers"]["remedy"] == ("sysctl -w net.core.rmem_max=10485760" if is_short else "")
    assert checks["h0: switch"]["found"] == "192.0.2.1 answers"


@pytest.fixture
def add_nic(tmp_path, monkeypatch):
    """Lays out an RDMA device as sysfs does, for eth0 at 192.0.2.10."""
    monkeypatch.setattr(roce, "RDMA_DEVICES", tmp_path / "infiniband")
    monkeypatch.setattr(doctor, "why_no_verbs", lambda: "")
    monkeypatch.delenv("EPIC_TRANSPORT", raising=False)

    def add(driver=None, kind="RoCE v2"):
        device, hardware = tmp_path / "infiniband" / "nic_0", tmp_path / "0000:06:00.0"
        files = {"gids": "0000:0000:0000:0000:0000:ffff:c000:020a", "gid_attrs/types": kind, "gid_attrs/ndevs": "eth0"}
        for name, text in files.items():
            (device / "ports/1" / name).mkdir(parents=True)
            (device / "ports/1" / name / "3").write_text(f"{text}\n")
        if driver:
            links = {device / "device": hardware, hardware / "driver": tmp_path / driver}
            for link, target in (links | {hardware / "subsystem": tmp_path / "pci"}).items():
                target.mkdir()
                link.symlink_to(target)

    return add


def checks_of(interface="eth0", address="192.0.2.10", **options):
    return {each.subject[3:]: each for each in doctor.transport_checks("h", interface, address, **options)}


@pytest.mark.parametrize(("kind", "transport"), [("RoCE v2", "verbs"), ("IB/RoCE v1", "software")])
def test_an_rdma_device_needs_a_gid_of_roce_v2(kind, transport, add_nic):
    add_nic(kind=kind)
    assert checks_of()["transport"].found == transport
    assert bool(checks_of()["GID"].remedy) == (transport == "software")
    assert list(checks_of("eth1", "192.0.2.11")) == ["transport"]


def test_it_follows_epic_transport(add_nic, monkeypatch):
    monkeypatch.setenv("EPIC_TRANSPORT", "verbs")
    assert checks_of()["GID"].remedy
    monkeypatch.setenv("EPIC_TRANSPORT", "rdma")
    assert checks_of()["transport"].remedy == "set it to auto, software or verbs"


def test_mlx5_is_refused_to_the_software_transport(add_nic, monkeypatch):
    add_nic("mlx5_core")
    command = "devlink dev param set pci/0000:06:00.0 name enable_roce value false cmode driverinit"
    with pytest.raises(InputError, match=f"enable_roce is on, so nic_0 keeps .* of eth0 .*{command}"):
        roce.require_software_transport("192.0.2.10")
    roce.require_software_transport("192.0.2.11")
    assert "RoCE offload" not in checks_of()
    assert command in checks_of(is_reducer=True)["RoCE offload"].remedy
    monkeypatch.setattr(doctor, "why_no_verbs", lambda: "no headers")
    assert command in checks_of()["RoCE offload"].remedy and "libibverbs-dev" in checks_of()["library"].remedy


@pytest.mark.parametrize(("driver", "warnings"), [("bnxt_en", 1), (None, 0)])
def test_other_hardware_only_draws_a_warning(driver, warnings, add_nic, caplog):
    add_nic(driver)
    roce.require_software_transport("192.0.2.10")
    assert caplog.text.count("nic_0 may keep the RoCE packets of eth0") == warnings
