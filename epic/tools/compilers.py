"""Holding a bundle to the real compiler of each of its switches."""

from __future__ import annotations

from dataclasses import dataclass

from epic.emit.bundle import Bundle
from epic.ir.fabric import Switch
from epic.support import native
from epic.support.errors import EpicError
from epic.targets.interface import Usage
from epic.targets.registry import target_of


@dataclass(frozen=True)
class Verdict:
    """On one program."""

    switches: list[str]
    compiler: str
    error: str = ""
    memory_bytes: int = 0
    """The SRAM that each pipe uses or, without a `usage`, the registers."""
    usage: Usage | None = None


def check_bundle(bundle: Bundle) -> list[Verdict]:
    programs: dict[str, list[Switch]] = {}
    tools: dict[str, str] = {}
    for switch in bundle.plan.fabric.switches:
        programs.setdefault(bundle.program(switch.name), []).append(switch)
        tools |= target_of(switch).tools
    native.require_tools(tools)
    return [_check(bundle, text, switches) for text, switches in programs.items()]


def _check(bundle: Bundle, text: str, switches: list[Switch]) -> Verdict:
    target, names = target_of(switches[0]), [switch.name for switch in switches]
    compiler = next(iter(target.tools))
    try:
        return Verdict(names, compiler, "", *target.check(text, [bundle.entries(name) for name in names]))
    except EpicError as error:
        return Verdict(names, compiler, str(error))
