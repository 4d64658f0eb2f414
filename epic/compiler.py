"""The compiler, end to end."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from epic.emit.bundle import Bundle
from epic.ir.cpu import IDEAL, MEASURED, Cpu
from epic.ir.plan import Plan
from epic.ir.program import Program
from epic.ir.types import Mode
from epic.lang.properties import read_cpu
from epic.lang.spec import read_program
from epic.lower.pipeline import lower
from epic.support.errors import InputError, suggest
from epic.support.garbage import uncollected
from epic.support.log import start_log
from epic.support.source import Source
from epic.targets.registry import DEFAULT_TARGET, find_target

PathLike = str | os.PathLike[str]


def compile(
    spec: PathLike,
    *,
    target: str = DEFAULT_TARGET,
    fabric: PathLike | None = None,
    mode: str = "auto",
    rate: float | None = None,
    addresses: bool = False,
    cpu: str | None = None,
) -> Bundle:
    """Compiles a spec file in memory. `rate`, in bits per second, replaces that of every link.

    With `addresses`, those in the `fabric` file are used. `cpu` replaces the attributes of every host, as in
    "ideal" or "threads = 4".
    """
    start_log()
    source = Source.read(Path(spec))
    plan = plan_source(
        source, target=target, fabric=fabric, mode=mode, rate=rate, addresses=addresses, cpu=cpu, default_cpu=MEASURED
    )
    return Bundle.from_plan(plan)


def ranks_source(ranks: int) -> Source:
    """The spec that `--ranks` stands for."""
    return Source("--ranks", f"group workers = {ranks} ranks\ncollective start = barrier over workers")


@uncollected()
def plan_source(
    source: Source,
    *,
    target: str = DEFAULT_TARGET,
    fabric: PathLike | None = None,
    mode: str = "auto",
    rate: float | None = None,
    addresses: bool = False,
    cpu: str | None = None,
    default_cpu: Cpu = IDEAL,
    edit: Callable[[Program], Program] = lambda program: program,
) -> Plan:
    """Studies of the network leave `default_cpu` ideal. What users ask to have timed gets the measured one."""
    find_target(target)  # Refuses an unknown one even if every switch names its own.
    if addresses and fabric is None:
        raise InputError("--addresses takes those of a --fabric file; a spec's own are always used")
    program = read_program(source, target, None if fabric is None else Path(fabric), addresses)
    program = replace(program, fabric=replace(program.fabric, default_cpu=default_cpu))
    if cpu is not None:
        program = replace(program, fabric=program.fabric.with_cpu(read_cpu(cpu)))
    if rate is not None:
        program = replace(program, fabric=program.fabric.with_rate(rate))
    if mode not in list(Mode):
        raise InputError(f"unknown mode '{mode}': {suggest(mode, map(str, Mode))}")
    return lower(edit(program), Mode(mode))
