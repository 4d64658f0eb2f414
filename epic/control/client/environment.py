"""Who and where a process is, as `epicc launch`, torchrun, Open MPI or Slurm tells it."""

from __future__ import annotations

import os
from typing import Any

import ifaddr

from epic.support.errors import InputError

# A launcher may run inside one that comes later here, whose variables then describe the launcher itself.
_SYNONYMS = {
    "RANK": ("OMPI_COMM_WORLD_RANK", "SLURM_PROCID"),
    "WORLD_SIZE": ("OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"),
    "LOCAL_RANK": ("OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"),
}
_JOB_NAMES = (("MASTER_ADDR", "MASTER_PORT"), ("PMIX_NAMESPACE",), ("SLURM_JOB_ID", "SLURM_STEP_ID"))


def setting(name: str, given: Any = None) -> Any:
    value = _from_environment(name) if given is None else given
    if value is None or (isinstance(value, str) and not value):
        raise InputError(f"{name} is not set: start this with `epicc launch`, or see docs/reference/manager.md")
    return value


def local_rank() -> int:
    value = _from_environment("LOCAL_RANK")
    return int(value) if value.isdecimal() else 0


def own_job() -> str:
    """Empty if nothing names it."""
    return _from_environment("EPIC_JOB")


def transport() -> str:
    return _choice("EPIC_TRANSPORT", ("auto", "software", "verbs"))


def is_reproducible(given: bool | None = None) -> bool:
    return _choice("EPIC_REPRODUCIBLE", ("0", "1")) == "1" if given is None else bool(given)


def _choice(name: str, words: tuple[str, ...]) -> str:
    """The first is the default."""
    value = os.environ.get(name, "").lower() or words[0]
    if value not in words:
        raise InputError(f"{name} must be {' or '.join(words)}, not {os.environ[name]!a}")
    return value


def own_addresses() -> tuple[str, ...]:
    return tuple(each.ip for adapter in ifaddr.get_adapters() for each in adapter.ips if isinstance(each.ip, str))


def _from_environment(name: str) -> str:
    if name == "EPIC_JOB" and not os.environ.get(name):
        names = ([os.environ.get(variable, "") for variable in variables] for variables in _JOB_NAMES)
        # A job's name ends at the first '/' or '@' of a group's key.
        return next((":".join(parts).replace("/", "-").replace("@", "-") for parts in names if all(parts)), "")
    return next(filter(None, map(os.environ.get, (name, *_SYNONYMS.get(name, ())))), "")
