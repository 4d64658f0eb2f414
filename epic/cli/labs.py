"""What the commands that start a lab share."""

from __future__ import annotations

from typing import Any

import click

from epic.cli.options import take
from epic.labs.lab import Lab
from epic.labs.settings import Faults, Settings


def lab_settings(options: dict[str, Any], lab: Lab) -> Settings:
    if options.get("pfc") and not lab.has_pfc:
        raise click.UsageError("only the simulator has --pfc")
    faults = Faults(**take(options, "loss", "reorder", "duplicate", "seed"))
    return Settings(faults, **take(options, "timeout", "buffer", "pfc"))
