"""The targets by name: ours, and those that other packages register under the entry point `epicc.targets`."""

from __future__ import annotations

import logging
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from epic.ir.fabric import REDUCER, Switch
from epic.ir.memory import Footprint
from epic.support.errors import InputError, ToolError, suggest
from epic.targets.interface import Target

DEFAULT_TARGET = "bmv2"
_GROUP = "epicc.targets"
BUILT_IN = {
    "bmv2": "epic.targets.bmv2.target:Bmv2",
    "tofino": "epic.targets.tofino.target:Tofino",
    "tofino2": "epic.targets.tofino.target:Tofino2",
    "engine": "epic.targets.engine:Engine",
    "plain": "epic.targets.plain:Plain",
}
_log = logging.getLogger(__name__)


@cache
def _entry_points() -> dict[str, EntryPoint]:
    found = {name: EntryPoint(name, value, _GROUP) for name, value in BUILT_IN.items()}
    for point in sorted(entry_points(group=_GROUP), key=lambda each: (each.name, each.value)):
        first = found.setdefault(point.name.lower(), point)
        if first is not point:
            _log.warning("the target '%s' is %s, so %s is not used", first.name, first.value, point.value)
    return found


def target_names() -> list[str]:
    return list(_entry_points())


@cache
def find_target(name: str) -> Target:
    if name not in _entry_points():
        raise InputError(f"unknown target '{name}': {suggest(name, target_names())}")
    point = _entry_points()[name]
    try:
        target = point.load()()
    except Exception as error:
        raise ToolError(f"cannot load the target '{name}' from {point.value}: {error}") from error
    if not isinstance(target, Target) or not all(hasattr(target, each) for each in Target.__annotations__):
        raise ToolError(f"{point.value} is not a Target that sets {', '.join(Target.__annotations__)}")
    return target


@cache
def _reducer() -> Target:
    """It is not among the names, since no switch can be of this kind."""
    target: Target = EntryPoint(REDUCER, "epic.targets.reducer:Reducer", _GROUP).load()()
    return target


def target_of(switch: Switch) -> Target:
    return _reducer() if switch.kind == REDUCER else find_target(switch.kind)


def capacity_of(switch: Switch) -> Footprint:
    return target_of(switch).capacity(switch)
