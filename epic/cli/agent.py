"""`epicc agent`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from epic.cli.managing import load_managed, security_of, security_options, serve_until_stopped
from epic.cli.options import PATH, spec_options
from epic.tools.agent import reducer_agent, switch_agent


@click.command("agent")
@click.argument("spec", type=PATH)
@click.option("--switch", metavar="NAME", help="The switch to serve.")
@click.option("--p4runtime", metavar="ADDRESS", help="Of that switch's P4Runtime server.")
@click.option("--bfrt", metavar="ADDRESS", help="Instead, of that Tofino's BF Runtime server.")
@click.option("--device-id", type=click.IntRange(0, 2**64 - 1), metavar="N", default=0, help="Its P4Runtime id.")
@click.option("--processor", metavar="INTERFACE", help="On its port 510 or its CPU's, for its engine or generator.")
@click.option("--host", metavar="NAME", help="Instead of a switch: the reducer to run on this machine.")
@click.option(
    "--listen", default="127.0.0.1:0", metavar="HOST:PORT", help="Anything but loopback needs a token and TLS."
)
@security_options
@spec_options
def command(spec: Path, switch: str | None, host: str | None, listen: str, **options: Any) -> None:
    """Serve one switch or reducer of SPEC to a manager, until stopped."""
    servers = [each for each in (options["p4runtime"], options["bfrt"]) if each]
    if bool(switch) == bool(host) or len(servers) != bool(switch) or (host and options["processor"]):
        raise click.UsageError("give either --switch with --p4runtime or --bfrt, or --host alone")
    if options["bfrt"] and options["device_id"]:
        raise click.UsageError("--device-id is for --p4runtime: BF Runtime's client can bind only to device 0")
    security = security_of(listen, options, needs_tls=True)
    bundle = load_managed(spec, options | {"ranks": None}).bundle
    if switch:
        device, interface = options["device_id"], options["processor"]
        agent = switch_agent(bundle, switch, servers[0], device, interface, is_bfrt=bool(options["bfrt"]))
    else:
        agent = reducer_agent(bundle, str(host))
    server, address = agent.serve(listen, security)
    try:
        serve_until_stopped(f"Agent at {address}")
    finally:
        server.stop(None)
