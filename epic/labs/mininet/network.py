"""A fabric's nodes and links in Mininet. Each machine has a namespace, in which port n is the interface eth<n>."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from multiprocessing.sharedctypes import RawArray
from typing import Any

from epic.ir.entries import format_mac
from epic.ir.fabric import Link
from epic.ir.plan import Plan
from epic.ir.topology import Port, Topology
from epic.labs.library import library
from epic.labs.mininet import isolation
from epic.labs.mininet.processes import START_SECONDS, Remote, gather
from epic.labs.settings import Settings
from epic.labs.wiring import is_internal, with_processors
from epic.support import native
from epic.support.errors import InputError, ToolError
from epic.support.headers import CData

MAX_NODES = 256
FASTEST_SHAPED_RATE = 10e9  # Two veths and a process in between do not carry more.
_DEBIAN_MODULES = "/usr/lib/python3/dist-packages"
_BURST_BYTES = 64 << 10
_RING_SLOTS = 512
_ETHERNET_HEADER = 14
_TOOLS = isolation.TOOLS | {
    "mnexec": "apt install mininet",
    "ifconfig": "apt install net-tools",
    "ip": "apt install iproute2",
    "tc": "apt install iproute2",
    "ethtool": "apt install ethtool",
}


def require_mininet(plan: Plan, more_tools: dict[str, str]) -> None:
    if os.geteuid():
        raise ToolError("Mininet needs root: run this with sudo, or use --on sim")
    native.require_tools(_TOOLS | more_tools)
    _mininet("net")
    nodes = len(plan.fabric.hosts) + len(plan.fabric.reducers) + len(plan.fabric.switches)
    if nodes > MAX_NODES:
        raise ToolError(f"{nodes} nodes are more than the {MAX_NODES} that we start in Mininet: use --on sim")


def _mininet(module: str) -> Any:
    """From this environment if it is there, else from Debian's package, which a virtual environment does not see."""
    if "mininet" not in sys.modules and not find_spec("mininet"):
        spec = PathFinder.find_spec("mininet", [_DEBIAN_MODULES])
        if spec is None or spec.loader is None:
            raise ToolError("the Python module mininet is missing: apt install mininet")
        sys.modules["mininet"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["mininet"])
    return import_module(f"mininet.{module}")


def open_ports(numbers: Sequence[int], mtu: int, slots: int = _RING_SLOTS, *, gso_batches: bool = False) -> CData:
    """A `port_set` on interfaces of the calling process's namespace."""
    max_frame, slots = mtu + _ETHERNET_HEADER, max(slots, _RING_SLOTS)
    ports = library().c.ports_open(list(numbers), len(numbers), max_frame, slots, gso_batches)
    if not ports:
        raise ToolError(f"cannot open a node's interfaces: {library().strerror()}")
    return ports


class _Wires:
    """Linux cannot be relied on for netem, and netem takes no seed. So a process of ours damages the frames.

    Nor does every kernel have 802.1Q interfaces, so the same process tags and untags the frames of hosts.
    """

    def __init__(self, plan: Plan, links: Sequence[Link], settings: Settings, losses: Any) -> None:
        self._settings, self._losses = settings, losses
        self._vlans = [plan.interface(node).vlan for link in links for node in (link.a, link.b)]
        self._ports = open_ports(range(len(losses)), max(link.wire.mtu for link in links))

    def work_until(self, _: int) -> None:
        lab = library()
        faults, losses = lab.new("lab_faults", self._settings.faults), lab.ffi.from_buffer("double[]", self._losses)
        lab.c.serve_wires(self._ports, faults, losses, self._vlans, self._settings.start_capture() or lab.ffi.NULL)
        raise ToolError(f"cannot carry or capture the links' frames: {library().strerror()}")


