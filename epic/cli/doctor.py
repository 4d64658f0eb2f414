"""`epicc doctor`."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from epic.cli.options import PATH, json_option, load_bundle, spec_options
from epic.cli.output import print_json, print_table
from epic.tools.doctor import examine


@click.command("doctor")
@click.argument("spec", type=PATH)
@click.option("--host", required=True, metavar="NAME", help="This machine's name in the fabric.")
@spec_options
@json_option
def command(spec: Path, host: str, as_json: bool, **options: Any) -> None:
    """Hold this machine to the plan, and say what to change. SPEC may be a compiled directory."""
    checks = examine(load_bundle(spec, options).plan, host)
    ok = not any(check.remedy for check in checks)
    if as_json:
        print_json({"ok": ok, "checks": list(map(asdict, checks))})
    else:
        print_table(("check", "found", "to do"), ((each.subject, each.found, each.remedy) for each in checks))
    sys.exit(0 if ok else 1)
