"""What `launch`, `manager` and `fabric` share."""

from __future__ import annotations

import signal
from pathlib import Path
from typing import Any

import click

from epic.cli.options import PATH, SPEC_CHOICES, combined, load_bundle, spec_options, take, word_choice
from epic.cli.output import print_table
from epic.compiler import plan_source, ranks_source
from epic.control.manager.ledger import Terms
from epic.control.manager.policies import Policy
from epic.control.messages import Status
from epic.control.rpc import Security, require_protection
from epic.emit.bundle import Bundle
from epic.ir.units import format_size
from epic.ir.wire import MAX_RANKS
from epic.labs.managed import Managed
from epic.support.errors import InputError
from epic.support.files import allow_all_open_files, read_text

fabric_options = combined(
    click.option("--ranks", type=click.IntRange(1, MAX_RANKS), metavar="N", help="Instead of SPEC: so many hosts."),
    spec_options,
)
policy_option = click.option("--policy", type=word_choice(Policy), default="spatial", help="How groups share memory.")
spec_argument = click.argument("spec", type=PATH, required=False)
security_options = combined(
    click.option("--token-file", type=PATH, metavar="FILE", help="Holds the secret that clients must give."),
    click.option("--tls-cert", type=PATH, metavar="FILE", help="In PEM; clients must trust it, or its issuer."),
    click.option("--tls-key", type=PATH, metavar="FILE", help="That certificate's key."),
)


def read_token(path: Path | None) -> str:
    token = read_text(path).strip() if path else ""
    if path and not token:
        raise InputError(f"{path} is empty")
    return token


def security_of(listen: str, options: dict[str, Any], *, needs_tls: bool = False) -> Security:
    token = read_token(options["token_file"])
    if bool(options["tls_cert"]) != bool(options["tls_key"]):
        raise InputError("give both --tls-cert and --tls-key")
    security = Security(token, options["tls_cert"], options["tls_key"])
    require_protection(listen, security, needs_tls=needs_tls)
    return security


def load_managed(spec: Path | None, options: dict[str, Any]) -> Managed:
    if (spec is None) == (options["ranks"] is None):
        raise InputError("give either SPEC or --ranks")
    if spec:
        bundle = load_bundle(spec, options)
    else:
        choices = take(options, *SPEC_CHOICES, "rate")
        bundle = Bundle.from_plan(plan_source(ranks_source(options["ranks"]), **choices))
    return Managed.of(bundle, Terms(Policy(options.get("policy", "spatial")), quota=options.get("quota")))


def serve_until_stopped(announcement: str) -> None:
    allow_all_open_files()
    click.echo(announcement)
    while True:
        signal.pause()


def print_status(status: Status) -> None:
    click.echo(f"Policy: {status.policy}\n")
    rows: list[tuple[object, ...]] = []
    for group in status.groups:
        switches = ", ".join(f"{name} ({mode})" for name, mode in group.switches.items())
        place = switches or group.reason or "between turns"
        asked = group.turns_granted + group.turns_refused
        turns = f"{group.turns_granted} of {asked}" if status.policy == "temporal" else ""
        rows.append((ascii(group.key)[1:-1], len(group.hosts), format_size(group.memory), group.packets, turns, place))
    print_table(("group", ">ranks", ">memory", ">packets", ">turns", "switches"), rows)
    click.echo()
    print_table(
        ("switch", ">trees", ">used", ">memory", ">packets"),
        (
            (name, each.trees, format_size(each.used), format_size(each.memory), each.packets)
            for name, each in status.switches.items()
        ),
    )
    if status.diagnoses:
        click.echo()
        print_table(("job", "verdict"), [(ascii(each.job)[1:-1], each.lines[0]) for each in status.diagnoses])
    for heading, listed in (("fell back to the hosts", status.fallbacks), ("evicted", status.evictions)):
        if listed:
            click.echo()
            print_table((heading, "why"), [(ascii(each.group)[1:-1], each.reason) for each in listed])
