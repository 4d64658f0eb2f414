"""`epicc bench`."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from epic.cli.labs import lab_settings
from epic.cli.options import LABS, PATH, SIZE, SPEC_CHOICES, Parsed, json_option, lab_options, spec_options, take
from epic.cli.output import print_json, print_table, progress
from epic.ir import units
from epic.ir.types import DType
from epic.ir.wire import MAX_RANKS
from epic.labs.lab import lab_named
from epic.support.errors import InputError, suggest
from epic.tools.bench.peers import PEERS
from epic.tools.bench.sweep import Sweep, Timing, bench, speedups, sweep_bundle

_HEADINGS = (">size (B)", ">count", "type", "library", ">time (us)", ">algbw (GB/s)", ">busbw (GB/s)", ">#wrong", "")


def _peers(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip().lower() for name in text.split(",") if name.strip()))
    if unknown := [name for name in names if name not in PEERS]:
        raise ValueError(f"unknown peer '{unknown[0]}': {suggest(unknown[0], PEERS)}")
    return names


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(sorted(set(map(units.parse_size, text.split(",")))))


@click.command("bench")
@click.argument("spec", type=PATH, required=False)
@click.option("--ranks", type=click.IntRange(1, MAX_RANKS), metavar="N", help="Without SPEC: this many.  [default: 8]")
@click.option("--on", type=LABS, help="The lab.  [default: sim, or mininet with --peers]")
@click.option("--peers", type=Parsed("list", _peers), default="", help="Also time these: gloo, mpi.")
@click.option("-b", "--min-bytes", type=SIZE, default="4KiB", help="The first size.")
@click.option("-e", "--max-bytes", type=SIZE, default="16MiB", help="No size is larger.")
@click.option("-f", "--factor", type=click.IntRange(2), metavar="N", default=4, help="From each size to the next.")
@click.option("--sizes", type=Parsed("list", _sizes), help="These sizes instead, such as 0,4KiB; 0 is a barrier.")
@click.option("--type", "dtype", type=click.Choice(("float32", "float64", "int32", "int64")), default="float32")
@click.option("--repeats", type=click.IntRange(1, 1000), metavar="N", default=5, help="Timed batches in Mininet.")
@lab_options
@spec_options
@json_option
def command(spec: Path | None, ranks: int | None, on: str | None, dtype: str, as_json: bool, **options: Any) -> None:
    """Time allreduce over a range of sizes, on SPEC's first group or on ranks around one switch."""
    if spec and ranks:
        raise InputError("give either SPEC or --ranks, not both")
    sizes = options["sizes"] or _geometric(options["min_bytes"], options["max_bytes"], options["factor"])
    on = on or ("mininet" if options["peers"] else "sim")
    sweep, lab = Sweep(sizes, options["peers"], options["repeats"]), lab_named(on)
    with progress("Timing"):
        bundle = sweep_bundle(spec or ranks or 8, DType(dtype), **take(options, *SPEC_CHOICES, "rate"))
        timings = bench(bundle, sweep, lab, lab_settings(options, lab))
    ok, ratios = not any(timing.wrong for timing in timings), speedups(timings)
    if as_json:
        print_json({"ok": ok, "on": on, "type": dtype, "results": [_as_json(each, ratios) for each in timings]})
    else:
        click.echo(f"# allreduce(sum), {timings[0].ranks} ranks, {lab.description}")
        print_table(_HEADINGS, (_as_row(timing, DType(dtype), ratios) for timing in timings))
    sys.exit(0 if ok else 1)


def _geometric(first: int, last: int, factor: int) -> tuple[int, ...]:
    if not 0 < first <= last:
        raise InputError(f"--min-bytes must be from 1 to --max-bytes ({units.format_size(last)})")
    return tuple(first * factor**step for step in range(last.bit_length()) if first * factor**step <= last)


def _as_json(timing: Timing, ratios: dict[Timing, float]) -> dict[str, Any]:
    derived = {"algorithm_bandwidth": timing.algorithm_bandwidth, "bus_bandwidth": timing.bus_bandwidth}
    return asdict(timing) | derived | {"speedup": ratios.get(timing)}


def _as_row(timing: Timing, dtype: DType, ratios: dict[Timing, float]) -> tuple[object, ...]:
    figures = (
        f"{timing.seconds * 1e6:.1f}",
        f"{timing.algorithm_bandwidth / 1e9:.4f}",
        f"{timing.bus_bandwidth / 1e9:.4f}",
    )
    note = f"{ratios[timing]:.2f}x the faster peer" if timing in ratios else timing.algorithm
    return timing.bytes, timing.bytes // dtype.size, dtype, timing.library, *figures, timing.wrong, note
