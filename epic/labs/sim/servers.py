"""A subgroup's call in the simulator. The library's own code combines a server's ranks, in no time."""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import dataclass, field

import numpy as np

from epic.ir.host import Call, GroupConfig
from epic.ir.servers import Subgroup
from epic.labs.library import library
from epic.labs.sim.simulator import Operation, Simulator
from epic.runtime.arrays import Array, address_of
from epic.support.errors import InputError
from epic.support.headers import CData
from epic.support.phrases import name_ranks


@dataclass
class Progress:
    """Of one collective, over all its subgroups."""

    operations: list[Operation] = field(default_factory=list)
    errors: dict[int, str] = field(default_factory=dict)
    """By rank in the whole group."""


def _bytes_at(array: Array, offset: int = 0) -> CData:
    return library().ffi.cast("uint8_t *", address_of(array) + offset)


class StripedCall:
    def __init__(
        self, simulator: Simulator, subgroup: Subgroup, config: GroupConfig, call: Call, absent: Set[int]
    ) -> None:
        self._simulator, self._subgroup, self._c = simulator, subgroup, library().c
        self._group, self._plan = library().new("epic_group", config), library().ffi.new("striping *")
        self._c.striping_plan(self._plan, self._group, library().new("epic_call", call))
        if not self._plan.round_columns:
            raise InputError("the servers hold too different numbers of ranks for so large an alltoall")
        self._size, self._absent = call.type.size, absent
        self._servers: dict[int, list[int]] = {}
        for rank, server in enumerate(subgroup.servers):
            self._servers.setdefault(server, []).append(rank)

    def rounds(self, inputs: Array, outputs: Array, progress: Progress) -> Iterator[None]:
        """Yields whenever the simulator must run. The arrays have a row for each rank of the whole group."""
        rows = self._subgroup.rows
        for server, ranks in list(self._servers.items()):
            if missing := [rank for rank in ranks if rows[rank] in self._absent]:
                reason = f"{name_ranks(missing)}, on the same server, never entered the call"
                progress.errors |= dict.fromkeys((rows[rank] for rank in ranks), reason)
                del self._servers[server]
        for first in range(0, max(1, self._plan.columns), self._plan.round_columns):
            whole = self._c.striping_round(self._plan, first)
            slices = [self._c.striping_slice(self._plan, whole, index) for index in range(self._plan.slices)]
            calls = {
                (server, index): self._send(server, index, columns, inputs)
                for server in self._servers
                for index, columns in enumerate(slices)
            }
            progress.operations += (operation for operation, _ in calls.values() if operation)
            yield
            for (server, index), (operation, received) in calls.items():
                if operation and operation.error:
                    servers = ", where rank n stands for the group's n-th server" * (self._plan.places > 1)
                    reason = f"in stripe {index}{servers}: {operation.error}"
                    progress.errors |= dict.fromkeys((rows[rank] for rank in self._servers[server]), reason)
                    continue
                self._c.striping_finish(self._plan, slices[index].count, _bytes_at(received))
                for rank in self._servers[server]:
                    output = _bytes_at(outputs[rows[rank]])
                    self._c.striping_unpack(self._plan, rank, slices[index], _bytes_at(received), output)
            if progress.errors:
                return

    def _send(self, server: int, index: int, columns: CData, inputs: Array) -> tuple[Operation | None, Array]:
        """Returns where the server will have its result."""
        sent = np.zeros(self._c.striping_sent_bytes(self._plan, columns.count), np.uint8)
        rows = (inputs[self._subgroup.rows[rank]] for rank in self._servers[server])
        starts = [_bytes_at(row, columns.first * self._size) for row in rows]
        self._c.striping_pack(self._plan, server, columns.count, starts, self._plan.columns, _bytes_at(sent))
        if not self._subgroup.stripes:
            return None, sent
        received = np.zeros(self._c.striping_received_bytes(self._plan, columns.count), np.uint8)
        call = self._c.striping_call(self._plan, columns.count)
        return self._simulator.call(self._subgroup.stripes[index].group, server, call, sent, received), received
