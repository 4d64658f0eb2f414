"""`epicc defrag`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from epic.cli.options import MEMORY, PATH, SECONDS, addresses_option, bound_option, json_option, target_option
from epic.cli.output import print_json, print_tables, progress, report_assumptions
from epic.lang.imports import read_named_fabric
from epic.support.files import require_writable, write_text
from epic.support.phrases import some
from epic.tools.cluster.racks import Racks, with_memory
from epic.tools.defrag import memory
from epic.tools.defrag.highs import require_highs
from epic.tools.defrag.placement import read_placement, write_placement
from epic.tools.defrag.planner import Planner, describe, idle_hosts, route, shared_links
from epic.tools.defrag.report import conclusions, defrag_page, headline, tables


@click.command("defrag")
@click.argument("placement", type=PATH)
@click.option("--fabric", type=PATH, metavar="FILE", required=True, help="Any fabric that `compile --fabric` takes.")
@addresses_option
@bound_option
@click.option("--time-limit", type=SECONDS, default="10s", help="For the solver; 0 goes straight to the fallback.")
@click.option("--count-memory", is_flag=True, help="Also move workers where that fits more groups in the switches.")
@click.option("--memory", "size", type=MEMORY, help="Of each switch, in place of the fabric's; implies --count-memory.")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Write the new placement, in rank order, as CSV.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page that shows each rack before and after.")
@click.option("--all", "shows_all", is_flag=True, help="Print every row of long tables.")
@target_option
@json_option
def command(placement: Path, fabric: Path, bound: int | None, time_limit: float, as_json: bool, **options: Any) -> None:
    """Find the fewest moves after which no rack has more rings leaving it than it has uplinks.

    PLACEMENT is a CSV with the columns job and host, and perhaps rings, stage and rank. Hosts that it does not list are
    free. The exit status is 1 if some rack stays over its bound.
    """
    if time_limit:
        require_highs()
    require_writable(options["output"], options["html"])
    read, names = read_named_fabric(fabric, options["target"], options["addresses"])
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
    if options["html"]:
        write_text(options["html"], defrag_page(read.name, report))
    if as_json:
        print_json(report)
    else:
        _print(report, options["shows_all"])
    sys.exit(0 if report["ok"] else 1)


def _print(report: dict[str, Any], shows_all: bool) -> None:
    click.echo(f"{headline(report)}\n")
    print_tables(tables(report), shows_all)
    for sentence in conclusions(report):
        click.echo(sentence)
