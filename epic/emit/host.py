"""The host/ directory: the runtime's sources, and the shim that gives them the spec's names and constants."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import fields, is_dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from epic.emit.c_tables import generated_headers
from epic.ir.host import Call, GroupConfig
from epic.ir.plan import CollectivePlan, Plan
from epic.ir.printer import format_signature
from epic.ir.program import MAX_LENGTH, Collective
from epic.ir.topology import Topology
from epic.ir.types import DType, Word
from epic.lower.composites import Composition
from epic.lower.configs import node_config, processor_configs
from epic.support import native
from epic.support.render import render


def host_files(plan: Plan) -> dict[str, str]:
    runtime = {
        f"{'verbs' if 'verbs' in (directory.name + path.name) else 'runtime'}/{path.name}": path.read_text("utf-8")
        for directory in (*native.RUNTIME, native.VERBS)
        for path in sorted(directory.glob("*.[ch]"))
    }
    topology = Topology(plan.fabric)
    composition = Composition(plan, topology)
    processors = processor_configs(plan, topology)
    collectives = composition.collectives()
    variables = {
        **_groups(plan, composition),
        "plan": plan,
        "nodes": {name: node_config(plan, topology, name, config) for name, config in processors.items()},
        "collectives": collectives,
        "calls": partial(_calls, composition),
        "pairs": _pairs(composition, collectives),
        "signature": format_signature,
        "c_type": _c_type,
        "initializer": _initializer,
    }
    shim = {name: render(f"host/{name}.j2", **variables) for name in ("Makefile", "shim.h", "shim.c")}
    if processors:
        sources = (path for each in (native.PROCESSOR, native.NODES) for path in sorted(each.glob("*.[ch]")))
        runtime |= {f"processor/{path.name}": path.read_text("utf-8") for path in sources}
        runtime["processor/main.c"] = render("host/processor.c.j2", **variables)
    return shim | runtime | {f"runtime/{name}": text for name, text in generated_headers().items()}


class _Group(NamedTuple):
    key: str
    """What its C names end in: its own name if the spec has it, or else a number."""
    hosts: tuple[str, ...]
    config: GroupConfig
    stripes: tuple[str, ...] = ()
    """Their keys."""


def _groups(plan: Plan, composition: Composition) -> dict[str, Any]:
    """`groups` has each stripe before what it belongs to. `meshes` has, for each axis, each rank's key and rank."""
    numbers = map(str, count())

    def key_of(name: str) -> str:
        return next(numbers) if "." in name else name

    groups = {
        each.name: _Group(key_of(each.name), each.hosts, composition.group_config(each.name)) for each in plan.groups
    }
    striped, meshes = [], defaultdict[str, dict[str, list[tuple[str, int]]]](dict)
    for over, subgroups in plan.subgroups.items():
        places: dict[int, tuple[str, int]] = {}
        for subgroup in subgroups:
            keys = tuple(groups[stripe.group].key for stripe in subgroup.stripes)
            if not subgroup.is_ordinary:
                striped.append(_Group(key_of(subgroup.name), subgroup.hosts, composition.config(subgroup), keys))
            key = keys[0] if subgroup.is_ordinary else striped[-1].key
            places |= {row: (key, rank) for rank, row in enumerate(subgroup.rows)}
        group, _, axis = over.partition(".")
        if axis:
            meshes[group][axis] = [places[row] for row in range(len(places))]
    return {"groups": [*groups.values(), *striped], "meshes": meshes}


def _calls(composition: Composition, collective: CollectivePlan) -> list[tuple[int | None, Call]]:
    """The call for each range of lengths, with the longest in that range."""
    return [
        (choice.up_to, composition.call(collective, MAX_LENGTH if choice.up_to is None else choice.up_to))
        for choice in collective.choices
    ]


def _pairs(
    composition: Composition, collectives: list[CollectivePlan]
) -> list[tuple[Collective, Collective, Call | None]]:
    """Each reduce-scatter that overlaps an allgather of its group, with the one call for both if there is one."""
    pairs, specs = [], {each.spec.name: each.spec for each in collectives}
    for scatter in (each for each in collectives if each.spec.kind.scatters and each.spec.overlaps):
        gather = specs[scatter.spec.overlaps]
        if gather.kind.gathers and gather.group == scatter.spec.group:
            pairs.append(
                (scatter.spec, gather, composition.exchange_call(scatter, gather) if scatter.exchange else None)
            )
    return pairs


def _c_type(dtype: DType) -> str:
    if dtype.is_float:
        return {DType.FLOAT32: "float", DType.FLOAT64: "double"}.get(dtype, f"uint{dtype.bits}_t")
    return f"{dtype}_t"


def _initializer(value: Any, name: str = "", /, **overrides: str) -> str:
    """A struct of ir/host.py in C. `overrides` gives the expressions of fields that are not constants."""
    if is_dataclass(value):
        # A field that has its default is zero, and so need not be named.
        names = (
            each.name for each in fields(value) if each.name in overrides or getattr(value, each.name) != each.default
        )
        parts = (f".{each} = {overrides.get(each) or _initializer(getattr(value, each), each)}" for each in names)
        return "{" + (", ".join(parts) or "0") + "}"
    if value is None or value == ():
        return "NULL"
    if isinstance(value, Word):
        return f"EPIC_{value.name}"
    return hex(value) if name.endswith(("mac", "address", "gateway", "mask", "qpn")) else str(value)
