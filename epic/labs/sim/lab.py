"""The lab of `--on sim`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from epic.emit.bundle import Bundle
from epic.ir.servers import Subgroup
from epic.labs.lab import Lab
from epic.labs.settings import Settings
from epic.labs.sim.recorded import RecordedSimulator
from epic.labs.sim.servers import Progress, StripedCall
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.jobs import Job, Outcome, batches, callers

_ENDED = object()


class SimLab(Lab):
    description = "simulated"
    has_pfc = True

    def run(self, bundle: Bundle, jobs: Sequence[Job], settings: Settings, records: Path | None) -> list[Outcome]:
        simulator = RecordedSimulator(bundle, settings, records) if records else Simulator(bundle, settings)
        outcomes = []
        for batch in batches(jobs):
            outcomes += simulate_batch(simulator, batch, settings)
            if any(outcome.errors for outcome in outcomes):
                break
        if isinstance(simulator, RecordedSimulator):
            simulator.close()
        return outcomes


def simulate_batch(simulator: Simulator, batch: Sequence[Job], settings: Settings) -> list[Outcome]:
    outputs, carriers = {job.spec.name: np.zeros(job.output_shape, job.inputs.dtype) for job in batch}, callers(batch)

    def retransmissions(job: Job) -> int:
        return sum(
            simulator.counters(stripe.group, server).retransmissions
            for subgroup in simulator.composition.subgroups(job.spec.group)
            for stripe in subgroup.stripes
            for server, driver in enumerate(stripe.drivers)
            if subgroup.rows[driver] not in settings.absent
        )

    def rounds(job: Job, subgroup: Subgroup, progress: Progress) -> Iterator[None]:
        if not subgroup.is_ordinary:
            striped = StripedCall(
                simulator, subgroup, simulator.composition.config(subgroup), job.call, settings.absent
            )
            yield from striped.rounds(job.inputs, outputs[job.spec.name], progress)
            return
        calls = {}
        for rank, row in enumerate(subgroup.rows):
            if row not in settings.absent:
                own = {name: rows[row] for name, rows in outputs.items() if carriers[name] is job}
                buffers = job.inputs[row], own[job.spec.name]
                calls[row] = simulator.call(subgroup.stripes[0].group, rank, job.call_of(row, own), *buffers)
        progress.operations += calls.values()
        yield
        progress.errors |= {row: each.error for row, each in calls.items() if each.error}

    before, outcomes = list(map(retransmissions, batch)), []
    made = {job.spec.name: Progress() for job in carriers.values()}
    running = [
        rounds(carriers[name], subgroup, progress)
        for name, progress in made.items()
        for subgroup in simulator.composition.subgroups(carriers[name].spec.group)
    ]
    while running := [each for each in running if next(each, _ENDED) is not _ENDED]:
        simulator.run()
    start = min((each.started for progress in made.values() for each in progress.operations), default=0.0)
    for job, earlier in zip(batch, before, strict=True):
        progress = made[carriers[job.spec.name].spec.name]
        seconds = max((each.finished - start for each in progress.operations), default=0.0)
        resent = retransmissions(job) - earlier
        outcomes.append(Outcome(job.spec.name, outputs[job.spec.name], seconds, resent, dict(progress.errors)))
    return outcomes
