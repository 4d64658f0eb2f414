"""Options that several commands share."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

import epic
from epic.cli.output import report_assumptions
from epic.emit.bundle import Bundle
from epic.ir import units
from epic.ir.memory import MAX_MEMORY
from epic.ir.types import Mode
from epic.targets.registry import DEFAULT_TARGET, target_names

F = TypeVar("F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path, readable=False)
LABS = click.Choice(("sim", "mininet", "bmv2"), case_sensitive=False)


class Parsed(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def parse_seconds(text: str) -> float:
    """A duration, in seconds if it has no unit."""
    return units.parse_duration(f"{text}s" if re.fullmatch(r"[\d.]+", text) else text)


def _timeout(text: str) -> float:
    seconds = parse_seconds(text)
    if not 1e-3 <= seconds <= 86400:
        raise ValueError(f"'{text}' is not between 1ms and a day")
    return seconds


SIZE = Parsed("size", units.parse_size)
DURATION = Parsed("time", _timeout)
CHANCE = Parsed("chance", units.parse_fraction)


def combined(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def word_choice(vocabulary: Any) -> click.Choice[str]:
    return click.Choice([str(word) for word in vocabulary], case_sensitive=False)


addresses_option = click.option(
    "--addresses", is_flag=True, default=None, help="Use the addresses, gateways, MACs and VLANs in the --fabric file."
)
spec_options = combined(
    click.option(
        "--target",
        type=word_choice(target_names()),
        help=f"The kind of each switch that names none.  [default: {DEFAULT_TARGET}]",
    ),
    click.option(
        "--fabric",
        type=PATH,
        metavar="FILE",
        help="Supplies or replaces the spec's fabric: .epic, containerlab, topology.json, topology.conf or CSV.",
    ),
    addresses_option,
    click.option("--mode", type=word_choice(Mode), help="How collectives are carried out.  [default: auto]"),
    click.option("--cpu", metavar="TEXT", help="Every host's: ideal, measured, or attributes such as threads=4."),
)
SPEC_CHOICES = ("target", "fabric", "addresses", "mode", "cpu")
link_options = combined(
    click.option("--rate", type=Parsed("rate", units.parse_rate), help="The rate of every link, such as 200Mbps."),
    click.option("--loss", type=CHANCE, default=0.0, help="The chance that a link loses a frame."),
    click.option("--reorder", type=CHANCE, default=0.0, help="The chance that a link holds a frame back."),
    click.option("--duplicate", type=CHANCE, default=0.0, help="The chance that a link repeats a frame."),
    click.option(
        "--seed", type=click.IntRange(0, 2**64 - 1), metavar="N", default=0, help="For faults and random data."
    ),
    click.option("--buffer", type=SIZE, default="2MiB", help="Bytes that may wait at each switch port."),
)
lab_options = combined(
    link_options,
    click.option("--pfc", type=SIZE, help="In the simulator, a switch that holds so much from one port pauses it."),
    click.option("--timeout", type=DURATION, default="30s", help="How long a call may make no progress."),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")


def take(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Those of the named options that were given."""
    return {name: options[name] for name in names if options.get(name) is not None}


def load_bundle(spec: Path, options: dict[str, Any]) -> Bundle:
    """Compiles a spec, or opens a compiled directory, and says what was assumed of its fabric."""
    if not spec.is_dir():
        bundle = epic.compile(spec, **take(options, *SPEC_CHOICES, "rate"))
    elif given := list(take(options, *SPEC_CHOICES)):
        raise epic.InputError(f"{spec} is already compiled: give --{given[0]} to 'epicc compile' instead")
    else:
        bundle = Bundle.read(spec)
        if options.get("rate"):
            bundle = bundle.with_rate(options["rate"])
    report_assumptions(bundle.plan.fabric)
    return bundle


def _seconds(text: str) -> float:
    seconds = parse_seconds(text)
    if seconds > 86400:
        raise ValueError(f"'{text}' is longer than a day")
    return seconds


def parse_memory(text: str) -> int:
    if (size := units.parse_size(text)) > MAX_MEMORY:
        raise ValueError(f"'{text}' is more than the limit of {units.format_size(MAX_MEMORY)}")
    return size


SECONDS = Parsed("time", _seconds)
MEMORY = Parsed("size", parse_memory)
bound_option = click.option(
    "--bound",
    type=click.IntRange(0, 10**6),
    metavar="N",
    help="The rings that may leave a rack.  [default: its uplinks]",
)
target_option = click.option(
    "--target",
    type=word_choice(target_names()),
    default=DEFAULT_TARGET,
    help="The kind of each switch that names none.",
)
