"""Holding a bundle to the real compiler of each of its switches."""

from __future__ import annotations

import json
from dataclasses import dataclass

from epic.emit.bundle import Bundle
from epic.ir.fabric import Switch
from epic.ir.tofino import CHIPS
from epic.labs.mininet import bmv2
from epic.support import native
from epic.support.errors import EpicError
from epic.targets.tofino import compiler
from epic.targets.tofino.compiler import Usage

_BMV2_TOOLS = {"p4c-bm2-ss": "install p4c as https://github.com/p4lang/p4c describes"}


@dataclass(frozen=True)
class Verdict:
    """On one program."""

    switches: list[str]
    compiler: str
    error: str = ""
    memory_bytes: int = 0
    """On a Tofino, the SRAM that each pipe uses; on BMv2, the registers."""
    usage: Usage | None = None


def check_bundle(bundle: Bundle) -> list[Verdict]:
    programs: dict[str, list[Switch]] = {}
    tools: dict[str, str] = {}
    for switch in bundle.plan.fabric.switches:
        programs.setdefault(bundle.program(switch.name), []).append(switch)
        tools |= compiler.TOOLS if switch.kind in CHIPS else _BMV2_TOOLS
    native.require_tools(tools)
    return [_check(bundle, text, switches) for text, switches in programs.items()]


def _check(bundle: Bundle, text: str, switches: list[Switch]) -> Verdict:
    kind, names = switches[0].kind, [switch.name for switch in switches]
    tool = next(iter(compiler.TOOLS if kind in CHIPS else _BMV2_TOOLS))
    try:
        if kind not in CHIPS:
            registers = json.loads((bmv2.compile_program(text) / "program.json").read_bytes())["register_arrays"]
            return Verdict(names, tool, "", sum(each["size"] * each["bitwidth"] for each in registers) // 8)
        compiled = compiler.compile_program(text, kind)
        for name in names:
            compiler.check_entries(compiled, bundle.entries(name))
    except EpicError as error:
        return Verdict(names, tool, str(error))
    usage = compiler.read_usage(compiled, kind)
    return Verdict(names, tool, "", usage.sram_blocks[0] * compiler.SRAM_BLOCK_BYTES, usage)
