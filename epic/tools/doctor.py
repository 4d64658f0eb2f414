"""Holds this machine to its place in a plan."""

from __future__ import annotations

import fcntl
import os
import resource
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import dpkt
import ifaddr

from epic.control.client import roce
from epic.control.client.lease import manager_client
from epic.control.messages import Status
from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.lower.configs import bridged_subnet, gateway_to_resolve
from epic.runtime.binding import why_no_verbs
from epic.support.errors import EpicError, InputError, suggest

_SIOCGIFMTU, _SO_RCVBUFFORCE = 0x8921, 33
_LEAST_BUFFER_BYTES, _BUFFER_BYTES_A_PACKET = 1280 << 10, 10 << 10
_ANSWER_SECONDS = 3.0
_LEAST_LOCKED_BYTES = 64 << 20


@dataclass(frozen=True)
class Check:
    subject: str
    found: str
    remedy: str = ""
    """Empty if all is well."""


def examine(plan: Plan, host: str) -> list[Check]:
    topology = Topology(plan.fabric)
    machines = topology.nics | {each.name: [each.name] for each in plan.fabric.reducers}
    if host not in machines:
        raise InputError(f"the fabric has no host {host!a}: {suggest(host, machines)}")
    checks = [check for nic in machines[host] for check in _nic(plan, topology, nic)]
    on_verbs = [check for check in checks if check.subject.endswith(": transport") and check.found == "verbs"]
    if len(on_verbs) == len(machines[host]):
        return [Check("privileges", "verbs needs none"), *checks, _manager()]
    return [_privileges(), _socket_buffers(plan), *checks, _manager()]


def _privileges() -> Check:
    try:
        socket.socket(socket.AF_PACKET, socket.SOCK_RAW).close()
    except PermissionError:
        remedy = "the software transport needs it: run as root, or grant that capability"
        return Check("privileges", "no CAP_NET_RAW", remedy)
    return Check("privileges", "CAP_NET_RAW")


def _socket_buffers(plan: Plan) -> Check:
    """Asks the kernel as the software transport does."""
    windows = [group.everyone.window for group in plan.groups]
    windows += [tree.window for group in plan.groups for tree in group.trees]
    needed = max(_LEAST_BUFFER_BYTES, _BUFFER_BYTES_A_PACKET * max(windows, default=0))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        try:
            any_socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, needed)
        except PermissionError:
            any_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, needed)
        granted = any_socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2  # Linux doubles it.
    if granted >= needed:
        return Check("socket buffers", "enough")
    found = f"{granted >> 10} KiB, too little for GSO batches"
    return Check("socket buffers", found, f"sysctl -w net.core.rmem_max={needed}")


def _nic(plan: Plan, topology: Topology, nic: str) -> Iterator[Check]:
    address, interface, port = plan.addresses[nic], plan.interface(nic), topology.uplink(nic)
    name = next((each.name for each in ifaddr.get_adapters() if address in (ip.ip for ip in each.ips)), None)
    if name is None:
        vlan = f", in VLAN {interface.vlan}" if interface.vlan else ""
        remedy = f"give {address}/{interface.prefix_length} to the interface that is cabled to {port.peer}{vlan}"
        yield Check(f"{nic}: address", f"no interface has {address}", remedy)
        return
    yield Check(f"{nic}: address", f"{address} on {name}")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        _, mtu = struct.unpack("16si20x", fcntl.ioctl(any_socket, _SIOCGIFMTU, struct.pack("40s", name.encode())))
    yield Check(f"{nic}: MTU", str(mtu), f"ip link set {name} mtu {port.wire.mtu}" if mtu < port.wire.mtu else "")
    yield from transport_checks(nic, name, address, is_reducer=any(each.name == nic for each in plan.fabric.reducers))
    if bridged_subnet(plan, nic, topology) and not gateway_to_resolve(plan, nic, topology):
        yield Check(f"{nic}: switch", f"not tried, since the spec gives {port.peer} no address")
    else:
        yield _ping(nic, address, interface.gateway or plan.addresses[port.peer], port.peer)


