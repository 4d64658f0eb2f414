"""`epicc diagnose`."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from epic.cli.options import DURATION, PATH, combined, json_option
from epic.cli.output import print_json, progress
from epic.support.files import require_writable, write_text
from epic.support.phrases import printable
from epic.tools.diagnose.evidence import Evidence, Thresholds, diagnose, read_evidence
from epic.tools.diagnose.findings import Diagnosis, Verdict
from epic.tools.diagnose.timeline import timeline_page
from epic.tools.diagnose.watch import watch

_PROBLEMS_SHOWN = 20
threshold_options = combined(
    click.option(
        "--patience", type=DURATION, default=f"{Thresholds.patience:g}s", help="How long a call may stand still."
    ),
    click.option(
        "--slowdown",
        type=click.FloatRange(1, 1000, min_open=True),
        default=Thresholds.slowdown,
        metavar="FACTOR",
        help="By how much a rank or link must slow the job to be blamed.",
    ),
)


@click.command("diagnose")
@click.argument("path", type=PATH)
@click.option("--watch", "is_live", is_flag=True, help="Keep looking until there is a fault, or the job ends.")
@click.option("--html", type=PATH, metavar="FILE", help="Receives a timeline of each rank.")
@threshold_options
@json_option
def command(path: Path, is_live: bool, html: Path | None, patience: float, slowdown: float, as_json: bool) -> None:
    """Name the rank or link that hangs or slows a job. PATH holds its records, or PyTorch Flight Recorder dumps."""
    require_writable(html)
    thresholds = Thresholds(patience, slowdown)
    if is_live:
        evidence, diagnosis = _follow(path, thresholds)
    else:
        with progress("Reading"):
            evidence = read_evidence(path)
            diagnosis = diagnose(evidence, thresholds)
    if html:
        write_text(html, timeline_page(evidence, diagnosis))
    if as_json:
        print_json(_as_json(diagnosis))
    else:
        click.echo("\n".join(diagnosis.lines()))
        for problem in diagnosis.problems[:_PROBLEMS_SHOWN]:
            click.echo(f"warning: {printable(problem)}", err=True)
        if len(diagnosis.problems) > _PROBLEMS_SHOWN:
            click.echo(f"warning: and {len(diagnosis.problems) - _PROBLEMS_SHOWN} more, which --json lists", err=True)
    sys.exit(diagnosis.verdict is not Verdict.HEALTHY)


def _follow(path: Path, thresholds: Thresholds) -> tuple[Evidence, Diagnosis]:
    with progress("Waiting for records") as status:
        for look in watch(path, thresholds):
            if status:
                status.update(f"Watching: {look[1].verdict.phrase}")
    return look


def _as_json(diagnosis: Diagnosis) -> dict[str, Any]:
    summary = {name: getattr(diagnosis, name) for name in ("verdict", "ranks", "links")}
    return summary | asdict(diagnosis)
