"""A study as a JSON document, and as the tables that the terminal and the page both show."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from epic.ir.units import format_size
from epic.support.phrases import counted
from epic.support.tables import Table
from epic.targets.ecmp import Egress
from epic.tools.trace.flows import dotted
from epic.tools.trace.imbalance import Load
from epic.tools.trace.study import Study
from epic.tools.trace.walk import Fate, Trace

REPORT_VERSION = 1
_FLOWS_NAMED = 4


def as_json(study: Study) -> dict[str, Any]:
    document = {"version": REPORT_VERSION, **_load(study.before), "notes": study.notes}
    if study.after:
        routes = [
            {"switch": switch, "destination": f"{dotted(address)}/32", "port": port}
            | {"via": study.before.links.ports[switch, port].peer, "command": command or None}
            for (switch, address, port), command in study.routes.items()
        ]
        document["pinned"] = {"method": study.pin, **_load(study.after), "routes": routes}
    return document


def _load(load: Load) -> dict[str, Any]:
    layer_of = {link: layer.name for layer in load.layers for link in layer.links}

    def describe(link: Egress) -> dict[str, Any]:
        port = load.links.ports[link]
        ends = {"from": link[0], "port": link[1], "to": port.peer, "to_port": port.peer_port}
        return ends | {"layer": layer_of[link], "flows": len(load.users[link]), "bytes": load.size(link)}

    def indices(fate: Fate) -> list[int]:
        return [index for index, trace in enumerate(load.traces) if trace.fate is fate]

    return {
        "ok": not load.lost,
        "fim": load.fim,
        "best_fim": load.best_fim,
        "layers": [layer._asdict() | {"links": len(layer.links)} for layer in load.layers],
        "collisions": [
            describe(link) | {"fair": fair, "flow_indices": load.users[link]} for link, fair in load.collisions.items()
        ],
        "loops": indices(Fate.LOOP),
        "black_holes": indices(Fate.BLACK_HOLE),
        "links": list(map(describe, layer_of)),
        "flows": list(map(_flow, load.traces)),
    }


def _flow(trace: Trace) -> dict[str, Any]:
    flow = trace.flow
    fields = flow.key._asdict() | {"source": dotted(flow.key.source), "destination": dotted(flow.key.destination)}
    way = {"path": trace.path, "ports": [port for _, port in trace.way], "fate": str(trace.fate)}
    return {"name": flow.name, **fields, "bytes": flow.size, **way, "reason": trace.reason}


def link_name(link: Egress, load: Load) -> str:
    port = load.links.ports[link]
    return f"{link[0]}:{link[1]} > {port.peer}:{port.peer_port}"


def summary(study: Study) -> Iterator[str]:
    for label, load in (("", study.before), ("After pinning: ", study.after)):
        if load:
            fates = [trace.fate for trace in load.lost]
            found = [counted(len(load.collisions), "link") + " with colliding flows"]
            found += (counted(fates.count(fate), "flow") + f" in a {fate}" for fate in dict.fromkeys(fates))
            start = label or f"{counted(len(load.traces), 'flow')}: "
            yield f"{start}imbalance {load.fim:.1f}%, at best {load.best_fim:.1f}%; {', '.join(found)}."


def findings(study: Study) -> list[Table]:
    """Those that have rows, the details first."""
    before, after = study.before, study.after
    tables = [_flows(before), _links(study), _collisions(before, "Collisions"), _lost(before, "Lost flows")]
    if after:
        tables += _ports(study), _routes(study)
        tables += _collisions(after, "Collisions after pinning"), _lost(after, "Lost flows after pinning")
    return [table.without_empty_columns() for table in (*tables, _layers(study)) if table.rows]


def _size(size: int) -> str:
    return format_size(size) if size else ""


def _flows(load: Load) -> Table:
    rows = []
    for index, trace in enumerate(load.traces):
        path = " > ".join(trace.path) + (" (lost)" if trace.is_lost else "")
        rows.append((index, trace.flow.name, trace.flow.key, _size(trace.flow.size), path))
    return Table("Flows", (">#", "name", "flow", ">bytes", "path"), rows)


def _links(study: Study) -> Table:
    """Those among which flows can choose come first, the busiest first."""
    loads = [load for load in (study.before, study.after) if load]
    links = list(dict.fromkeys(link for load in loads for layer in load.layers for link in layer.links))
    pooled = {link for pool in study.before.pools for link in pool}
    links.sort(key=lambda link: (link not in pooled, -len(study.before.users[link])))
    rows = [
        (link_name(link, loads[0]), *(x for load in loads for x in (len(load.users[link]), _size(load.size(link)))))
        for link in links
    ]
    return Table("Links", ("link", ">flows", ">bytes", ">flows after", ">bytes after")[: 1 + 2 * len(loads)], rows)


def _collisions(load: Load, title: str) -> Table:
    rows = []
    for link, fair in load.collisions.items():
        users = load.users[link]
        named = ", ".join(f"#{index}" for index in users[:_FLOWS_NAMED])
        if len(users) > _FLOWS_NAMED:
            named += ", ..."
        rows.append((link_name(link, load), len(users), fair, _size(load.size(link)), named))
    return Table(title, ("link", ">flows", ">if even", ">bytes", "which"), rows)


def _lost(load: Load, title: str) -> Table:
    lost = ((index, trace) for index, trace in enumerate(load.traces) if trace.is_lost)
    rows = [(index, t.flow.key, t.fate, t.end, t.reason) for index, t in lost]
    return Table(title, (">#", "flow", "fate", "at", "why"), rows)


def _ports(study: Study) -> Table:
    rows = [(old.flow.key, new.flow.key.source_port, " > ".join(new.path)) for old, new in study.changed_ports]
    return Table("New source ports", ("flow", ">source port", "new path"), rows)


def _routes(study: Study) -> Table:
    rows = [
        (switch, f"{dotted(address)}/32", link_name((switch, port), study.before), command)
        for (switch, address, port), command in study.routes.items()
    ]
    return Table("Static routes", ("switch", "destination", "link", "command"), rows)


def _layers(study: Study) -> Table:
    before, after = study.before, study.after
    pinned = {layer.name: layer for layer in after.layers} if after else {}
    rows: list[tuple[object, ...]] = []
    for layer in before.layers:
        new = (pinned[layer.name].most, f"{pinned[layer.name].fim:.1f}%") if layer.name in pinned else ("", "")
        rows.append((layer.name, len(layer.links), *layer[2:4], f"{layer.fim:.1f}%", f"{layer.best_fim:.1f}%", *new))
    whole = f"{before.fim:.1f}%", f"{before.best_fim:.1f}%", "", f"{after.fim:.1f}%" if after else ""
    rows.append(("overall", sum(len(layer.links) for layer in before.layers), "", "", *whole))
    headings = ("layer", ">links", ">flows", ">busiest", ">imbalance", ">best", ">busiest after", ">imbalance after")
    return Table("Imbalance", headings, rows)
