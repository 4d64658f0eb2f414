"""One rank of each library that `epicc bench` times. All share the data, the check and the timing loop."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import numpy as np

from epic.ir.host import Call
from epic.ir.types import DType, Kind
from epic.runtime.arrays import Array, address_of, numpy_type
from epic.runtime.comm import Comm

_PERIOD = 1021  # A prime, so that no two packets hold the same values.


@dataclass(frozen=True)
class RankData:
    rank: int
    ranks: int
    dtype: DType

    def input(self, length: int) -> Array:
        return np.resize(self._patterns()[self.rank], length)

    def count_wrong(self, output: Array) -> int:
        patterns = self._patterns()
        return int(np.count_nonzero(output != np.resize(patterns.sum(axis=0, dtype=patterns.dtype), len(output))))

    def _patterns(self) -> Array:
        """Small whole numbers, whose sum is exact in any order and in fixed point."""
        return np.random.default_rng(0).integers(0, 8, (self.ranks, _PERIOD)).astype(numpy_type(self.dtype))


class Contender(ABC):
    def __init__(self, rank_data: RankData) -> None:
        self._rank_data = rank_data
        self._operation: Callable[[], object] = self._barrier
        self._output: Array | None = None

    @abstractmethod
    def _barrier(self) -> None: ...

    @abstractmethod
    def _bind(self, data: Array) -> tuple[Callable[[], object], Array]:
        """An allreduce of this array, and where its result will be."""

    def warm_up(self, length: int) -> int:
        """Returns the number of wrong elements. A length of 0 stands for a barrier."""
        data = self._rank_data.input(length)
        self._operation, output = self._bind(data) if length else (self._barrier, data)
        self._operation()
        wrong = self._rank_data.count_wrong(output)
        self._output = None if output is data else output
        output[:] = data
        return wrong

    def check_again(self) -> int:
        """The wrong elements of the last timed call. Summing in place, again and again, leaves nothing to check."""
        return 0 if self._output is None else self._rank_data.count_wrong(self._output)

    def time(self, calls: int) -> float:
        self._barrier()
        operation, start = self._operation, time.perf_counter()
        for _ in range(calls):
            operation()
        return (time.perf_counter() - start) / calls


class Epic(Contender):
    def __init__(self, rank_data: RankData, call_for: Callable[[int], Call], open_comm: Callable[[int], Comm]) -> None:
        """`call_for` takes a length, and `open_comm` a rank."""
        super().__init__(rank_data)
        self._call_for, self._comm = call_for, open_comm(rank_data.rank)
        self._empty_call = replace(call_for(0), kind=Kind.BARRIER)

    def _barrier(self) -> None:
        self._comm.execute(self._empty_call, 0, 0)

    def _bind(self, data: Array) -> tuple[Callable[[], object], Array]:
        # Not in place, where repeated sums would soon be infinite, and infinities take a second step.
        self._buffers = data, np.zeros_like(data)
        call = self._call_for(len(data))
        return partial(self._comm.execute, call, *map(address_of, self._buffers)), self._buffers[1]


class Gloo(Contender):
    def __init__(self, rank_data: RankData, store: str, timeout: float) -> None:
        import torch.distributed

        super().__init__(rank_data)
        os.environ["GLOO_SOCKET_IFNAME"] = "eth1"
        torch.set_num_threads(1)
        torch.distributed.init_process_group(
            "gloo", f"file://{store}", timedelta(seconds=timeout), world_size=rank_data.ranks, rank=rank_data.rank
        )
        self._torch = torch

    def _barrier(self) -> None:
        self._torch.distributed.barrier()

    def _bind(self, data: Array) -> tuple[Callable[[], object], Array]:
        return partial(self._torch.distributed.all_reduce, self._torch.from_numpy(data)), data


class OpenMpi(Contender):
    def __init__(self, dtype: DType) -> None:
        from mpi4py import MPI

        self._mpi = MPI
        super().__init__(RankData(MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size, dtype))

    def _barrier(self) -> None:
        self._mpi.COMM_WORLD.Barrier()

    def _bind(self, data: Array) -> tuple[Callable[[], object], Array]:
        return partial(self._mpi.COMM_WORLD.Allreduce, self._mpi.IN_PLACE, data), data
