"""The sentences, the tables and the page that are made from `describe`'s data."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from epic.emit.heat_maps import heat_map
from epic.support.phrases import counted, some
from epic.support.render import render
from epic.support.tables import ROWS_ON_A_PAGE, Table

_METHODS = {
    "optimal": "the fewest possible",
    "time limit": "the solver's best within the time limit",
    "fallback": "by the fallback: the solver found nothing better within the time limit",
}


def headline(report: dict[str, Any]) -> str:
    if not report["moves"]:
        return "No moves: every rack is within its bound" if report["ok"] else "No moves were found that help"
    counts = f"{counted(len(report['moves']), 'move')} in {counted(report['rounds'], 'round')}"
    for_groups = " for so many groups" if "groups" in report and report["method"] == "optimal" else ""
    return f"{counts}, {_METHODS[report['method']]}{for_groups}"


def conclusions(report: dict[str, Any]) -> Iterator[str]:
    if shared := report["shared_links"]:
        yield f"Flows still share: {some([' to '.join(link) for link in shared], 12)}"
    if groups := report.get("groups"):
        yield "Groups in the switches: {before} of {total} before, {after} after".format(**groups)
    if not report["ok"]:
        over = counted(sum(each["after"] > each["bound"] for each in report["racks"].values()), "rack")
        why = "No moves meet the bound" if report["method"] == "optimal" else "Time ran out before the bound was met"
        yield f"{why}: it is passed in {over}. --bound {report['safe_bound']} can always be met."


def tables(report: dict[str, Any]) -> list[Table]:
    """Those that have rows. The worst racks come first."""
    moves = [
        (move["round"], _name(move), move["from"], move["from_rack"], move["to"], move["to_rack"], _swap(move))
        for move in report["moves"]
    ]
    reordered = [(_name(each), " ".join(each["hosts"])) for each in report["ranks"] if each["changed"]]
    flows = sorted(report["flows"], key=lambda flow: (_name(flow), flow["from"]))
    hops = groupby(flows, key=lambda flow: (_name(flow), flow["from"], flow["to"]))
    spines = [(*hop, " ".join(flow["spine"] or "-" for flow in rings)) for hop, rings in hops]
    states = [
        (name, each["bound"], each["before"], each["after"], "over" if each["after"] > each["bound"] else "")
        for name, each in _worst_first(report)
        if each["before"] or each["after"]
    ]
    found = (
        Table("Moves", (">round", "job", "from", "rack", "to", "rack", ""), moves),
        Table("New rank order", ("job", "hosts"), reordered),
        Table("Flows between racks", ("job", "from", "to", "spine of each ring"), spines),
        Table("Fragmentation", ("rack", ">bound", ">before", ">after", ""), states),
    )
    return [table for table in found if table.rows]


def defrag_page(fabric: str, report: dict[str, Any]) -> str:
    racks, rows = report["racks"], ("bound", "before", "after")
    numbers = {(row, rack): each[row] for rack, each in racks.items() for row in rows}
    name, worst = _worst_first(report)[0]
    state = "The worst rack is {}, with {before} before and {after} after, and a bound of {bound}".format(name, **worst)
    return render(
        "defrag.html.j2",
        title=f"{fabric}: the workers to move",
        summary=[headline(report), state, *conclusions(report)],
        maps=[heat_map("Fragmentation", rows, list(racks), numbers, max(numbers.values()))],
        tables=tables(report),
        most_rows=ROWS_ON_A_PAGE,
    )


def _worst_first(report: dict[str, Any]) -> list[tuple[str, dict[str, int]]]:
    def excess(rack: dict[str, int]) -> tuple[int, int]:
        return max(rack["after"] - rack["bound"], 0), rack["before"] - rack["bound"]

    return sorted(report["racks"].items(), key=lambda item: excess(item[1]), reverse=True)


def _name(entry: dict[str, Any]) -> str:
    return str(entry["job"]) + (f" (stage {entry['stage']})" if entry["stage"] is not None else "")


def _swap(move: dict[str, Any]) -> str:
    return f"swap {move['swap']}, at once" if move["swap"] else ""
