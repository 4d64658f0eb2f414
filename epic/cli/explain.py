"""`epicc explain`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from epic.cli.options import PATH, json_option, load_bundle, spec_options
from epic.cli.output import print_json, print_table
from epic.emit.account import Explanation
from epic.emit.assumed_hosts import assumed_hosts
from epic.emit.explanation import explain, memory_use
from epic.emit.page import explanation_page, memory_rows, switch_rows
from epic.emit.unused_links import unused_links
from epic.ir.units import format_duration, format_size
from epic.support.files import write_text


@click.command("explain")
@click.argument("spec", type=PATH)
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page that draws each collective on the fabric.")
@spec_options
@json_option
def command(spec: Path, html: Path | None, as_json: bool, **options: Any) -> None:
    """Show what runs where, and why. SPEC may be a compiled directory."""
    plan = load_bundle(spec, options).plan
    explanations = explain(plan)
    if html:
        write_text(html, explanation_page(plan, explanations))
    if as_json:
        print_json(
            {
                "collectives": list(map(asdict, explanations)),
                "memory": {name: asdict(use) for name, use in memory_use(plan).items()},
                "unused_links": unused_links(plan),
                "hosts": assumed_hosts(plan.fabric),
                "assumptions": list(map(str, plan.fabric.assumptions)),
            }
        )
        return
    for explanation in explanations:
        _print(explanation)
    if rows := memory_rows(plan):
        print_table(("in total", ">trees", ">memory", ">of"), rows)
    for sentence in (*unused_links(plan), *assumed_hosts(plan.fabric)):
        click.echo(sentence)


def _print(each: Explanation) -> None:
    length = f" for {each.length} elements" if "[*]" in each.signature else ""
    click.secho(f"{each.name} = {each.signature}", bold=True)
    click.echo(f"Runs {each.method}; predicted {format_duration(each.predicted_seconds)}{length}.")
    for remark in each.remarks:
        click.echo(remark)
    if len(each.by_length) > 1:
        ranges = (f"{c.algorithm} " + ("beyond" if c.up_to is None else f"up to {c.up_to}") for c in each.by_length)
        click.echo(f"By length: {', '.join(ranges)}.")
    if each.switches:
        click.echo(f"Traffic: {each.transport}.")
    click.echo(f"Precision: {each.precision}.\n")
    switches = (
        (names, role.realization, format_size(role.memory) if role.memory else "", role.reason)
        for names, role in switch_rows(each)
    )
    if each.switches:
        print_table(("switch", "realization", ">memory", "why"), switches)
        click.echo()
    alternatives = (
        (other.name, "" if other.seconds is None else format_duration(other.seconds), other.reason)
        for other in each.alternatives
    )
    if each.alternatives:
        print_table(("alternative", ">time", "why not"), alternatives)
        click.echo()
