"""`epicc explain --html`: one page that needs no other file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from epic.emit.account import Explanation, SwitchRole, flows
from epic.emit.assumed_hosts import assumed_hosts
from epic.emit.drawing import Drawing, draw
from epic.emit.explanation import MemoryUse, memory_use
from epic.emit.heat_maps import HeatMap, is_too_large_to_draw, trunk_maps
from epic.emit.unused_links import unused_links
from epic.ir import units
from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.lower.timing import Path
from epic.support.render import render
from epic.targets.registry import target_of

_NAMES_LISTED = 4


class _Section(NamedTuple):
    explanation: Explanation
    ranks: set[str]
    tree: str = ""
    """An SVG path, as is `ring`, unless the fabric is too large to draw."""
    ring: str = ""
    maps: Sequence[HeatMap] = ()


def explanation_page(plan: Plan, explanations: list[Explanation]) -> str:
    topology = Topology(plan.fabric)
    drawing = None if is_too_large_to_draw(topology) else draw(topology)
    groups, sections = {group.name: group for group in plan.groups}, []
    for each in explanations:
        used = [
            (groups[name], how) for name, how in (each.groups if each.subgroups else [(each.group, each.algorithm)])
        ]
        trees, rings = ([path for pair in used for path in flows(*pair)[kind]] for kind in range(2))
        ranks = {host for group, _ in used for host in group.hosts}
        if drawing:
            sections.append(_Section(each, ranks, _lines(drawing, trees), _lines(drawing, rings)))
        else:
            sections.append(_Section(each, ranks, maps=_maps(topology, [*trees, *(p[::-1] for p in trees), *rings])))
    links = _lines(drawing, ((link.a, link.b) for link in plan.fabric.links)) if drawing else ""
    return render(
        "explain.html.j2",
        plan=plan,
        drawing=drawing,
        links=links,
        sections=sections,
        units=units,
        rows=switch_rows,
        why_on_hosts=_why_on_hosts,
        memory=memory_rows(plan),
        unused=unused_links(plan),
        hosts=assumed_hosts(plan.fabric),
        has_stand_ins=not all(target_of(switch).runs_our_program for switch in plan.fabric.switches),
    )


def _maps(topology: Topology, paths: Iterable[Path]) -> list[HeatMap]:
    hops = Counter(hop for path in paths for hop in pairwise(path) if topology.switches.keys() >= set(hop))
    return list(trunk_maps(topology, hops, max(hops.values()))) if hops else []


def _why_on_hosts(explanation: Explanation) -> str:
    if explanation.algorithm.uses_switches or not explanation.switches:
        return ""
    return Counter(role.reason for role in explanation.switches.values()).most_common(1)[0][0]


def switch_rows(explanation: Explanation) -> list[tuple[str, SwitchRole]]:
    """Switches with the same role share a row, and those that aggregate come first."""
    names: dict[SwitchRole, list[str]] = {}
    for name, role in explanation.switches.items():
        names.setdefault(role, []).append(name)
    return [(_listed(each), role) for role, each in sorted(names.items(), key=lambda item: not item[0].memory)]


def memory_rows(plan: Plan) -> list[tuple[str, int, str, str]]:
    """For a plan in which several groups take memory. Switches with the same figures share a row."""
    names: dict[MemoryUse, list[str]] = {}
    for name, use in memory_use(plan).items() if sum(bool(group.trees) for group in plan.groups) > 1 else ():
        names.setdefault(use, []).append(name)
    return [
        (_listed(each), use.trees, units.format_size(use.used), units.format_size(use.total))
        for use, each in sorted(names.items(), key=lambda item: -item[0].used)
    ]


def _listed(names: list[str]) -> str:
    first, more = ", ".join(names[:_NAMES_LISTED]), len(names) - _NAMES_LISTED
    return f"{first} and {more} more" if more > 0 else first


def _lines(drawing: Drawing, paths: Iterable[Path]) -> str:
    hops = {(min(hop), max(hop)) for path in paths for hop in pairwise(path)}
    return "".join(drawing.line(a, b) for a, b in sorted(hops))
