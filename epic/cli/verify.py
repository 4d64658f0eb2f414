"""`epicc verify`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import click

from epic.cli.options import PATH, SIZE, F, json_option, load_bundle, spec_options, take
from epic.cli.output import print_json, print_table, progress
from epic.ir import wire
from epic.labs.sim.trace import write_trace
from epic.support.files import replacing, require_writable
from epic.tools.verify.cases import MAX_PACKETS, MAX_RANKS, Size
from epic.tools.verify.checker import MAX_STATES, Budget, check
from epic.tools.verify.findings import Finding
from epic.tools.verify.instance import Instance
from epic.tools.verify.listing import format_counterexample
from epic.tools.verify.sweeps import plan_sweeps

_BOUNDS = ("losses", "duplicates", "reorders", "timeouts", "faults", "window", "packets", "ranks", "payload")


class _Result(NamedTuple):
    instance: Instance
    budget: Budget
    finding: Finding


def _budget_option(name: str, text: str, default: str = "1") -> Callable[[F], F]:
    return click.option(f"--{name}", type=click.IntRange(0, 100), metavar="N", help=f"{text}  [default: {default}]")


@click.command("verify")
@click.argument("spec", type=PATH)
@_budget_option("losses", "Frames that a run may lose.")
@_budget_option("duplicates", "Frames that may arrive once more, however late.")
@_budget_option("reorders", "Frames that may be held back, however long.")
@_budget_option("timeouts", "Timers that may fire while frames are still on their way.")
@_budget_option("faults", "Of all kinds together.", "1 to 3 by the size of the case, or the sum of those given")
@click.option("--window", type=click.Choice((1, 2, 4, 8)), help="A tree has twice as many slots.  [default: 1, then 2]")
@click.option(
    "--packets",
    type=click.IntRange(1, MAX_PACKETS),
    metavar="N",
    help="Of each collective.  [default: enough to reuse a slot]",
)
@click.option(
    "--ranks",
    type=click.IntRange(1, MAX_RANKS),
    metavar="N",
    help="Of each group.  [default: enough for every kind of edge]",
)
@click.option("--payload", type=SIZE, default=str(Size.payload), help="Bytes in a packet.")
@click.option("--collective", multiple=True, metavar="NAME", help="Check these back to back.  [default: all, in pairs]")
@click.option("--max-states", type=click.IntRange(1, 1 << 30), metavar="N", default=MAX_STATES, help="For each case.")
@click.option("--pcap", type=PATH, metavar="FILE", help="Receives a counterexample, for 'epicc run --replay'.")
@spec_options
@json_option
def command(spec: Path, collective: tuple[str, ...], max_states: int, as_json: bool, **options: Any) -> None:
    """Explore every run of a small instance of the plan. SPEC may be a compiled directory."""
    if options["payload"] not in wire.PAYLOAD_SIZES[2:]:
        raise click.BadParameter("use 8 to 128 by doubling, or a multiple of 256 up to 4096", param_hint="--payload")
    require_writable(options["pcap"])
    results: list[_Result] = []
    with progress("Exploring"):
        for instance, budget in plan_sweeps(load_bundle(spec, options), take(options, *_BOUNDS), collective):
            results.append(_Result(instance, budget, check(instance, budget, max_states)))
            if results[-1].finding.verdict == "counterexample":
                break
    instance, _, last = results[-1]
    if options["pcap"] and last.verdict == "counterexample":
        with replacing(options["pcap"]) as scratch:
            write_trace(scratch, instance.case, [event.step for event in last.events])
    verdict = min((each.finding.verdict for each in results), key=("counterexample", "incomplete", "ok").index)
    if as_json:
        states, cases = sum(each.finding.states for each in results), [_as_json(*each) for each in results]
        print_json({"ok": verdict == "ok", "verdict": verdict, "states": states, "cases": cases})
    else:
        _print(results, options["pcap"])
    sys.exit(0 if verdict == "ok" else 1)


def _modes(instance: Instance) -> dict[str, str]:
    return {switch: str(mode) for switch, mode in instance.group.modes.items()}


def _as_json(instance: Instance, budget: Budget, finding: Finding) -> dict[str, Any]:
    case = instance.case
    return {
        "group": case.group,
        "calls": [{"name": name, "algorithm": algorithm} for name, algorithm in case.calls],
        "hosts": case.hosts,
        "switches": _modes(instance),
        **{name: getattr(case, name) for name in ("window", "packets", "payload")},
        **asdict(budget),
        "first_psn": instance.group.first_psn,
        **{name: getattr(finding, name) for name in ("verdict", "flaw", "states", "moves", "cpu_seconds")},
        "counterexample": format_counterexample(finding),
    }


def _as_row(instance: Instance, budget: Budget, finding: Finding) -> tuple[object, ...]:
    case, modes = instance.case, list(_modes(instance).values())
    calls = ", ".join(f"{name} ({algorithm})" for name, algorithm in case.calls)
    switches = ", ".join(f"{modes.count(mode)} {mode}" for mode in dict.fromkeys(modes)) or "none"
    verdict = "ok" if finding.verdict == "ok" else f"{finding.verdict}: {finding.flaw}"
    return calls, switches, len(case.hosts), case.window, case.packets, budget.faults, f"{finding.states:,}", verdict


def _print(results: list[_Result], pcap: Path | None) -> None:
    faults = "losses {losses}, duplicates {duplicates}, reorders {reorders}, early timeouts {timeouts}"
    click.echo(f"At most, in one run: {faults.format(**asdict(results[0].budget))}. PSNs wrap after one window.")
    headings = ("calls", "switches", ">ranks", ">window", ">packets", ">faults", ">states", "result")
    print_table(headings, (_as_row(*result) for result in results))
    if any(each.finding.verdict == "incomplete" for each in results):
        click.echo("An incomplete case proves nothing: lower a bound, or raise --max-states.")
    if results[-1].finding.verdict == "counterexample":
        click.echo("\n".join(["", *format_counterexample(results[-1].finding), ""]))
        click.echo(f"To replay it, give 'epicc run' the same spec and --replay {pcap}" if pcap else "--pcap saves it.")
