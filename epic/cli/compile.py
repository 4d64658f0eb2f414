"""`epicc compile`."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import epic
from epic.cli.options import PATH, SPEC_CHOICES, json_option, spec_options, take
from epic.cli.output import print_json, progress, report_assumptions
from epic.ir.printer import format_plan
from epic.ir.units import format_size

if TYPE_CHECKING:
    from epic.tools.compilers import Verdict


@click.command("compile")
@click.argument("spec", type=PATH)
@click.option("-o", "--output", type=PATH, metavar="DIR", help="Where the bundle goes.  [default: build/<SPEC's name>]")
@click.option("--emit", type=click.Choice(("bundle", "ir")), default="bundle", help="'ir' prints the plan instead.")
@click.option("--check", is_flag=True, help="Also run each switch's real compiler, and report what it uses.")
@spec_options
@json_option
def command(spec: Path, output: Path | None, emit: str, check: bool, as_json: bool, **options: Any) -> None:
    """Compile SPEC to P4, table entries and a host library."""
    if check and emit == "ir":
        raise click.UsageError("--check needs a bundle, so it cannot go with --emit ir")
    bundle = epic.compile(spec, **take(options, *SPEC_CHOICES))
    report_assumptions(bundle.plan.fabric)
    if emit == "ir":
        click.echo(bundle.files["plan.json"] if as_json else format_plan(bundle.plan), nl=False)
        return
    directory = output or Path("build") / spec.stem
    bundle.write(directory)
    verdicts = _check(bundle) if check else []
    ok = not any(verdict.error for verdict in verdicts)
    if as_json:
        checks = {"checks": list(map(asdict, verdicts))} if check else {}
        print_json({"ok": ok, "directory": str(directory), "files": sorted(bundle.files), **checks})
    else:
        switches = len(bundle.plan.fabric.switches)
        noun = "switch" if switches == 1 else "switches"
        click.echo(f"Wrote {directory}: plan.json, host/, and switch/ for {switches} {noun}.")
        for verdict in verdicts:
            click.echo(_describe(verdict))
    sys.exit(0 if ok else 1)


def _check(bundle: epic.Bundle) -> list[Verdict]:
    from epic.tools.compilers import check_bundle

    with progress("Running the switches' compilers"):
        return check_bundle(bundle)


def _describe(verdict: Verdict) -> str:
    others, usage = len(verdict.switches) - 1, verdict.usage
    who = verdict.switches[0] + (f" and {others} more" if others else "")
    if verdict.error:
        return f"{who}: {verdict.error}"
    if usage is None:
        return f"{who}: {verdict.compiler} accepts it, with {format_size(verdict.memory_bytes)} of registers."
    shares = {
        "stages": usage.stages,
        f"SRAM blocks ({format_size(verdict.memory_bytes)})": usage.sram_blocks,
        "TCAM blocks": usage.tcam_blocks,
        "stateful ALUs": usage.stateful_alus,
        "PHV containers": usage.phv_containers,
    }
    lines = (f"{used:6} of {available:<4} {what}" for what, (used, available) in shares.items())
    return "\n".join([f"{who}: {verdict.compiler} {usage.compiler_version} accepts it. Each pipe uses", *lines])
