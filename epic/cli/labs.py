"""What `run` and `bench` share."""

from __future__ import annotations

from typing import Any

from epic.cli.options import take
from epic.lab.settings import Faults, Settings

WHERE = {
    "sim": "simulated",
    "mininet": "emulated in Mininet on the embedded switch",
    "bmv2": "emulated in Mininet on BMv2",
}


def lab_settings(options: dict[str, Any]) -> Settings:
    return Settings(
        Faults(**take(options, "loss", "reorder", "duplicate", "seed")), **take(options, "timeout", "buffer")
    )
