"""Runs each collective of a bundle once, and checks it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from epic.emit.bundle import Bundle
from epic.labs.lab import Lab
from epic.labs.settings import Settings
from epic.labs.workload.jobs import Job, Outcome
from epic.labs.workload.oracle import count_wrong
from epic.support.errors import InputError


def run(
    bundle: Bundle, jobs: Sequence[Job], lab: Lab, settings: Settings, records: Path | None = None
) -> list[Outcome]:
    """Stops after the first collective that fails to complete. `records` is a directory for `epicc diagnose`."""
    largest = max(len(job.inputs) for job in jobs)
    if not settings.absent < set(range(largest)):
        raise InputError(f"absent ranks must be some, but not all, of the ranks 0 to {largest - 1}")
    outcomes = lab.run(bundle, jobs, settings, records)
    for job, outcome in zip(jobs, outcomes, strict=False):
        for subgroup in job.subgroups if len(job.subgroups) > 1 else ():
            numbering = f"in {subgroup.name}, where {_renumbering(subgroup.rows)}"
            outcome.errors |= {
                row: f"{numbering}: {outcome.errors[row]}" for row in subgroup.rows if row in outcome.errors
            }
        for rank in sorted(settings.absent.intersection(range(len(job.inputs)))):
            outcome.errors[rank] = "it never started"
        if not outcome.errors:
            outcome.wrong = count_wrong(bundle.plan, job, outcome.outputs)
    return outcomes


def _renumbering(rows: Sequence[int]) -> str:
    """A subgroup's errors count its own ranks."""
    if len(rows) == 1:
        return f"rank 0 stands for rank {rows[0]}"
    return f"rank n stands for rank {rows[0]} + {rows[1] - rows[0]}n"