class Network:
    """Hosts have their addresses, and switches do nothing yet. Make one only under `isolated`."""

    def __init__(self, plan: Plan, settings: Settings, processors: Iterable[str] = ()) -> None:
        """`processors` are the switches that get a node for their processor."""
        fabric = with_processors(Topology(plan.fabric), processors)
        self.plan, self.settings, self.topology = plan, settings, Topology(fabric)
        self.services: list[Remote[object]] = []
        self.has_wires = bool(settings.faults or settings.pcap or any(link.wire.loss for link in plan.fabric.links))
        """Whether every link passes through the links' process. Those with a VLAN always do."""
        mininet = _mininet("net").Mininet
        mininet.inited = True  # Its set-up changes kernel limits for the whole machine.
        self._mininet = mininet(controller=None, build=False)
        # Mininet puts names into shell commands, so it gets ours, not the user's.
        machines = dict.fromkeys(map(self.topology.host_of, self.topology.ports))
        namespaces = {name: self._mininet.addHost(f"n{index}") for index, name in enumerate(machines)}
        self._nodes = {name: namespaces[self.topology.host_of(name)] for name in self.topology.ports}
        wired = []
        for link in fabric.links:
            has_vlan = plan.interface(link.a).vlan or plan.interface(link.b).vlan
            if (has_vlan or self.has_wires) and not is_internal(link.a, link.b):
                wired.append(link)
            else:
                self._link(self._nodes[link.a], link.a_port, self._nodes[link.b], link.b_port)
        if wired:
            self._link_through_wires(wired)
        for name, ports in self.topology.ports.items():
            self.configure(name, "ip", self._interface_commands(name, ports))
            slow = (
                port for port in ports if port.wire.rate <= FASTEST_SHAPED_RATE and not is_internal(name, port.peer)
            )
            self.configure(name, "tc", map(self._shaper, slow))

    def pid(self, node: str) -> int:
        """Of a process in the node's namespace."""
        return int(self._nodes[node].pid)

    def prefix(self, node: str) -> list[str]:
        """What goes before a command to run it on a node."""
        return ["mnexec", "-a", str(self.pid(node))]

    def configure(self, node: str, tool: str, commands: Iterable[str]) -> None:
        """Runs `ip` or `tc` commands on a node."""
        _batch(self.pid(node), tool, commands)

    def add_default_route(self, endpoint: str) -> None:
        """Through its switch. The kernel prefers a host's first NIC."""
        port = self.topology.uplink(endpoint)
        gateway, device = (
            self.plan.interface(endpoint).gateway or self.plan.addresses[port.peer],
            f"dev eth{port.number}",
        )
        commands = [f"route add default via {gateway} {device} onlink metric {port.number}"]
        if endpoint not in self.plan.interfaces:
            commands.append(f"neighbour replace {gateway} lladdr {self.mac(port.peer)} {device} nud permanent")
        self.configure(endpoint, "ip", commands)

    def disable_offloads(self, node: str, *, keep_gso_batches: bool = False) -> None:
        """A process that reads frames off a veth would otherwise see unfinished checksums and unsplit segments.

        Our own ports finish checksums and split UDP, so for them only TCP need be split.
        """
        for port in self.topology.ports[node]:
            features = ["tso", "off"] if keep_gso_batches else ["tx", "off", "gso", "off", "gro", "off"]
            native.run_tool([*self.prefix(node), "ethtool", "-K", f"eth{port.number}", *features])

    def start_services(self, remotes: Sequence[Remote[object]]) -> None:
        """Waits until each is ready, and from then on watches for its failure."""
        gather(remotes, START_SECONDS, self.services)
        self.services += remotes

    def set_loss(self, source: str, target: str, loss: float) -> None:
        """Of one direction of the links between two nodes, from now on. The network must have begun with some fault."""
        if not self.has_wires:
            raise InputError("only a network that starts with faults or a capture can change its losses")
        halves = [ends for link in self.plan.fabric.links for ends in ((link.a, link.b), (link.b, link.a))]
        for index, ends in enumerate(halves):
            if ends == (source, target):
                self._losses[index] = loss

    def set_rate(self, source: str, target: str, rate: float) -> None:
        """Of one direction of the links between two nodes, from now on."""
        ports = (port._replace(wire=replace(port.wire, rate=rate)) for port in self.topology.parallel(source, target))
        self.configure(source, "tc", map(self._shaper, ports))

    def mac(self, node: str) -> str:
        return format_mac(self.plan.mac(node))

    def _link(self, a: Any, a_port: int, b: Any, b_port: int) -> None:
        self._mininet.addLink(a, b, intfName1=f"eth{a_port}", intfName2=f"eth{b_port}")

    def _link_through_wires(self, links: Sequence[Link]) -> None:
        wires, commands = self._mininet.addHost("wires"), []
        for index, link in enumerate(links):
            for half, (node, port) in enumerate(((link.a, link.a_port), (link.b, link.b_port)), start=2 * index):
                self._link(self._nodes[node], port, wires, half)
                commands.append(f"link set eth{half} mtu {link.wire.mtu}")
        _batch(wires.pid, "ip", commands)
        self._losses = RawArray("d", [link.wire.loss for link in links for _ in range(2)])
        make = partial(_Wires, self.plan, links, self.settings, self._losses)
        self.start_services([Remote.fork("the links' process", wires.pid, make)])

    def _interface_commands(self, node: str, ports: list[Port]) -> Iterator[str]:
        yield "link set lo up"
        yield from (f"link set eth{port.number} mtu {port.wire.mtu}" for port in ports)
        if node in self.plan.fabric.endpoints:
            interface, device = self.plan.interface(node), f"eth{ports[0].number}"
            if not interface.learns_macs:
                yield f"link set {device} address {self.mac(node)}"
            yield f"address add {self.plan.addresses[node]}/{interface.prefix_length} dev {device}"

    def _shaper(self, port: Port) -> str:
        limits = f"rate {port.wire.rate:.0f}bit burst {_BURST_BYTES} limit {max(self.settings.buffer, _BURST_BYTES)}"
        return f"qdisc replace dev eth{port.number} root tbf {limits}"


def _batch(pid: int, tool: str, commands: Iterable[str]) -> None:
    script = "".join(f"{command}\n" for command in commands)
    if script:
        command = ["mnexec", "-a", str(pid), tool, "-batch", "-"]
        done = subprocess.run(command, input=script, capture_output=True, text=True, timeout=START_SECONDS)
        if done.returncode:
            raise ToolError(f"{tool} failed in Mininet: {done.stderr.strip()}")
