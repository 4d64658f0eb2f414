"""`epicc defrag`."""

from __future__ import annotations

import sys
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from epic.cli.options import MEMORY, PATH, SECONDS, bound_option, json_option, target_option
from epic.cli.output import print_json, print_table, progress, report_assumptions
from epic.lang.imports import read_named_fabric
from epic.support.files import require_writable
from epic.support.phrases import counted, some
from epic.tools.cluster.racks import Racks, with_memory
from epic.tools.defrag import memory
from epic.tools.defrag.highs import require_highs
from epic.tools.defrag.placement import read_placement, write_placement
from epic.tools.defrag.planner import Planner, describe, idle_hosts, route, shared_links

_METHODS = {
    "optimal": "the fewest possible",
    "time limit": "the solver's best within the time limit",
    "fallback": "by the fallback: the solver found nothing better within the time limit",
}


@click.command("defrag")
@click.argument("placement", type=PATH)
@click.option("--fabric", type=PATH, metavar="FILE", required=True, help="Any fabric that `compile --fabric` takes.")
@bound_option
@click.option("--time-limit", type=SECONDS, default="10s", help="For the solver; 0 goes straight to the fallback.")
@click.option("--count-memory", is_flag=True, help="Also move workers where that fits more groups in the switches.")
@click.option("--memory", "size", type=MEMORY, help="Of each switch, in place of the fabric's; implies --count-memory.")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Write the new placement, in rank order, as CSV.")
@target_option
@json_option
def command(placement: Path, fabric: Path, bound: int | None, time_limit: float, as_json: bool, **options: Any) -> None:
    """Find the fewest moves after which no rack has more rings leaving it than it has uplinks.

    PLACEMENT is a CSV with the columns job and host, and perhaps rings, stage and rank. Hosts that it does not list are
    free. The exit status is 1 if some rack stays over its bound.
    """
    if time_limit:
        require_highs()
    require_writable(options["output"])
    read, names = read_named_fabric(fabric, options["target"])
    racks = Racks(with_memory(read, options["size"]))
    spelling = {host: name for name, host in names.renamed.items() if host in racks.of}
    segments, unused = read_placement(
        placement, {name: host for host in read.hosts for name in (host, spelling.get(host, host))}
    )
    report_assumptions(read)
    if unused:
        click.echo(f"assumed placement: columns not used: {some(unused, 12)}", err=True)
    bounds = racks.uplinks if bound is None else dict.fromkeys(racks.hosts, bound)
    counts_memory = options["count_memory"] or options["size"] is not None
    with progress("Solving"):
        planner = Planner(racks, segments, idle_hosts(racks, segments), bounds)
        plan = planner.most_groups(time_limit) if counts_memory else planner.fewest_moves(time_limit)
        flows = route(racks, plan.segments)
        report = describe(plan, segments, flows, racks, spelling) | {"shared_links": shared_links(racks, flows)}
        if counts_memory:
            before, after = (memory.admitted(racks, each) for each in (segments, plan.segments))
            report["groups"] = {"total": memory.wanted(segments), "before": before, "after": after}
    if options["output"]:
        write_placement(options["output"], plan.segments, spelling)
    (print_json if as_json else _print)(report)
    sys.exit(0 if report["ok"] else 1)


def _print(report: dict[str, Any]) -> None:
    moves, racks = report["moves"], report["racks"]
    if moves:
        counts = f"{counted(len(moves), 'move')} in {counted(report['rounds'], 'round')}"
        for_groups = " for so many groups" if "groups" in report and report["method"] == "optimal" else ""
        click.echo(f"{counts}, {_METHODS[report['method']]}{for_groups}")
        rows = (
            (move["round"], _name(move), move["from"], move["from_rack"], move["to"], move["to_rack"], _swap(move))
            for move in moves
        )
        _section("Moves", (">round", "job", "from", "rack", "to", "rack", ""), rows)
    else:
        click.echo("No moves: every rack is within its bound" if report["ok"] else "No moves were found that help")
    reordered = [(_name(each), " ".join(each["hosts"])) for each in report["ranks"] if each["changed"]]
    if reordered:
        _section("New rank order", ("job", "hosts"), reordered)
    if report["flows"]:
        flows = sorted(report["flows"], key=lambda flow: (_name(flow), flow["from"]))
        hops = groupby(flows, key=lambda flow: (_name(flow), flow["from"], flow["to"]))
        spines = ((*hop, " ".join(flow["spine"] or "-" for flow in rings)) for hop, rings in hops)
        _section("Flows between racks", ("job", "from", "to", "spine of each ring"), spines)
    if shared := report["shared_links"]:
        click.echo(f"\nFlows still share: {some([' to '.join(link) for link in shared], 12)}")
    states = [
        (name, each["bound"], each["before"], each["after"], "over" if each["after"] > each["bound"] else "")
        for name, each in racks.items()
        if each["before"] or each["after"]
    ]
    if states:
        _section("Fragmentation", ("rack", ">bound", ">before", ">after", ""), states)
    if groups := report.get("groups"):
        click.echo("\nGroups in the switches: {before} of {total} before, {after} after".format(**groups))
    if not report["ok"]:
        over = counted(sum(each["after"] > each["bound"] for each in racks.values()), "rack")
        why = "No moves meet the bound" if report["method"] == "optimal" else "Time ran out before the bound was met"
        click.echo(f"\n{why}: it is passed in {over}. --bound {report['safe_bound']} can always be met.")


def _section(title: str, headings: tuple[str, ...], rows: Any) -> None:
    click.echo(f"\n{title}")
    print_table(headings, rows)


def _name(entry: dict[str, Any]) -> str:
    return str(entry["job"]) + (f" (stage {entry['stage']})" if entry["stage"] is not None else "")


def _swap(move: dict[str, Any]) -> str:
    return f"swap {move['swap']}, at once" if move["swap"] else ""
