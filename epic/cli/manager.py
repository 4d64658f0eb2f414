"""`epicc manager` and `epicc manager status`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click
import msgspec

from epic.cli.managing import (
    fabric_options,
    load_managed,
    policy_option,
    print_status,
    serve_until_stopped,
    spec_argument,
)
from epic.cli.options import DURATION, PATH, json_option
from epic.cli.output import print_json
from epic.control.agents.service import RemoteAgents
from epic.control.client.session import DEFAULT_ADDRESS, manager_client
from epic.control.manager.service import Manager
from epic.control.messages import Status
from epic.control.rpc import Security, require_protection
from epic.support.errors import InputError, suggest
from epic.support.files import read_text

_STATUS_SECONDS = 10


class _ServeByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = next((arg for arg in args if arg not in ("-v", "-vv", "--verbose")), "")
        if first in (*self.commands, *ctx.help_option_names):
            return super().parse_args(ctx, args)
        if first.isalpha() and not Path(first).exists():
            ctx.fail(f"'{first}' is neither a subcommand nor a spec that exists: {suggest(first, self.commands)}")
        return super().parse_args(ctx, ["serve", *args])


@click.group("manager", cls=_ServeByDefault)
def command() -> None:
    """Share a fabric's switches among jobs. Without a subcommand, it serves."""


@command.command()
@spec_argument
@click.option(
    "--agents", required=True, metavar="ADDRESS", help="Of the switches' agents, as `epicc fabric` prints it."
)
@click.option("--listen", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="Anything but loopback needs a token.")
@click.option("--state", type=PATH, default="epicc-manager.json", metavar="FILE", help="Lets jobs outlive a restart.")
@click.option("--lease", type=DURATION, default="30s", help="How long a silent process keeps its groups.")
@click.option("--token-file", type=PATH, metavar="FILE", help="Holds the secret that clients give as EPIC_TOKEN.")
@click.option(
    "--tls-cert", type=PATH, metavar="FILE", help="In PEM; clients name it, or its issuer, in EPIC_MANAGER_CA."
)
@click.option("--tls-key", type=PATH, metavar="FILE", help="That certificate's key.")
@policy_option
@fabric_options
def serve(spec: Path | None, agents: str, listen: str, state: Path, lease: float, **options: Any) -> None:
    """Serve until stopped, for the fabric of SPEC."""
    token = read_text(options["token_file"]).strip() if options["token_file"] else ""
    if options["token_file"] and not token:
        raise InputError(f"{options['token_file']} is empty")
    if bool(options["tls_cert"]) != bool(options["tls_key"]):
        raise InputError("give both --tls-cert and --tls-key")
    security = Security(token, options["tls_cert"], options["tls_key"])
    require_protection(listen, security)
    managed = load_managed(spec, options)
    manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, RemoteAgents(agents), state, lease)
    server, address = manager.serve(listen, security)
    try:
        serve_until_stopped(f"Listening at {address}")
    finally:
        server.stop(None)


@command.command()
@click.option(
    "--manager", "address", envvar="EPIC_MANAGER", default=DEFAULT_ADDRESS, show_envvar=True, metavar="ADDRESS"
)
@json_option
def status(address: str, as_json: bool) -> None:
    """Show a running manager's groups and memory."""
    found = manager_client(address).call("status", None, Status, _STATUS_SECONDS)
    if as_json:
        print_json(msgspec.to_builtins(found))
    else:
        print_status(found)
