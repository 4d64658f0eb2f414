"""`epicc trace --html`: the load drawn on the fabric, on one page that needs no other file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from epic.emit.drawing import Drawing, draw
from epic.emit.heat_maps import HeatMap, is_too_large_to_draw, trunk_maps
from epic.ir.units import format_size
from epic.support.phrases import counted
from epic.support.render import render
from epic.support.tables import ROWS_ON_A_PAGE
from epic.targets.ecmp import Egress
from epic.tools.trace.imbalance import Load
from epic.tools.trace.report import findings, link_name, summary
from epic.tools.trace.study import Study

_WIDEST, _GAP = 6.0, 8.0
_KINDS = ("idle", "used", "crowded")
"""In the order in which they are painted."""


class _Line(NamedTuple):
    kind: str
    shape: str
    width: float
    title: str


class _View(NamedTuple):
    caption: str
    lines: list[_Line]
    faulty: set[str]


def trace_page(study: Study) -> str:
    topology = study.before.links.topology
    drawing = None if is_too_large_to_draw(topology) else draw(topology)
    loads = {"Before pinning": study.before, "After pinning": study.after} if study.after else {"Load": study.before}
    counts = [len(users) for load in loads.values() for link, users in load.users.items() if _is_trunk(link, load)]
    before, *after = summary(study)
    busiest = max([2, *counts])
    return render(
        "trace.html.j2",
        title=f"{topology.fabric.name}: where the flows go",
        summary=[before, *_worst_link(study.before), *after],
        notes=[*study.notes, *(f"assumed {each}" for each in topology.fabric.assumptions)],
        drawing=drawing,
        sections={
            title: list(_views(load, drawing, busiest) if drawing else _maps(load, busiest))
            for title, load in loads.items()
        },
        tables=findings(study)[::-1],
        most_rows=ROWS_ON_A_PAGE,
    )


def _worst_link(load: Load) -> list[str]:
    if not load.collisions:
        return []
    link, fair = next(iter(load.collisions.items()))
    flows = counted(len(load.users[link]), "flow")
    return [f"The worst link is {link_name(link, load)}, with {flows} where an even spread gives {fair}."]


def _maps(load: Load, busiest: int) -> Iterator[HeatMap]:
    """Of parallel links, the busiest counts."""
    flows = Counter[tuple[str, str]]()
    for link, port in load.links.ports.items():
        flows[link[0], port.peer] = max(flows[link[0], port.peer], len(load.users[link]))
    return trunk_maps(load.links.topology, flows, busiest)


def _is_trunk(link: Egress, load: Load) -> bool:
    switches = load.links.topology.switches
    return len(switches) == 1 or (link[0] in switches and load.links.ports[link].peer in switches)


def _views(load: Load, drawing: Drawing, busiest: int) -> Iterator[_View]:
    """A link's two directions carry different flows, so each has a drawing."""
    boxes, faulty = drawing.boxes, {trace.end for trace in load.lost}
    lines: dict[bool, list[_Line]] = {True: [], False: []}
    parallel, seen = Counter((link[0], port.peer) for link, port in load.links.ports.items()), Counter[object]()
    for link, port in load.links.ports.items():
        ends, flows = (link[0], port.peer), len(load.users[link])
        shift = _GAP * (seen[ends] - (parallel[ends] - 1) / 2)
        seen[ends] += 1
        kind = "crowded" if link in load.collisions else "used" if flows else "idle"
        title = f"{link_name(link, load)}: {counted(flows, 'flow')}, {format_size(load.size(link))}"
        width = _WIDEST * flows / busiest if _is_trunk(link, load) else 1
        a, b = (boxes[end] for end in ends)
        line = _Line(kind, drawing.line(*ends, shift), round(max(width, 1), 2), title)
        lines[(b.y, a.x) < (a.y, b.x)].append(line)
    for is_up, caption, side in ((True, "Upward", "right"), (False, "Downward", "left")):
        if any(boxes[a].y == boxes[b].y for a, b in parallel):
            caption += f", and to the {side} within a tier"
        yield _View(caption, sorted(lines[is_up], key=lambda line: _KINDS.index(line.kind)), faulty)
