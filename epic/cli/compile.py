"""`epicc compile`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import epic
from epic.cli.options import PATH, json_option, spec_options, take
from epic.cli.output import print_json, report_assumptions
from epic.ir.printer import format_plan


@click.command("compile")
@click.argument("spec", type=PATH)
@click.option("-o", "--output", type=PATH, metavar="DIR", help="Where the bundle goes.  [default: build/<SPEC's name>]")
@click.option("--emit", type=click.Choice(("bundle", "ir")), default="bundle", help="'ir' prints the plan instead.")
@spec_options
@json_option
def command(spec: Path, output: Path | None, emit: str, as_json: bool, **options: Any) -> None:
    """Compile SPEC to P4, table entries and a host library."""
    bundle = epic.compile(spec, **take(options, "target", "fabric", "mode"))
    report_assumptions(bundle.plan.fabric)
    if emit == "ir":
        click.echo(bundle.files["plan.json"] if as_json else format_plan(bundle.plan), nl=False)
        return
    directory = output or Path("build") / spec.stem
    bundle.write(directory)
    if as_json:
        print_json({"ok": True, "directory": str(directory), "files": sorted(bundle.files)})
    else:
        switches = len(bundle.plan.fabric.switches)
        click.echo(f"Wrote {directory}: plan.json, host/, and switch/ for {switches} switch{'es' * (switches != 1)}.")
