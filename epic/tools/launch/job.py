"""Starts a fabric and its manager, and runs a command on each rank."""

from __future__ import annotations

import os
import shlex
import shutil
import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from epic.control.manager.service import Manager
from epic.control.messages import Status
from epic.control.rpc import Security, unix_address
from epic.ir.program import Tolerance
from epic.labs.lab import Hosts, Lab, Testbed
from epic.labs.managed import Managed
from epic.labs.mininet.isolation import python_command
from epic.labs.settings import Settings
from epic.support.errors import InputError
from epic.tools.launch.commands import Command, run_together


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]
    ranks: int
    once: bool = False
    """The command starts its own ranks, as mpirun and torchrun do."""
    grace: float = 10.0
    """Seconds for which the other ranks may go on after one has failed."""
    records: Path | None = None
    """Where the ranks' probes write, and the switches' counts go. It must be absolute."""
    tolerance: Tolerance | str = None


def launch(managed: Managed, job: Launch, lab: Lab, settings: Settings) -> tuple[list[int], Status]:
    """Returns each process's exit status, and the manager's status at the end."""
    if not shutil.which(job.command[0]):
        raise InputError(f"there is no program '{job.command[0]}'")
    if job.once and lab.separates_hosts:
        raise InputError("--once needs --on local, since in Mininet each rank starts on a host of its own")
    return lab.manage(managed, settings, partial(_with_manager, managed, job))


def rank_commands(job: Launch, hosts: Hosts, names: Sequence[str] = ()) -> list[Command]:
    """`names` has each rank's host, if some share one."""
    shared = {"EPIC_JOB": uuid.uuid4().hex, "EPIC_JOIN": shlex.join([*python_command("epic.cli.main"), "join"])}
    if job.records:
        shared["EPIC_RECORDS"] = str(job.records)
    shared["EPIC_TOLERANCE"] = "" if job.tolerance is None else str(job.tolerance)
    if job.once:
        return [Command(job.command, shared)]
    master, port = hosts.master
    shared |= {"WORLD_SIZE": str(job.ranks), "MASTER_ADDR": master, "MASTER_PORT": str(port)}
    # As torchrun does, since the ranks share this machine's cores.
    shared.setdefault("OMP_NUM_THREADS", os.environ.get("OMP_NUM_THREADS", "1"))
    shared |= hosts.environment
    commands = []
    for rank in range(job.ranks):
        own = {"RANK": str(rank), "LOCAL_RANK": str(names[:rank].count(names[rank]) if names else 0)}
        commands.append(Command(hosts.prefixes[rank] + job.command, shared | own))
    return commands


def _with_manager(managed: Managed, job: Launch, testbed: Testbed) -> tuple[list[int], Status]:
    agents, hosts, scratch, outputs = testbed
    commands = rank_commands(job, hosts, managed.hosts)
    manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, agents)
    # A Unix socket can be reached from every host's network namespace.
    server, address = manager.serve(unix_address(f"{scratch}/manager"), Security())
    try:
        inherited = {name: value for name, value in os.environ.items() if name not in ("EPIC_HOST", "EPIC_MANAGER_CA")}
        with agents.confirmed(job.records, manager.group_plans) if job.records else nullcontext():
            statuses = run_together(commands, inherited | {"EPIC_MANAGER": address}, outputs, job.grace)
        return statuses, manager.status(None)
    finally:
        server.stop(None)
