"""`epicc explain --html`: one page that needs no other file."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

from epic.emit.drawing import Drawing, draw
from epic.emit.explanation import Explanation, SwitchRole, flows
from epic.ir import units
from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.lower.timing import Path
from epic.support.render import render
from epic.targets.registry import target_of

_NAMES_LISTED = 4


def explanation_page(plan: Plan, explanations: list[Explanation]) -> str:
    drawing = draw(Topology(plan.fabric))
    sections = [
        (
            each,
            set(plan.group(each.group).hosts),
            *(_lines(drawing, paths) for paths in flows(plan.group(each.group), each.algorithm)),
        )
        for each in explanations
    ]
    links = _lines(drawing, ((link.a, link.b) for link in plan.fabric.links))
    return render(
        "explain.html.j2",
        plan=plan,
        drawing=drawing,
        links=links,
        sections=sections,
        units=units,
        rows=switch_rows,
        has_stand_ins=not all(target_of(switch).runs_our_program for switch in plan.fabric.switches),
    )


def switch_rows(explanation: Explanation) -> list[tuple[str, SwitchRole]]:
    """Switches with the same role share a row, and those that aggregate come first."""
    names: dict[SwitchRole, list[str]] = {}
    for name, role in explanation.switches.items():
        names.setdefault(role, []).append(name)
    return [(_listed(each), role) for role, each in sorted(names.items(), key=lambda item: not item[0].memory)]


def _listed(names: list[str]) -> str:
    first, more = ", ".join(names[:_NAMES_LISTED]), len(names) - _NAMES_LISTED
    return f"{first} and {more} more" if more > 0 else first


def _lines(drawing: Drawing, paths: Iterable[Path]) -> str:
    hops = {(min(hop), max(hop)) for path in paths for hop in pairwise(path)}
    return "".join(drawing.line(a, b) for a, b in sorted(hops))
