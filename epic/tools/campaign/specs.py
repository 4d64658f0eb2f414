"""Random specs: a small fabric of mixed switches, groups on it, and a way to compile it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple
from unittest import mock

from epic.compiler import plan_source
from epic.ir import wire
from epic.ir.fabric import Switch
from epic.ir.plan import GroupPlan, Plan
from epic.ir.printer import format_signature
from epic.ir.program import RING, Collective, Tolerance
from epic.ir.types import DType, Kind, Mode, Operator
from epic.lower import choice
from epic.lower.layouts import Layout, candidate_layouts
from epic.support.errors import InputError
from epic.support.source import Source
from epic.targets.registry import find_target

_MEMORY = "256KiB"  # The P4 depends on this alone, so it is built once for each kind.
_ATTEMPTS = 100
_PORTS = 64
_TOLERANCES: tuple[Tolerance, ...] = (None, None, RING, RING, 1e-4, 0.02, 0.0)
_FORCED_MODES = [mode for mode in Mode if mode is not Mode.AUTO]


class Scenario(NamedTuple):
    spec: str
    compiled_as: str
    plan: Plan


def random_scenario(chance: Random, kinds: Sequence[str]) -> Scenario:
    """Draws again while the compiler refuses, as it must when a forced mode does not fit the fabric."""
    style = chance.choice(
        ["auto", *_FORCED_MODES, Mode.TRANSLATED, *["mixed layouts"] * 5, *["hybrid layouts"] * 2, "any layouts"]
    )
    if style in _FORCED_MODES:
        for _ in range(_ATTEMPTS):
            spec = _spec(chance, kinds)
            with suppress(InputError):  # Another is drawn.
                return Scenario(spec, style, _compile(spec, style, chance))
        style = "auto"  # These kinds of switch do not have that mode.
    spec = _spec(chance, kinds)
    return Scenario(spec, style, _compile(spec, style, chance))


def _compile(spec: str, style: str, chance: Random) -> Plan:
    def rating(layout: Layout) -> float:
        modes = {mode for tree in layout.trees for mode in tree.modes.values()}
        nested = any(len(tree.aggregators) > 1 for tree in layout.trees)
        merit = {"mixed layouts": nested * len(modes), "hybrid layouts": is_hybrid(layout)}
        return merit.get(style, 0) + chance.random()

    if style.endswith("layouts"):
        plan = plan_with_layout(spec, rating)
    else:
        plan = plan_source(Source("campaign.epic", spec), mode=style)
    return replace(plan, groups=tuple(_with_short_flowcells(group, chance) for group in plan.groups))


def _with_short_flowcells(group: GroupPlan, chance: Random) -> GroupPlan:
    """So that short calls change paths, and fill windows."""
    if not group.traffic.cell:
        return group
    cell = chance.choice((1, 2, 4))
    everyone, leaders = (
        replace(ring, window=4 * cell) if ring.paths else ring for ring in (group.everyone, group.leaders)
    )
    return replace(group, traffic=replace(group.traffic, cell=cell), everyone=everyone, leaders=leaders)


def _spec(chance: Random, kinds: Sequence[str]) -> str:
    lines, hosts = _fabric(chance, kinds)
    for group in (f"g{number}" for number in range(chance.choice((1, 1, 1, 2, 3)))):
        members = chance.sample(range(hosts), chance.choice((hosts, hosts, chance.randint(1, hosts))))
        lines.append(f"group {group} = {', '.join(f'h[{host}]' for host in members)} {{ {_group_attributes(chance)} }}")
        collectives = (random_collective(chance, f"{group}_{name}", group, len(members)) for name in "ab")
        lines += map(_statement, collectives)
        if chance.random() < 0.5:  # Then the group's tree has exchanges, if it can.
            lines.append(f"collective {group}_s = reduce_scatter(sum) of int32[{len(members) << 16}] over {group}")
            lines.append(f"collective {group}_g = allgather of int32[64Ki] over {group} {{ overlaps = {group}_s }}")
    return "\n".join(lines) + "\n"


def _fabric(chance: Random, kinds: Sequence[str]) -> tuple[list[str], int]:
    """A random tree of switches, with more links that make cycles and equal-cost paths."""
    switches, hosts = chance.choice((1, 2, 3, 3, 4, 5, 6)), chance.choice((2, 3, 4, 5, 5, 6, 6, 7, 9))
    if chance.random() < 0.04:
        switches, hosts = chance.randint(5, 10), chance.randint(10, 20)
    trunks = {(chance.randrange(each), each) for each in range(1, switches)}
    trunks |= {(low, high) for high in range(switches) for low in range(high) if chance.random() < 0.15}
    racks = chance.sample(range(switches), min(switches, chance.choice((2, 2, 3, 4)) + hosts // 5))
    ends = [(f"s{low}", f"s{high}") for low, high in sorted(trunks)]
    ends += [(f"h[{host}]", f"s{chance.choice(racks)}") for host in range(hosts)]
    lines = [f"host h[{hosts}]"]
    ports: dict[str, list[int]] = {}
    for switch in range(switches):
        kind = chance.choices(kinds, [3 if find_target(each).capabilities.modes else 1 for each in kinds])[0]
        ports[f"s{switch}"], loopback = _panel(chance, kind, sum(f"s{switch}" in each for each in ends))
        memory = f" {{ memory = {_MEMORY}{loopback} }}" if find_target(kind).capabilities.modes else ""
        lines.append(f"switch s{switch} : {kind}{memory}")
    mtus = chance.choice(((576,), (1500,), (9000,), (576, 1500, 9000, 9000, 9000)))
    for a, b in ends:
        rate, delay = chance.choice((10, 100, 100, 100, 400)), chance.choice((100, 1000, 1000, 5000))
        mtu, loss = chance.choice(mtus), 0.01 * (chance.random() < 0.03)
        at = "".join(
            f", {side}_port = {ports[end].pop()}" for side, end in (("left", a), ("right", b)) if ports.get(end)
        )
        lines.append(f"link {a} -- {b} {{ rate = {rate}Gbps, delay = {delay}ns, mtu = {mtu}, loss = {loss}{at} }}")
    return ["fabric f {", *(f"    {line}" for line in lines), "}"], hosts


def _panel(chance: Random, kind: str, links: int) -> tuple[list[int], str]:
    """For a kind of switch that can have loopback ports: its links' ports, all over its pipes, and that attribute."""
    target, switch = find_target(kind), Switch("s", kind, 0, loopback=1)
    if target.loopback_misfit(switch, ()):
        return [], ""
    ports, loopback = chance.sample(range(1, _PORTS + 1), links), chance.choice((0, 0, 1, 3))
    while target.loopback_misfit(replace(switch, loopback=loopback), ports):
        loopback -= 1
    return ports, f", loopback = {loopback}"


