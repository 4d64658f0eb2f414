"""What `simulate` and `defrag` share."""

from __future__ import annotations

import click

from epic.cli.options import Parsed, parse_seconds, word_choice
from epic.ir import units
from epic.ir.memory import MAX_MEMORY
from epic.targets.registry import DEFAULT_TARGET, target_names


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
