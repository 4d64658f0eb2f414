"""A switch's P4 program. It depends on the switch alone, never on the groups that use it."""

from __future__ import annotations

from functools import cache

from epic.emit.render import render
from epic.ir import memory, wire
from epic.ir.fabric import Switch
from epic.ir.types import SwitchKind


def switch_program(switch: Switch) -> str:
    capacity = memory.capacity(switch)
    return _v1model(capacity if switch.kind is SwitchKind.BMV2 and all(capacity) else None)


@cache
def _v1model(capacity: memory.Footprint | None) -> str:
    return render("p4/v1model/switch.p4.j2", aggregates=capacity is not None, capacity=capacity, wire=wire)
