"""The host/ directory: the runtime's sources, and the shim that gives them the spec's names and constants."""

from __future__ import annotations

from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from epic.emit.c_tables import generated_headers
from epic.ir.host import Call
from epic.ir.plan import CollectivePlan, Plan
from epic.ir.printer import format_signature
from epic.ir.program import MAX_LENGTH, Collective
from epic.ir.topology import Topology
from epic.ir.types import DType, Word
from epic.lower.configs import call_for, exchange_call, group_config
from epic.support import native
from epic.support.render import render


def host_files(plan: Plan) -> dict[str, str]:
    runtime = {
        f"{'verbs' if 'verbs' in (directory.name + path.name) else 'runtime'}/{path.name}": path.read_text("utf-8")
        for directory in (*native.RUNTIME, native.VERBS)
        for path in sorted(directory.glob("*.[ch]"))
    }
    topology = Topology(plan.fabric)
    variables = {
        "plan": plan,
        "configs": {group.name: group_config(plan, group, topology) for group in plan.groups},
        "calls": _calls,
        "pairs": _pairs(plan),
        "signature": format_signature,
        "c_type": _c_type,
        "initializer": _initializer,
    }
    shim = {name: render(f"host/{name}.j2", **variables) for name in ("Makefile", "shim.h", "shim.c")}
    return shim | runtime | {f"runtime/{name}": text for name, text in generated_headers().items()}


def _calls(collective: CollectivePlan) -> list[tuple[int | None, Call]]:
    """The call for each range of lengths, with the longest in that range."""
    lengths = (MAX_LENGTH if choice.up_to is None else choice.up_to for choice in collective.choices)
    return [
        (choice.up_to, call_for(collective, length)) for choice, length in zip(collective.choices, lengths, strict=True)
    ]


def _pairs(plan: Plan) -> list[tuple[Collective, Collective, Call | None]]:
    """Each reduce-scatter that overlaps an allgather of its group, with the one call for both if there is one."""
    pairs = []
    for scatter in (each for each in plan.collectives if each.spec.kind.scatters and each.spec.overlaps):
        gather = plan.collective(scatter.spec.overlaps).spec
        if gather.kind.gathers and gather.group == scatter.spec.group:
            pairs.append((scatter.spec, gather, exchange_call(scatter, 0, gather, 0) if scatter.exchange else None))
    return pairs


def _c_type(dtype: DType) -> str:
    if dtype.is_float:
        return {DType.FLOAT32: "float", DType.FLOAT64: "double"}.get(dtype, f"uint{dtype.bits}_t")
    return f"{dtype}_t"


def _initializer(value: Any, name: str = "", /, **overrides: str) -> str:
    """A struct of ir/host.py in C. `overrides` gives the expressions of fields that are not constants."""
    if is_dataclass(value):
        is_plain = isinstance(value, Call) and not overrides.get("gather_count")
        names = (field.name for field in fields(value) if not is_plain or field.default is MISSING)
        parts = (f".{each} = {overrides.get(each) or _initializer(getattr(value, each), each)}" for each in names)
        return "{" + ", ".join(parts) + "}"
    if value is None or value == ():
        return "NULL"
    if isinstance(value, Word):
        return f"EPIC_{value.name}"
    return hex(value) if name.endswith(("mac", "address", "qpn")) else str(value)
