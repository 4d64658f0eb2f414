"""`epicc merge`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from epic.cli.options import PATH, json_option, load_bundle, spec_options
from epic.cli.output import print_json
from epic.emit.merging import merge


@click.command("merge")
@click.argument("spec", type=PATH)
@click.option("--switch", required=True, metavar="NAME", help="The switch that runs the program.")
@click.option("--program", type=PATH, required=True, metavar="FILE", help="Your v1model P4, which includes epic.p4.")
@click.option("--entries", type=PATH, required=True, metavar="FILE", help="Those of your own tables.")
@click.option("-o", "--output", type=PATH, metavar="DIR", help="[default: SPEC if compiled, else build/<SPEC's name>]")
@spec_options
@json_option
def command(
    spec: Path, switch: str, program: Path, entries: Path, output: Path | None, as_json: bool, **options: Any
) -> None:
    """Give a switch a P4 program of your own that includes the aggregation. SPEC may be a compiled directory."""
    bundle = merge(load_bundle(spec, options), switch, program, entries)
    directory = output or (spec if spec.is_dir() else Path("build") / spec.stem)
    bundle.write(directory)
    if as_json:
        print_json({"ok": True, "directory": str(directory), "files": sorted(bundle.files)})
    else:
        click.echo(f"Wrote {directory}, in which {switch} runs {program}.")
