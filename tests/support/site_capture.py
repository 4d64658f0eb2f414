"""What a capture of examples/site.epic must show, as tshark reads it."""

import subprocess

from tests.support.common import EXAMPLES, compile_text, need

EAST, WEST = {"192.0.2.10", "192.0.2.11"}, {"198.51.100.10", "198.51.100.11"}
GATEWAYS, LEAVES, SPINES = (
    {"192.0.2.1", "198.51.100.1"},
    {"203.0.113.11", "203.0.113.12"},
    {"203.0.113.1", "203.0.113.2"},
)
_FIELDS = ("eth.src", "eth.dst", "vlan.id", "ip.src", "ip.dst", "arp.src.proto_ipv4", "arp.dst.proto_ipv4")


def short_site(**choices):
    """With fewer gradients, since tshark and BMv2 are slow."""
    return compile_text((EXAMPLES / "site.epic").read_text().replace("256Ki", "8Ki"), **choices)


def check_capture(path):
    """Returns the source MACs of each host's frames."""
    need(tools=["tshark"])
    command = ["tshark", "-n", "-r", path, "--disable-protocol", "infiniband", "-T", "fields"]
    done = subprocess.run([*command, *(f"-e{each}" for each in _FIELDS)], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    rows = [line.split("\t") for line in set(done.stdout.splitlines())]
    frames = [
        (sender, receiver, vlan, ip or asker, to or asked) for sender, receiver, vlan, ip, to, asker, asked in rows
    ]
    assert (
        EAST | WEST
        <= {address for frame in frames for address in frame[3:]}
        <= EAST | WEST | GATEWAYS | LEAVES | SPINES
    )
    switch_macs = {"02:00:cb:00:71:" + last for last in ("01", "02", "0b", "0c")}
    macs = {}
    for sender, receiver, vlan, source, destination in frames:
        if sender not in switch_macs:
            macs.setdefault(source, set()).add(sender)
            assert vlan == ("100" if source in EAST else "")
        else:
            assert vlan == ("100" if receiver not in switch_macs and destination in EAST else "")
    assert macs.keys() == EAST | WEST
    return macs
