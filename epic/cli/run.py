"""`epicc run`."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from epic.cli.labs import lab_settings
from epic.cli.options import LABS, PATH, json_option, lab_options, load_bundle, spec_options
from epic.cli.output import print_json, print_table, progress
from epic.control.telemetry.samples import fresh_directory
from epic.emit.assumed_hosts import assumed_hosts
from epic.emit.bundle import Bundle
from epic.ir.printer import format_signature
from epic.ir.units import format_duration
from epic.labs.lab import lab_named
from epic.labs.sim.lab import SimLab
from epic.labs.sim.replay import replay
from epic.labs.sim.trace import read_trace
from epic.labs.workload.jobs import Job, Outcome, make_jobs, read_arrays, write_arrays
from epic.support.files import replacing, require_writable
from epic.tools.run import run
from epic.tools.verify.cases import Case
from epic.tools.verify.instance import make_instance


@click.command("run")
@click.argument("spec", type=PATH)
@click.option("--on", type=LABS, default="sim", help="The simulator, or Mininet with the embedded switch or BMv2.")
@click.option("--input", type=PATH, metavar="IN.npz", help="An array for each collective, with a row for each rank.")
@click.option("--output", type=PATH, metavar="OUT.npz", help="Receives the results, in the same form.")
@click.option("--pcap", type=PATH, metavar="FILE", help="Receives every frame that is sent on any link.")
@click.option("--absent", type=click.IntRange(0), multiple=True, metavar="RANK", help="A rank that never starts.")
@click.option("--replay", type=PATH, metavar="FILE", help="Plays a counterexample from 'epicc verify --pcap'.")
@click.option("--records", type=PATH, metavar="DIR", help="Receives the records for 'epicc diagnose'.")
@lab_options
@spec_options
@json_option
def command(spec: Path, on: str, absent: tuple[int, ...], as_json: bool, **options: Any) -> None:
    """Run each collective once and check it against NumPy. SPEC may be a compiled directory."""
    lab = lab_named(on)
    with progress("Running"), ExitStack() as files:
        bundle = load_bundle(spec, options)
        require_writable(options["output"])
        if options["replay"]:
            jobs, outcomes = _replay(bundle, options, not isinstance(lab, SimLab) or bool(absent))
        else:
            jobs = make_jobs(bundle.plan, read_arrays(options["input"]) if options["input"] else {}, options["seed"])
            pcap = options["pcap"] and files.enter_context(replacing(options["pcap"]))
            settings = replace(lab_settings(options, lab), pcap=pcap, absent=frozenset(absent))
            outcomes = run(bundle, jobs, lab, settings, options["records"] and fresh_directory(options["records"]))
    completed = not any(outcome.errors for outcome in outcomes)
    if options["output"] and completed:
        with replacing(options["output"]) as scratch:
            write_arrays(scratch, {outcome.name: outcome.outputs for outcome in outcomes})
    ok = all(outcome.ok for outcome in outcomes)
    if as_json:
        print_json({"ok": ok, "on": on, "collectives": list(map(_as_json, outcomes))})
    else:
        print_table(("collective", "", ">time", ">resent", "result"), map(_as_row, jobs, outcomes))
        click.echo(f"Times are {lab.description}.")
        if isinstance(lab, SimLab) and not options["replay"]:
            click.echo("\n".join(assumed_hosts(bundle.plan.fabric)))
    for outcome in outcomes:
        if outcome.errors:
            rank = min(outcome.errors, key=lambda rank: rank in absent)  # One that waited says more than an absent one.
            click.echo(f"error: {outcome.name} failed on rank {rank}: {outcome.errors[rank]}", err=True)
    sys.exit(0 if ok else 1)


def _replay(bundle: Bundle, options: dict[str, Any], has_other_lab: bool) -> tuple[list[Job], list[Outcome]]:
    if has_other_lab or any(options[name] for name in ("input", "pcap", "loss", "reorder", "duplicate", "seed")):
        raise click.UsageError("--replay runs in the simulator, with its own data and faults, and takes no --pcap")
    if options["records"]:
        raise click.UsageError("--replay keeps no --records")
    case, steps = read_trace(options["replay"], Case)
    instance = make_instance(bundle, case)
    return list(instance.jobs), replay(instance.bundle, instance.jobs, steps, options["timeout"])


def _as_json(outcome: Outcome) -> dict[str, Any]:
    fields = {name: getattr(outcome, name) for name in ("name", "ok", "seconds", "retransmissions", "wrong")}
    return fields | {"errors": [{"rank": rank, "message": text} for rank, text in sorted(outcome.errors.items())]}


def _as_row(job: Job, outcome: Outcome) -> tuple[object, ...]:
    verdict = "ok" if outcome.ok else "FAILED" if outcome.errors else f"WRONG in {outcome.wrong} elements"
    signature = format_signature(replace(job.spec, length=job.inputs.shape[1]))
    return outcome.name, signature, format_duration(outcome.seconds), outcome.retransmissions, verdict
