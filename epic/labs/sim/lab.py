"""The lab of `--on sim`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from epic.emit.bundle import Bundle
from epic.labs.lab import Lab
from epic.labs.settings import Settings
from epic.labs.sim.recorded import RecordedSimulator
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.jobs import Job, Outcome


class SimLab(Lab):
    description = "simulated"
    has_pfc = True

    def run(self, bundle: Bundle, jobs: Sequence[Job], settings: Settings, records: Path | None) -> list[Outcome]:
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
