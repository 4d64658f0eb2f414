"""`epicc manager` and `epicc manager status`."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
import msgspec

from epic.cli.diagnose import threshold_options
from epic.cli.managing import (
    fabric_options,
    load_managed,
    policy_option,
    print_status,
    read_token,
    security_of,
    security_options,
    serve_until_stopped,
    spec_argument,
)
from epic.cli.options import DURATION, PATH, SIZE, json_option
from epic.cli.output import print_json
from epic.control.agents.pool import AgentPool, reach_agents
from epic.control.agents.service import fingerprint
from epic.control.client.lease import manager_client
from epic.control.client.session import DEFAULT_ADDRESS
from epic.control.manager.metrics import serve_metrics
from epic.control.manager.service import Manager
from epic.control.messages import Status
from epic.control.rpc import Security
from epic.control.telemetry.inbox import Inbox
from epic.support.errors import suggest
from epic.tools.diagnose.evidence import Thresholds
from epic.tools.diagnose.supervisor import Supervisor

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
    "--agents", required=True, metavar="ADDRESS", help="As `epicc agent` or `fabric` prints it; several with commas."
)
@click.option("--agents-token-file", type=PATH, metavar="FILE", help="Holds the secret that the agents ask for.")
@click.option("--agents-ca", type=PATH, metavar="FILE", help="The agents' certificate, or its issuer's.")
@click.option("--metrics", metavar="HOST:PORT", help="Serves /metrics and /healthz there, to anybody.")
@click.option("--listen", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="Anything but loopback needs a token.")
@click.option("--state", type=PATH, default="epicc-manager.json", metavar="FILE", help="Lets jobs outlive a restart.")
@click.option("--lease", type=DURATION, default="30s", help="How long a silent process keeps its groups.")
@click.option("--quota", type=SIZE, help="The most memory that one job may hold on each switch.")
@click.option("--records", type=PATH, metavar="DIR", help="Collects every job's records there, and diagnoses each.")
@threshold_options
@security_options
@policy_option
@fabric_options
def serve(spec: Path | None, agents: str, listen: str, state: Path, lease: float, **options: Any) -> None:
    """Serve until stopped, for the fabric of SPEC."""
    security, managed = security_of(listen, options), load_managed(spec, options)
    toward_agents = Security(read_token(options["agents_token_file"]), options["agents_ca"], source="--agents-ca")
    addresses = [each.strip() for each in agents.split(",") if each.strip()]
    inbox = Inbox(options["records"]) if options["records"] else None
    service = reach_agents(addresses, toward_agents, fingerprint(managed.bundle.plan))
    manager = Manager(managed.bundle.plan, managed.hosts, managed.terms, service, state, lease, inbox)
    if isinstance(service, AgentPool):
        service.start()
    if options["metrics"]:
        click.echo(f"Metrics at {serve_metrics(options['metrics'], manager, service.faults)}", err=True)
    server, address = manager.serve(listen, security)
    thresholds = Thresholds(options["patience"], options["slowdown"])
    try:
        with Supervisor(managed.bundle.plan, manager, service, inbox, thresholds).running() if inbox else nullcontext():
            serve_until_stopped(f"Listening at {address}")
    finally:
        server.stop(None)


@command.command()
@click.option(
    "--manager", "address", envvar="EPIC_MANAGER", default=DEFAULT_ADDRESS, show_envvar=True, metavar="ADDRESS"
)
@json_option
def status(address: str, as_json: bool) -> None:
    """Show a running manager's groups, memory and verdicts."""
    found = manager_client(address).call("status", None, Status, _STATUS_SECONDS)
    if as_json:
        print_json(msgspec.to_builtins(found))
    else:
        print_status(found)
