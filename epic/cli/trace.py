"""`epicc trace`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from epic.cli.options import DURATION, PATH, SIZE, json_option, load_bundle, spec_options, take
from epic.cli.output import print_json, print_tables, progress, report_assumptions
from epic.compiler import plan_source, ranks_source
from epic.emit.bundle import Bundle
from epic.support.files import require_writable, write_text
from epic.tools.trace.linux import LinuxNetwork
from epic.tools.trace.p4 import P4Network
from epic.tools.trace.page import trace_page
from epic.tools.trace.report import as_json, findings, summary
from epic.tools.trace.shell import parse_prefix
from epic.tools.trace.study import PIN_METHODS, Request, Study, save_bundle, save_table, study, study_in_mininet


@click.command("trace")
@click.argument("spec", type=PATH, required=False)
@click.option("--flows", type=PATH, metavar="FILE", help="A pcap, a pcapng or a CSV, in place of the spec's flows.")
@click.option("--collective", multiple=True, metavar="NAME", help="Only this collective's flows. May be repeated.")
@click.option("--min-bytes", type=SIZE, default="0", help="Leave out smaller flows.")
@click.option("--routers", metavar="PREFIX", help="Ask Linux routers, through a prefix such as 'ip netns exec {}'.")
@click.option("--interfaces", metavar="NAME", help="What a router calls port {}, such as 'swp{}', if that is unclear.")
@click.option("--linux", is_flag=True, help="Start the fabric in Mininet with Linux routers, and ask those.")
@click.option("--timeout", type=DURATION, default="30s", help="How long a router may take to answer.")
@click.option("--pin", is_flag=True, help="Balance the flows, and show before and after. No switch is changed.")
@click.option("--by", type=click.Choice(PIN_METHODS), help="Pin by source ports or static routes.  [default: ports]")
@click.option("-o", "--output", type=PATH, help="Receives the flows as a CSV; with --by routes, the routes.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page that draws the load on the fabric.")
@click.option("--all", "in_full", is_flag=True, help="Print every row of long tables.")
@spec_options
@json_option
def command(spec: Path | None, output: Path | None, html: Path | None, **options: Any) -> None:
    """Find each flow's path, and the imbalance that ECMP leaves. SPEC may be a compiled directory.

    Exits with 1 if a flow runs into a loop or a black hole.
    """
    _check(spec, options)
    pin = options["by"] or ("ports" if options["pin"] else None)
    on_linux = options["routers"] is not None or options["linux"]
    writes_bundle = pin == "routes" and not on_linux
    require_writable(html, None if writes_bundle else output)
    with progress("Tracing"):
        bundle = _load(spec, options, on_linux)
        result = _study(bundle, Request(options["flows"], options["collective"], options["min_bytes"], pin), options)
        if output and writes_bundle:
            save_bundle(result, bundle, output)
        elif output:
            save_table(result, output)
        if html:
            write_text(html, trace_page(result))
    for note in result.notes:
        click.echo(f"note: {note}", err=True)
    if options["as_json"]:
        print_json(as_json(result))
    else:
        _print(result, options["in_full"])
    sys.exit(1 if result.before.lost else 0)


def _check(spec: Path | None, options: dict[str, Any]) -> None:
    if spec is None and not (options["fabric"] and options["flows"]):
        raise click.UsageError("give a SPEC, or both --fabric and --flows")
    if options["flows"] and options["collective"]:
        raise click.UsageError("--collective chooses among the spec's flows, which --flows replaces")
    if options["routers"] is not None and options["linux"]:
        raise click.UsageError("--routers asks routers that are running, and --linux starts its own: give one")
    if options["interfaces"] is not None and (options["routers"] is None or "{}" not in options["interfaces"]):
        raise click.UsageError("--interfaces goes with --routers, and needs {} for the port's number")


def _load(spec: Path | None, options: dict[str, Any], on_linux: bool) -> Bundle:
    if on_linux and not (spec and spec.is_dir()):
        options = options | {"mode": options["mode"] or "host"}  # A Linux router does not aggregate.
    if spec:
        return load_bundle(spec, options)
    plan = plan_source(ranks_source(1), **take(options, "target", "fabric", "addresses"))
    report_assumptions(plan.fabric)
    return Bundle.from_plan(plan)


def _study(bundle: Bundle, request: Request, options: dict[str, Any]) -> Study:
    if options["linux"]:
        return study_in_mininet(bundle.plan, request, options["timeout"])
    if options["routers"] is None:
        return study(bundle.plan, P4Network(bundle), request)
    routers = LinuxNetwork(bundle.plan, parse_prefix(options["routers"]), options["interfaces"], options["timeout"])
    return study(bundle.plan, routers, request)


def _print(result: Study, shows_all: bool) -> None:
    print_tables(findings(result), shows_all)
    for line in summary(result):
        click.echo(line)
