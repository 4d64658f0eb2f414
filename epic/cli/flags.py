"""`epicc flags`."""

from __future__ import annotations

import click

from epic.runtime.libraries import c_flags, nccl_plugin_path, preload_path


@click.command("flags")
@click.option("--preload", is_flag=True, help="Print the path of the PMPI library instead, for LD_PRELOAD.")
@click.option("--nccl", is_flag=True, help="Print the path of the NCCL plugin instead, for NCCL_NET_PLUGIN.")
def command(preload: bool, nccl: bool) -> None:
    """Build the C library, and print the flags with which a program uses it."""
    if preload and nccl:
        raise click.UsageError("give --preload or --nccl, not both")
    if nccl:
        click.echo(nccl_plugin_path())
    else:
        click.echo(preload_path() if preload else " ".join(c_flags()))