def _group_attributes(chance: Random) -> str:
    """Mostly small packets and windows, so that short calls reuse slots."""
    first_psn = chance.choice((0, wire.PSN_MODULUS // 2, wire.PSN_MODULUS, wire.PSN_MODULUS)) - chance.randrange(12)
    chosen: dict[str, object] = {
        "payload": chance.choice((None, 4, 8, 16, 32, 64, 128, 256, 512, 512, 512)),
        "window": chance.choice((None, 1, 2, 2, 4, 4, 8)),
    }
    chosen["multipath"] = chance.choice((None, None, "cells"))
    chosen["paths"] = chosen["multipath"] and chance.choice((2, 3))
    return ", ".join(
        [f"first_psn = {max(0, first_psn) % wire.PSN_MODULUS}", *(f"{k} = {v}" for k, v in chosen.items() if v)]
    )


def random_collective(chance: Random, name: str, group: str, ranks: int) -> Collective:
    kind = chance.choice((Kind.ALLREDUCE, Kind.ALLREDUCE, *Kind))
    if not kind.has_data:
        return Collective(name, kind, group)
    dtype = chance.choice((*DType, DType.FLOAT32, DType.BFLOAT16, DType.BFLOAT16, DType.INT32))
    operators = [each for each in (Operator.SUM, *Operator) if not (each.is_bitwise and dtype.is_float)]
    operator = chance.choice(operators) if kind.reduces else Operator.SUM
    root = chance.randrange(ranks) if kind.root_word else 0
    length = ranks << chance.randrange(20)
    return Collective(name, kind, group, dtype, operator, length, root, chance.choice(_TOLERANCES))


def _statement(spec: Collective) -> str:
    tolerance = "" if spec.tolerance is None else f"tolerance = {spec.tolerance}"
    return f"collective {spec.name} = {format_signature(spec)} {{ {tolerance} }}"


def is_hybrid(layout: Layout) -> bool:
    return bool(layout.leaders.paths)


def plan_with_layout(spec: str, rating: Callable[[Layout], float]) -> Plan:
    """Each group gets the highest rated of the layouts that the compiler offers it, however slow that is.

    Left alone, the cost model would pick few of the mixes that it can emit.
    """

    def only_the_best(*arguments: Any) -> Any:
        layouts, refusals = candidate_layouts(*arguments)
        return sorted(layouts, key=rating)[-1:], refusals

    with (
        mock.patch.object(choice, "candidate_layouts", only_the_best),
        mock.patch.object(choice.GroupChooser, "_total_seconds", lambda _, layout: -len(layout.trees)),
    ):
        return plan_source(Source("campaign.epic", spec))
