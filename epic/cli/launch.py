"""`epicc launch`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import click

from epic.cli.labs import lab_settings
from epic.cli.managing import fabric_options, load_managed, policy_option
from epic.cli.options import DURATION, PATH, link_options
from epic.ir.program import RING
from epic.labs.lab import lab_named
from epic.runtime.arguments import job_tolerance
from epic.support.errors import InputError
from epic.support.files import require_writable, write_text
from epic.support.stored import to_json
from epic.tools.diagnose.recording import Recording, recording
from epic.tools.launch.advice import ring_advice
from epic.tools.launch.job import Launch, launch


@click.command("launch", options_metavar="[OPTIONS] [SPEC] --")
@click.argument("words", nargs=-1, required=True, metavar="CMD...")
@click.option("--on", type=click.Choice(("local", "mininet", "bmv2")), default="local", help="'local' needs no root.")
@click.option("--once", is_flag=True, help="Run CMD once, for it to start the ranks itself, as mpirun does.")
@click.option("--grace", type=DURATION, default="10s", help="How long the other ranks may go on after one fails.")
@click.option(
    "--report",
    type=PATH,
    metavar="FILE",
    help="Receives the manager's last status, with the switches' counts, as JSON.",
)
@click.option(
    "--records", type=PATH, metavar="DIR", help="Keeps the records for 'epicc diagnose', also if all goes well."
)
@click.option("--tolerance", metavar="T", help="Of the job's float sums: 'ring', or a number. It sets EPIC_TOLERANCE.")
@policy_option
@link_options
@fabric_options
def command(words: tuple[str, ...], on: str, once: bool, grace: float, report: Path | None, **options: Any) -> None:
    """Start a fabric and a manager, and run CMD on each rank of SPEC's first group, or on --ranks N."""
    spec, program = (None, words) if options["ranks"] else (Path(words[0]), words[1:])
    if not program or (spec and not spec.exists()):
        raise InputError("give a spec that exists or --ranks N, then -- and the command")
    require_writable(report)
    managed, lab = load_managed(spec, options), lab_named(on)
    tolerance = job_tolerance(options["tolerance"])
    if tolerance is None and managed.as_ring and not options["tolerance"]:
        tolerance = RING
    with recording(options["records"]) as records:
        # Naming the default differs from naming nothing to the NCCL plugin, whose own default is ring.
        named = options["tolerance"] or os.environ.get("EPIC_TOLERANCE") or None
        job = Launch(program, managed.ranks, once, grace, records.directory, named if tolerance is None else tolerance)
        try:
            statuses, status = launch(managed, job, lab, lab_settings(options, lab))
        except (SystemExit, KeyboardInterrupt):  # A job that hangs is most often ended by hand.
            _explain(records)
            raise
        if any(statuses):
            _explain(records)
        elif tolerance is None and records.directory and (advice := ring_advice(managed, records.directory)):
            click.echo(f"note: {advice}", err=True)
    if report:
        write_text(report, to_json(status))
    for rank, code in enumerate(statuses):
        if code:
            how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
            click.echo(f"error: {'the command' if once else f'rank {rank}'} {how}", err=True)
    sys.exit(1 if any(statuses) else 0)


def _explain(records: Recording) -> None:
    if diagnosis := records.keep_if_faulty():
        click.echo("diagnosis: " + "\n".join(diagnosis.lines()), err=True)
        click.echo(f"  the records are in {records.directory}", err=True)
