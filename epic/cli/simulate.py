"""`epicc simulate`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from epic.cli.options import (
    PATH,
    SECONDS,
    Parsed,
    addresses_option,
    bound_option,
    json_option,
    parse_memory,
    target_option,
)
from epic.cli.output import print_json, print_table, progress_bar, report_assumptions
from epic.control.manager.policies import Policy
from epic.ir import units
from epic.lang.imports import read_fabric_file
from epic.support.errors import InputError, suggest
from epic.support.files import require_writable
from epic.tools.defrag.highs import require_highs
from epic.tools.simulate import workload
from epic.tools.simulate.cluster import simulate
from epic.tools.simulate.jobs import Server
from epic.tools.simulate.mixes import MIXES
from epic.tools.simulate.network import nics_in
from epic.tools.simulate.plots import plot, require_plottable
from epic.tools.simulate.presets import PRESETS, Preset
from epic.tools.simulate.results import RESULTS_VERSION, Result, summaries, write_csv
from epic.tools.simulate.scenario import Routing, Setup, combine

_JOBS_SHOWN = 4
_SETTINGS = ("policy", ">memory", "routing", "defrag")


def _list_of(parse: Callable[[str], Any]) -> Parsed:
    return Parsed("list", lambda text: tuple(parse(word.strip()) for word in text.split(",")))


def _words(meanings: Mapping[str, Any]) -> Parsed:
    def parse(word: str) -> Any:
        if (key := word.lower().replace("color", "colour")) not in meanings:
            raise ValueError(f"unknown choice '{word}': {suggest(word, meanings)}")
        return meanings[key]

    return _list_of(parse)


def _load(text: str) -> float:
    load = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not (math.isfinite(load) and 0.001 <= load <= 10):
        raise ValueError(f"'{text}' is not from 0.001 to 10 (for a percentage, write 90%)")
    return load


def _apply_preset(context: click.Context, _: click.Parameter, name: str | None) -> str | None:
    context.default_map = PRESETS[name].options if name else None
    return name


_POLICIES = _words({"none": None} | {str(each): each for each in Policy})
_ROUTINGS, _SWITCHES = _words({str(each): each for each in Routing}), _words({"off": False, "on": True})
_PRESETS, _MIXES = (click.Choice(list(each), case_sensitive=False) for each in (PRESETS, MIXES))


@click.command("simulate")
@click.argument("trace", type=PATH, required=False)
@click.option("--fabric", type=PATH, metavar="FILE", help="Any fabric that `compile --fabric` takes.")
@addresses_option
@click.option("--preset", type=_PRESETS, is_eager=True, callback=_apply_preset, help="A paper's fabric and options.")
@click.option("--policy", type=_POLICIES, default="none,disjoint,spatial,temporal", help="How groups share memory.")
@click.option("--memory", type=_list_of(parse_memory), help="Of each switch: 1MiB,4MiB.  [default: the fabric's]")
@click.option("--routing", type=_ROUTINGS, default="ecmp", help="Of rings: ecmp, colouring.")
@click.option("--defrag", type=_SWITCHES, default="off", help="Whether workers are moved: off, on.")
@click.option("--jobs", type=click.IntRange(1, 10**6), metavar="N", help="How many.  [default: all of TRACE, or 200]")
@click.option("--load", type=Parsed("share", _load), help="Share of the GPUs asked for.  [default: TRACE's, or 0.9]")
@click.option("--mix", type=_MIXES, default="monkeytree", help="For generated jobs, and traffic that TRACE lacks.")
@click.option("--seed", type=click.IntRange(0, 2**64 - 1), metavar="N", default=0, help="For jobs and ECMP.")
@click.option("--gpus-per-host", type=click.IntRange(1, 128), metavar="N", default=8)
@click.option(
    "--nics-per-host", type=click.IntRange(1, 128), metavar="N", default=1, help="Unless given, the fabric's."
)
@click.option("--rate", type=Parsed("rate", units.parse_rate), help="The rate of every link, such as 400Gbps.")
@target_option
@bound_option
@click.option("--move-time", type=SECONDS, default="9s", help="How long a job stands still for each worker moved.")
@click.option("--time-limit", type=SECONDS, default="10s", help="For the solver, at each defragmentation.")
@click.option(
    "--assume", type=click.Choice(("epicc", "artifact", "monkeytree")), default="epicc", help="Whose trees and rings."
)
@click.option("--exact", is_flag=True, help="Simulate every iteration. Slow for long jobs.")
@click.option("--csv", type=PATH, metavar="FILE", help="Write a row for each scenario.")
@click.option("--jobs-csv", type=PATH, metavar="FILE", help="Write a row for each job in each scenario.")
@click.option("--plot", type=PATH, metavar="FILE", help="Draw the comparison: .svg, .png or .pdf.")
@click.option("--per-job", is_flag=True, help=f"Also print each job.  [default: for up to {_JOBS_SHOWN} jobs]")
@json_option
def command(trace: Path | None, as_json: bool, **options: Any) -> None:
    """Simulate training jobs that share a fabric, under every combination of the listed settings.

    TRACE is a CSV with the columns gpus, arrival, and duration or iterations. Without it, jobs are generated.
    """
    scenarios = combine(options["policy"], options["memory"] or [None], options["routing"], options["defrag"])
    if any(options["defrag"]) and options["time_limit"]:
        require_highs()
    require_writable(options["csv"], options["jobs_csv"])
    if options["plot"]:
        require_plottable(options["plot"])
    setup = _setup(options)
    jobs, assumptions = _workload(trace, setup, options)
    assumptions += workload.setup_assumptions(setup, jobs, scenarios)
    report_assumptions(setup.fabric)
    with progress_bar("Simulating", len(jobs) * len(scenarios)) as advance:
        results = [simulate(setup, jobs, scenario, advance) for scenario in scenarios]
    if options["csv"]:
        write_csv(options["csv"], results, per_job=False)
    if options["jobs_csv"]:
        write_csv(options["jobs_csv"], results, per_job=True)
    if options["plot"]:
        plot(options["plot"], results)
    per_job = options["per_job"] or len(jobs) <= _JOBS_SHOWN
    sizes = {"hosts": len(setup.fabric.hosts), "gpus": setup.gpus, "jobs": len(jobs)}
    sizes["measured_jobs"] = len(results[0].measured)
    if as_json:
        rows = summaries(results)
        if per_job:
            for row, result in zip(rows, results, strict=True):
                row["jobs"] = [job.as_dict() for job in result.jobs]
        assumed = [*setup.fabric.assumptions, *assumptions]
        print_json({"version": RESULTS_VERSION, **sizes, "assumptions": assumed, "results": rows})
    else:
        _print(sizes, assumptions, results, per_job)


def _setup(options: dict[str, Any]) -> Setup:
    target, gpus, nics = options["target"], options["gpus_per_host"], options["nics_per_host"]
    if not options["fabric"] and not options["preset"]:
        raise InputError(f"give --fabric FILE, or a --preset: {', '.join(PRESETS)}")
    if nics > gpus:
        raise InputError(f"--nics-per-host is {nics}, more than the {gpus} of --gpus-per-host")
    path = options["fabric"]
    if options["addresses"] and not path:
        raise InputError("--addresses takes those of a --fabric file")
    fabric = read_fabric_file(path, target, options["addresses"]) if path else PRESETS[options["preset"]].fabric(target)
    is_unsaid = click.get_current_context().get_parameter_source("nics_per_host") is ParameterSource.DEFAULT
    return Setup(
        fabric.with_rate(options["rate"]) if options["rate"] else fabric,
        Server(gpus, nics_in(fabric) if is_unsaid else nics, options["assume"] == "epicc"),
        options["seed"],
        options["assume"] == "artifact",
        options["exact"],
        options["bound"],
        options["move_time"],
        options["time_limit"],
    )


def _workload(trace: Path | None, setup: Setup, options: dict[str, Any]) -> workload.Workload:
    mix, count, load = options["mix"], options["jobs"], options["load"]
    if trace:
        return workload.traced(setup, trace, mix, count, load)
    preset = PRESETS.get(options["preset"], Preset("", {}))
    if preset.jobs and load:
        raise InputError(f"the jobs of --preset {options['preset']} run one after another, and take no --load")
    if preset.jobs:
        return workload.given(setup, preset.jobs[:count])
    return workload.generated(setup, mix, count or preset.job_count, load or preset.load)


def _print(sizes: dict[str, int], assumptions: list[str], results: Sequence[Result], per_job: bool) -> None:
    heading = "# simulated: {jobs} jobs on {gpus} GPUs in {hosts} hosts"
    if sizes["measured_jobs"] < sizes["jobs"]:
        heading += "; the figures are of the {measured_jobs} that use the network"
    click.echo(heading.format(**sizes))
    for assumption in assumptions:
        click.echo(f"# assumed {assumption}")
    columns = {
        ">slowdown": "{mean_slowdown:.3f}",
        ">p99": "{p99_slowdown:.3f}",
        ">p99 time": "{p99_seconds:.1f}s",
        ">gain": "{p99_gain:.1%}",
        ">offloaded": "{offloaded:.1%}",
        ">migrations": "{migrations}",
    }
    rows = summaries(results)
    fields = ([each.format(**row) for each in columns.values()] for row in rows)
    print_table((*_SETTINGS, *columns), ((*a.scenario.words, *b) for a, b in zip(results, fields, strict=True)))
    if unproven := sum(row["unproven"] for row in rows):
        click.echo(f"# {unproven} defragmentations reached --time-limit, and may have moved more workers than needed")
    if per_job:
        click.echo()
        print_table(
            ("job", ">GPUs", *_SETTINGS, ">time", ">slowdown"),
            (
                (job.job.name, job.job.model.gpus, *result.scenario.words, f"{job.seconds:.1f}s", f"{job.slowdown:.3f}")
                for jobs in zip(*(result.jobs for result in results), strict=True)
                for job, result in zip(jobs, results, strict=True)
            ),
        )
