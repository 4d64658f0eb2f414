"""What `run` and `bench` share."""

from __future__ import annotations

from typing import Any

import click

from epic.cli.options import take
from epic.labs.settings import Faults, Settings

WHERE = {
    "sim": "simulated",
    "mininet": "emulated in Mininet on the embedded switch",
    "bmv2": "emulated in Mininet on BMv2",
}


def lab_settings(options: dict[str, Any], on: str = "sim") -> Settings:
    if options.get("pfc") and on != "sim":
        raise click.UsageError("only the simulator has --pfc")
    faults = Faults(**take(options, "loss", "reorder", "duplicate", "seed"))
    return Settings(faults, **take(options, "timeout", "buffer", "pfc"))
