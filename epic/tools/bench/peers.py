"""Gloo and Open MPI on the same links as ours, with Linux for each switch."""

from __future__ import annotations

import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path

import networkx as nx

from epic.ir.plan import Plan
from epic.ir.types import DType
from epic.labs.mininet.isolation import python_command
from epic.labs.mininet.network import Network
from epic.labs.mininet.processes import START_SECONDS, Remote, serve, visiting_network
from epic.labs.mininet.routers import RoutedNetwork
from epic.labs.settings import Settings
from epic.support import native
from epic.support.errors import ToolError
from epic.tools.bench.contenders import Contender, Gloo, OpenMpi, RankData

PEERS = ("gloo", "mpi")
# Open MPI's names, in the order of its numbers. Its barrier for two ranks gives way to the default.
MPI_ALLREDUCES = ("default", "linear", "nonoverlapping", "recursive doubling", "ring", "segmented ring", "Rabenseifner")
MPI_BARRIERS = ("default", "linear", "double ring", "recursive doubling", "Bruck", "default", "tree")
_BRIDGE_FIREWALL = Path("/proc/sys/net/bridge/bridge-nf-call-iptables")  # Each namespace's own; it slows the peers.
_MODULES = {"gloo": ("torch", "torch"), "mpi": ("mpi4py", "mpi")}

# Open MPI's stand-in for ssh. Each daemon gets a host name, or ranks would take each other for local.
_LAUNCHER = """#!/bin/sh
name=$1; shift
exec mnexec -a "${name#node}" unshare --uts sh -c "echo $name > /proc/sys/kernel/hostname; $*"
"""


def require_peers(peers: Sequence[str]) -> None:
    for module, extra in (_MODULES[peer] for peer in peers):
        if not find_spec(module):
            raise ToolError(f"the Python module {module} is missing: install epicc with its '{extra}' extra")
    if "mpi" in peers:
        native.require_tools({"mpirun": "apt install openmpi-bin"})


def peer_network(plan: Plan, settings: Settings) -> Network:
    """Bridges cost the peers least. They cannot have loops, so a fabric with several paths gets routers and ECMP."""
    switches = {switch.name for switch in plan.fabric.switches}
    cables = [(link.a, link.b) for link in plan.fabric.links if {link.a, link.b} <= switches]
    trunks: nx.MultiGraph[str] = nx.MultiGraph(cables)
    return RoutedNetwork(plan, settings) if trunks and not nx.is_forest(trunks) else _bridged_network(plan, settings)


def _bridged_network(plan: Plan, settings: Settings) -> Network:
    network = Network(replace(plan, interfaces={}), settings)  # One flat segment has no VLANs or gateways.
    topology = network.topology
    uplinks = {(host, topology.uplink(host).number) for host in plan.fabric.hosts}
    for switch, ports in ((name, topology.ports[name]) for name in topology.switches):
        members = [
            port.number for port in ports if port.peer in topology.switches or (port.peer, port.peer_port) in uplinks
        ]
        enslave = (f"link set eth{number} master bridge0" for number in members)
        network.configure(switch, "ip", ["link add bridge0 type bridge", *enslave, "link set bridge0 up"])
        with visiting_network(network.pid(switch)), suppress(FileNotFoundError):  # No such firewall is loaded.
            _BRIDGE_FIREWALL.write_text("0")
    mtu = min(link.wire.mtu for link in plan.fabric.links)  # A bridge drops a frame that is too long without a word.
    for host in plan.fabric.hosts:
        others = (other for other in plan.fabric.hosts if other != host)
        neighbours = (f"neighbour add {plan.addresses[other]} lladdr {network.mac(other)} dev eth1" for other in others)
        subnet = [
            "address flush dev eth1",
            f"address add {plan.addresses[host]}/8 dev eth1",
            "route add default dev eth1",
        ]
        network.configure(host, "ip", [f"link set eth1 mtu {mtu}", *subnet, *neighbours])
    if network.has_wires:
        for node in topology.ports:
            network.disable_offloads(node)
    return network


def start_gloo(network: Network, hosts: Sequence[str], dtype: DType) -> list[Remote[Contender]]:
    import_module("torch.distributed")  # Once, rather than in every rank.
    store = f"{tempfile.mkdtemp()}/store"
    remotes: list[Remote[Contender]] = []
    for rank, host in enumerate(hosts):
        make = partial(Gloo, RankData(rank, len(hosts), dtype), store, max(network.settings.timeout, START_SECONDS))
        remotes.append(Remote.fork(f"Gloo's rank {rank}", network.pid(host), make))
    return remotes


@contextmanager
def open_mpi(network: Network, hosts: Sequence[str], dtype: DType, algorithm: int) -> Iterator[list[Remote[Contender]]]:
    directory = Path(tempfile.mkdtemp())
    (directory / "launch").write_text(_LAUNCHER)
    (directory / "launch").chmod(0o700)
    tuning = {
        "plm_rsh_agent": directory / "launch",
        "plm_rsh_no_tree_spawn": 1,
        "pml": "ob1",
        "btl": "tcp,self",
        "btl_tcp_if_include": "eth1",
        "oob_tcp_if_include": "eth1",
        "rtc": "^hwloc",
        "mpi_yield_when_idle": 1,  # There are fewer cores than ranks.
        "coll_tuned_use_dynamic_rules": 1,
        "coll_tuned_allreduce_algorithm": algorithm,
        "coll_tuned_barrier_algorithm": MPI_BARRIERS.index(MPI_BARRIERS[algorithm]),
    }
    command = [*network.prefix(hosts[0]), "mpirun", "--allow-run-as-root", "--bind-to", "none"]
    command += ["--host", ",".join(f"node{network.pid(host)}" for host in hosts), "-n", str(len(hosts))]
    command += [word for name, value in tuning.items() for word in ("--mca", name, str(value))]
    command += [*python_command(__name__), str(directory / "ranks"), str(dtype)]
    with socket.socket(socket.AF_UNIX) as listener, (directory / "log").open("w") as log:
        listener.bind(str(directory / "ranks"))
        listener.listen(len(hosts))
        listener.settimeout(0.2)
        mpirun = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            yield _accept_ranks(listener, mpirun, len(hosts))
        except ToolError as error:
            raise ToolError(f"{error}\n{(directory / 'log').read_text()[-2000:]}".strip()) from None
        finally:
            mpirun.kill()  # Its daemons then end their ranks.
            mpirun.wait()


def _accept_ranks(listener: socket.socket, mpirun: subprocess.Popen[bytes], count: int) -> list[Remote[Contender]]:
    remotes: list[Remote[Contender]] = []
    for _ in range(count + round(START_SECONDS / (listener.gettimeout() or 1))):
        try:
            remotes.append(Remote("a rank of Open MPI", Connection(listener.accept()[0].detach())))
        except TimeoutError:
            if mpirun.poll() is not None:
                break
        if len(remotes) == count:
            return remotes
    raise ToolError("Open MPI did not start")


def main() -> None:
    """A rank under mpirun."""
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(sys.argv[1])
        serve(Connection(link.detach()), partial(OpenMpi, DType(sys.argv[2])))
