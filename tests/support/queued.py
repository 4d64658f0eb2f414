"""Calls that wait in the simulator while a test does something to the fabric."""

from dataclasses import replace

import numpy as np

from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong


class Calls:
    """Every collective of the bundle, queued on all ranks of its group `g`."""

    def __init__(self, simulator, bundle, algorithm=None, pause=lambda name, rank: 0):
        self._plan, self._jobs, self.operations = bundle.plan, make_jobs(bundle.plan, {}, 0), []
        self._outputs = [np.zeros_like(job.inputs) for job in self._jobs]
        for job, outputs in zip(self._jobs, self._outputs, strict=True):
            call = job.call if algorithm is None else replace(job.call, algorithm=algorithm)
            for rank, buffers in enumerate(zip(job.inputs, outputs, strict=True)):
                self.operations.append(simulator.call("g", rank, call, *buffers, pause(job.spec.name, rank)))

    def finished(self):
        """When the last did. All must be right."""
        assert {each.error for each in self.operations} == {""}
        assert not any(count_wrong(self._plan, *pair) for pair in zip(self._jobs, self._outputs, strict=True))
        return max(each.finished for each in self.operations)
