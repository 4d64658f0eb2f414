"""What every lab offers, and the lab that a value of `--on` names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from epic.emit.bundle import Bundle
from epic.labs.settings import Settings
from epic.labs.workload.jobs import Job, Outcome
from epic.support.errors import InputError

if TYPE_CHECKING:  # These load gRPC, which only a managed fabric needs.
    from epic.control.agents.service import Agents
    from epic.labs.managed import Managed

T = TypeVar("T")
_LABS = {
    "sim": "epic.labs.sim.lab:SimLab",
    "local": "epic.labs.local.fabric:LocalLab",
    "mininet": "epic.labs.mininet.lab:MininetLab",
    "bmv2": "epic.labs.mininet.bmv2:Bmv2Lab",
}


class Hosts(NamedTuple):
    """How to start users' programs in a lab."""

    prefixes: list[tuple[str, ...]]
    """What goes before a command to run it on each host."""
    environment: dict[str, str]
    master: tuple[str, int]
    """A free address and port on the first host."""


class Testbed(NamedTuple):
    """A fabric that is up, and waits for a manager."""

    agents: Agents
    hosts: Hosts
    scratch: str
    outputs: tuple[int, int]
    """Descriptors of the user's standard output and error."""


class Lab:
    """A place in which a bundle runs. It has `run`, `manage`, or both."""

    description: str
    """Completes the sentence "Times are ..."."""
    has_pfc = False
    separates_hosts = False
    """Whether a process is confined to the host on which it starts."""

    def run(self, bundle: Bundle, jobs: Sequence[Job], settings: Settings, records: Path | None) -> list[Outcome]:
        """Runs the jobs on the bundle's own groups, until one fails to complete."""
        raise InputError("this lab runs only programs: use `epicc launch`")

    def manage(self, managed: Managed, settings: Settings, work: Callable[[Testbed], T]) -> T:
        """Keeps a fabric up while `work` runs, perhaps in another process. So it and its result must be picklable."""
        raise InputError("this lab cannot run programs: use --on local")


def lab_named(name: str) -> Lab:
    lab: Lab = resolve_name(_LABS[name])()
    return lab
