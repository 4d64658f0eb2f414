"""Runs each collective of a bundle once, and checks it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from epic.emit.bundle import Bundle
from epic.labs.settings import Settings
from epic.labs.sim.recorded import RecordedSimulator
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.jobs import Job
from epic.labs.workload.oracle import count_wrong
from epic.labs.workload.outcome import Outcome
from epic.support.errors import InputError


def run(
    bundle: Bundle, jobs: Sequence[Job], on: str = "sim", settings: Settings | None = None, records: Path | None = None
) -> list[Outcome]:
    """Stops after the first collective that fails to complete. `records` is a directory for `epicc diagnose`."""
    settings = settings or Settings()
    largest = max(len(group.hosts) for group in bundle.plan.groups)
    if not settings.absent < set(range(largest)):
        raise InputError(f"absent ranks must be some, but not all, of the ranks 0 to {largest - 1}")
    if on == "sim":
        outcomes = _simulate(bundle, jobs, settings, records)
    else:
        from epic.labs.mininet.run import emulate

        outcomes = emulate(bundle, jobs, on, settings, records)
    for job, outcome in zip(jobs, outcomes, strict=False):
        for rank in sorted(settings.absent.intersection(range(len(job.inputs)))):
            outcome.errors[rank] = "it never started"
        if not outcome.errors:
            outcome.wrong = count_wrong(bundle.plan, job, outcome.outputs)
    return outcomes


def _simulate(bundle: Bundle, jobs: Sequence[Job], settings: Settings, records: Path | None) -> list[Outcome]:
    simulator = RecordedSimulator(bundle, settings, records) if records else Simulator(bundle, settings)
    outcomes = []
    for job in jobs:
        outcomes.append(_simulate_job(simulator, job, settings))
        if outcomes[-1].errors:
            break
    if isinstance(simulator, RecordedSimulator):
        simulator.close()
    return outcomes


def _simulate_job(simulator: Simulator, job: Job, settings: Settings) -> Outcome:
    group, outputs = job.spec.group, np.zeros(job.output_shape, job.inputs.dtype)
    ranks = [rank for rank in range(len(outputs)) if rank not in settings.absent]

    def retransmissions() -> int:
        return sum(simulator.counters(group, rank).retransmissions for rank in ranks)

    before = retransmissions()
    calls = {rank: simulator.call(group, rank, job.call, job.inputs[rank], outputs[rank]) for rank in ranks}
    simulator.run()
    seconds = max((call.finished - call.started for call in calls.values()), default=0.0)
    errors = {rank: call.error for rank, call in calls.items() if call.error}
    return Outcome(job.spec.name, outputs, seconds, retransmissions() - before, errors)
