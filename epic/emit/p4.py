"""A switch's P4 program. It depends on the switch alone, never on the groups that use it."""

from __future__ import annotations

from functools import cache

from epic.emit.render import render
from epic.ir import memory, tofino, wire
from epic.ir.fabric import Switch
from epic.ir.types import SwitchKind


def can_aggregate(switch: Switch) -> bool:
    return switch.kind is SwitchKind.BMV2 and all(memory.capacity(switch))


def switch_program(switch: Switch) -> str:
    if switch.kind in tofino.CHIPS:
        from epic.emit.tofino_p4 import tofino_program

        return tofino_program(tofino.CHIPS[switch.kind], switch.memory)
    return _v1model(memory.capacity(switch) if can_aggregate(switch) else None)


@cache
def _v1model(capacity: memory.Footprint | None) -> str:
    return render("p4/v1model/switch.p4.j2", aggregates=capacity is not None, capacity=capacity, wire=wire)
