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
from epic.control.rpc import Security, is_local, unix_address
from epic.control.telemetry.samples import fresh_directory
from epic.labs.local.fabric import LocalFabric, LocalLab
from epic.support.errors import InputError


@click.command("fabric")
@spec_argument
@click.option(
    "--records", type=PATH, metavar="DIR", help="Receives the switches' counters. Give the job EPIC_RECORDS=DIR too."
)
@click.option("--listen", metavar="ADDRESS", help="For the agents: on loopback, or unix:PATH.  [default: a new socket]")
@link_options
@fabric_options
def command(spec: Path | None, records: Path | None, listen: str | None, **options: Any) -> None:
    """Emulate a fabric on this machine until stopped, with agents for `epicc manager --agents`."""
    if listen and not is_local(listen):
        raise InputError(f"{listen} is not a loopback address, and an emulated fabric serves only this machine")
    managed = load_managed(spec, options)
    with (
        tempfile.TemporaryDirectory(prefix="epicc-") as scratch,
        closing(LocalFabric(managed, lab_settings(options, LocalLab()), Path(scratch) / "fabric")) as fabric,
        fabric.agents.confirmed(fresh_directory(records)) if records else nullcontext(),
    ):
        server, address = fabric.agents.serve(listen or unix_address(f"{scratch}/agents"), Security())
        try:
            serve_until_stopped(f"Agents at {address}")
        finally:
            server.stop(None)