def transport_checks(nic: str, interface: str, address: str, *, is_reducer: bool = False) -> Iterator[Check]:
    """Which transport the NIC would have, and what that needs."""
    wanted = "software" if is_reducer else os.environ.get("EPIC_TRANSPORT") or "auto"
    subject, has_gid = f"{nic}: transport", address in roce.roce_addresses()
    if wanted not in ("auto", "software", "verbs"):
        yield Check(subject, f"EPIC_TRANSPORT is {wanted!a}", "set it to auto, software or verbs")
        return
    is_rdma = any(gid.interface == interface for gid in roce.gids())
    if wanted == "verbs" or (wanted == "auto" and is_rdma):
        if has_gid:
            yield Check(f"{nic}: GID", "RoCE v2")
        else:
            yield Check(f"{nic}: GID", f"none of RoCE v2 for {address}", "turn RoCE v2 on in the NIC's driver")
        if why_no_verbs():
            yield Check(f"{nic}: library", why_no_verbs(), "install libibverbs-dev, of rdma-core 32 or later")
        else:
            yield Check(f"{nic}: library", "has verbs")
    if wanted == "verbs" or (wanted == "auto" and has_gid and not why_no_verbs()):
        yield Check(subject, "verbs")
        yield _locked_memory(nic)
        return
    yield Check(subject, "software")
    offload = roce.offload_at(address)
    if offload:
        yield Check(f"{nic}: RoCE offload", offload.fault, offload.remedy if offload.is_certain else "")


def _locked_memory(nic: str) -> Check:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if limit == resource.RLIM_INFINITY or limit >= _LEAST_LOCKED_BYTES:
        return Check(f"{nic}: locked memory", "enough")
    return Check(f"{nic}: locked memory", f"{limit >> 10} KiB", "raise `ulimit -l` to 65536 or more, for verbs")


def _icmp_socket() -> socket.socket | None:
    for kind in (socket.SOCK_RAW, socket.SOCK_DGRAM):
        with suppress(PermissionError):
            return socket.socket(socket.AF_INET, kind, socket.IPPROTO_ICMP)
    return None


def _ping(nic: str, source: str, gateway: str, switch: str) -> Check:
    echo = dpkt.icmp.ICMP.Echo(seq=1, data=b"epicc doctor %d" % os.getpid())
    start, fault = time.monotonic(), f"no answer from {gateway}"
    icmp = _icmp_socket()
    if icmp is None:
        return Check(f"{nic}: switch", "not tried, since a ping needs CAP_NET_RAW or net.ipv4.ping_group_range")
    try:
        with icmp:
            icmp.bind((source, 0))
            icmp.connect((gateway, 0))
            icmp.send(bytes(dpkt.icmp.ICMP(type=dpkt.icmp.ICMP_ECHO, data=echo)))
            while (left := start + _ANSWER_SECONDS - time.monotonic()) > 0:
                icmp.settimeout(left)
                packet = icmp.recv(2048)
                answer = dpkt.ip.IP(packet).data if icmp.type == socket.SOCK_RAW else dpkt.icmp.ICMP(packet)
                if answer.type == dpkt.icmp.ICMP_ECHOREPLY and answer.data.data == echo.data:
                    return Check(f"{nic}: switch", f"{gateway} answers")
    except OSError as error:
        fault += f": {error.strerror}" if error.strerror else ""
    return Check(f"{nic}: switch", fault, f"check the route, the cable, the VLAN and the program of {switch}")


def _manager() -> Check:
    if not (address := os.environ.get("EPIC_MANAGER")):
        return Check("manager", "not tried, since EPIC_MANAGER is not set")
    try:
        manager_client(address).call("status", None, Status, _ANSWER_SECONDS)
    except EpicError as error:
        return Check("manager", str(error), "start it, or correct EPIC_MANAGER, EPIC_TOKEN or EPIC_MANAGER_CA")
    return Check("manager", f"{address} answers")
