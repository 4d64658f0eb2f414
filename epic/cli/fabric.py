"""`epicc fabric`."""

from __future__ import annotations

import tempfile
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import click

from epic.cli.labs import lab_settings
from epic.cli.managing import fabric_options, load_managed, serve_until_stopped, spec_argument
from epic.cli.options import PATH, link_options
from epic.control.rpc import unix_address
from epic.control.telemetry.samples import fresh_directory
from epic.labs.local.fabric import LocalFabric, LocalLab


@click.command("fabric")
@spec_argument
@click.option(
    "--records", type=PATH, metavar="DIR", help="Receives the switches' counters. Give the job EPIC_RECORDS=DIR too."
)
@link_options
@fabric_options
def command(spec: Path | None, records: Path | None, **options: Any) -> None:
    """Emulate a fabric on this machine until stopped, with agents for `epicc manager --agents`."""
    managed = load_managed(spec, options)
    with (
        tempfile.TemporaryDirectory(prefix="epicc-") as scratch,
        closing(LocalFabric(managed, lab_settings(options, LocalLab()), Path(scratch) / "fabric")) as fabric,
        fabric.agents.confirmed(fresh_directory(records)) if records else nullcontext(),
    ):
        server = fabric.agents.serve(address := unix_address(f"{scratch}/agents"))
        try:
            serve_until_stopped(f"Agents at {address}")
        finally:
            server.stop(None)
