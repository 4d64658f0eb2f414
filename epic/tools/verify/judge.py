"""Tells the checker whether a rank's result is right."""

from __future__ import annotations

import numpy as np

from epic.labs.workload.oracle import count_wrong_on_rank
from epic.support.headers import CData, Library
from epic.tools.verify.instance import Instance


class ResultJudge:
    """Asks the NumPy oracle once about each different output."""

    def __init__(self, instance: Instance, library: Library) -> None:
        self._instance, self._ffi = instance, library.ffi
        self._verdicts: dict[tuple[int, int, bytes], bool] = {}
        self.callback = library.ffi.callback("result_judge *", self._is_right)

    def _is_right(self, rank: int, call: int, address: CData) -> bool:
        job = self._instance.jobs[call]
        key = rank, call, self._ffi.buffer(address, job.output_shape[1] * job.inputs.itemsize)[:]
        if key not in self._verdicts:
            output = np.frombuffer(key[2], job.inputs.dtype)
            self._verdicts[key] = not count_wrong_on_rank(self._instance.bundle.plan, job, rank, output)
        return self._verdicts[key]
