"""Starts a fabric and its manager, and runs a command on each rank."""

from __future__ import annotations

import os
import shlex
import shutil
import socket
import sys
import tempfile
import uuid
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

from epic.control.agents.service import Agents
from epic.control.manager.service import Manager
from epic.control.messages import Status
from epic.control.rpc import Security, unix_address
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.mininet.emulation import Emulation, min_retransmit_ns, prepare
from epic.labs.mininet.isolation import isolated, python_command
from epic.labs.mininet.network import Network
from epic.labs.settings import Settings
from epic.support.errors import InputError
from epic.tools.launch.commands import Command, run_together

_MININET_MASTER_PORT = 29500


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]
    ranks: int
    on: str = "local"
    once: bool = False
    """The command starts its own ranks, as mpirun and torchrun do."""
    grace: float = 10.0
    """Seconds for which the other ranks may go on after one has failed."""
    records: Path | None = None
    """Where the ranks' probes write, and the switches' counts go. It must be absolute."""


def launch(managed: Managed, job: Launch, settings: Settings) -> tuple[list[int], Status]:
    """Returns each process's exit status, and the manager's status at the end."""
    if not shutil.which(job.command[0]):
        raise InputError(f"there is no program '{job.command[0]}'")
    if job.on == "local":
        with (
            tempfile.TemporaryDirectory(prefix="epicc-") as scratch,
            closing(LocalFabric(managed, settings, Path(scratch) / "fabric")) as fabric,
        ):
            return _with_manager(managed, fabric.agents, _local_commands(job), job, scratch, (1, 2))
    if job.once:
        raise InputError("--once needs --on local, since in Mininet each rank starts on a host of its own")
    prepare(managed.bundle, job.on)
    outputs = os.dup(sys.stdout.fileno()), os.dup(sys.stderr.fileno())
    try:
        return isolated(_in_mininet, managed, job, settings, outputs, descriptors=outputs)
    finally:
        for descriptor in outputs:
            os.close(descriptor)


def rank_commands(job: Launch, master: str, port: int) -> list[Command]:
    shared = {"EPIC_JOB": uuid.uuid4().hex, "EPIC_JOIN": shlex.join([*python_command("epic.cli.main"), "join"])}
    if job.records:
        shared["EPIC_RECORDS"] = str(job.records)
    if job.once:
        return [Command(job.command, shared)]
    shared |= {"WORLD_SIZE": str(job.ranks), "MASTER_ADDR": master, "MASTER_PORT": str(port), "LOCAL_RANK": "0"}
    # As torchrun does, since the ranks share this machine's cores.
    shared.setdefault("OMP_NUM_THREADS", os.environ.get("OMP_NUM_THREADS", "1"))
    return [Command(job.command, shared | {"RANK": str(rank)}) for rank in range(job.ranks)]


def commands_in_mininet(job: Launch, network: Network, hosts: tuple[str, ...]) -> list[Command]:
    commands = rank_commands(job, network.plan.addresses[hosts[0]], _MININET_MASTER_PORT)
    return [
        Command(
            ("mnexec", "-a", str(network.pid(host)), *each.arguments), each.environment | {"GLOO_SOCKET_IFNAME": "eth1"}
        )
        for each, host in zip(commands, hosts, strict=False)
    ]


def _local_commands(job: Launch) -> list[Command]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return rank_commands(job, *probe.getsockname())


def _in_mininet(
    managed: Managed, job: Launch, settings: Settings, outputs: tuple[int, int]
) -> tuple[list[int], Status]:
    plan, emulation = managed.bundle.plan, Emulation(managed.bundle, job.on, settings, managed.processors)
    agents = Agents(
        plan,
        {switch.name: emulation.switch(switch.name) for switch in plan.fabric.switches},
        {switch: emulation.processor(switch) for switch in managed.processors},
        min_retransmit_ns=min_retransmit_ns(job.on),
    )
    commands = commands_in_mininet(job, emulation.network, managed.hosts)
    return _with_manager(managed, agents, commands, job, tempfile.gettempdir(), outputs)


def _with_manager(
    managed: Managed, agents: Agents, commands: list[Command], job: Launch, scratch: str, outputs: tuple[int, int]
) -> tuple[list[int], Status]:
    manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, agents)
    # A Unix socket can be reached from every host's network namespace.
    server, address = manager.serve(unix_address(f"{scratch}/manager"), Security())
    try:
        inherited = {name: value for name, value in os.environ.items() if name not in ("EPIC_HOST", "EPIC_MANAGER_CA")}
        with agents.confirmed(job.records) if job.records else nullcontext():
            statuses = run_together(commands, inherited | {"EPIC_MANAGER": address}, outputs, job.grace)
        return statuses, manager.status(None)
    finally:
        server.stop(None)
