"""A spec's text through the compiler and the simulator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from epic.compiler import plan_source
from epic.emit.bundle import Bundle
from epic.labs.settings import Settings
from epic.labs.sim.lab import SimLab
from epic.labs.workload.jobs import Outcome, make_jobs
from epic.runtime.arrays import Array
from epic.support.source import Source
from epic.tools.run import run


def bundle_of(text: str, **choices: Any) -> Bundle:
    return Bundle.from_plan(plan_source(Source("scenario.epic", text), **choices))


def simulate(text: str, inputs: Mapping[str, Array] | None = None, **choices: Any) -> list[Outcome]:
    """Raises unless every result is right."""
    bundle = bundle_of(text, **choices)
    outcomes = run(bundle, make_jobs(bundle.plan, inputs or {}, 0), SimLab(), Settings())
    if wrong := [outcome for outcome in outcomes if not outcome.ok]:
        raise AssertionError(f"{wrong[0].name} has {wrong[0].wrong} wrong elements, and the errors {wrong[0].errors}")
    return outcomes
