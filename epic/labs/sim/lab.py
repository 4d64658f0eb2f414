"""The lab of `--on sim`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from epic.emit.bundle import Bundle
from epic.labs.lab import Lab
from epic.labs.settings import Settings
from epic.labs.sim.recorded import RecordedSimulator
from epic.labs.sim.simulator import Operation, Simulator
from epic.labs.workload.jobs import Job, Outcome, batches, callers


class SimLab(Lab):
    description = "simulated"
    has_pfc = True

    def run(self, bundle: Bundle, jobs: Sequence[Job], settings: Settings, records: Path | None) -> list[Outcome]:
        simulator = RecordedSimulator(bundle, settings, records) if records else Simulator(bundle, settings)
        outcomes = []
        for batch in batches(jobs):
            outcomes += _simulate(simulator, batch, settings)
            if any(outcome.errors for outcome in outcomes):
                break
        if isinstance(simulator, RecordedSimulator):
            simulator.close()
        return outcomes


def _simulate(simulator: Simulator, batch: Sequence[Job], settings: Settings) -> list[Outcome]:
    outputs, carriers = {job.spec.name: np.zeros(job.output_shape, job.inputs.dtype) for job in batch}, callers(batch)

    def ranks(job: Job) -> list[int]:
        return [rank for rank in range(len(job.inputs)) if rank not in settings.absent]

    def retransmissions(job: Job) -> int:
        return sum(simulator.counters(job.spec.group, rank).retransmissions for rank in ranks(job))

    def call(job: Job, rank: int) -> Operation:
        own = {name: rows[rank] for name, rows in outputs.items() if carriers[name] is job}
        return simulator.call(job.spec.group, rank, job.call_of(rank, own), job.inputs[rank], own[job.spec.name])

    before, outcomes = list(map(retransmissions, batch)), []
    calls = {
        name: {rank: call(job, rank) for rank in ranks(job)} for name, job in carriers.items() if job.spec.name == name
    }
    simulator.run()
    start = min((each.started for made in calls.values() for each in made.values()), default=0.0)
    for job, earlier in zip(batch, before, strict=True):
        made = calls[carriers[job.spec.name].spec.name]
        seconds = max((each.finished - start for each in made.values()), default=0.0)
        errors = {rank: each.error for rank, each in made.items() if each.error}
        outcomes.append(Outcome(job.spec.name, outputs[job.spec.name], seconds, retransmissions(job) - earlier, errors))
    return outcomes
