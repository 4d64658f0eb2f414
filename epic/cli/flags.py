"""`epicc flags`."""

from __future__ import annotations

import click

from epic.runtime.libraries import c_flags, preload_path


@click.command("flags")
@click.option("--preload", is_flag=True, help="Print the path of the PMPI library instead, for LD_PRELOAD.")
def command(preload: bool) -> None:
    """Build the C library, and print the flags with which a program uses it."""
    click.echo(preload_path() if preload else " ".join(c_flags()))
