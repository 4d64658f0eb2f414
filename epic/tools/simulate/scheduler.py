"""Best-fit placement. A job takes whole hosts, unless it is smaller than one."""

from __future__ import annotations

import math

from epic.tools.cluster.racks import Racks


class Scheduler:
    def __init__(self, racks: Racks, gpus_per_host: int) -> None:
        self._racks, self._gpus = racks, gpus_per_host
        self.free = {rack: list(hosts) for rack, hosts in racks.hosts.items()}
        self._idle = len(racks.of)
        self._spare: dict[str, int] = {}
        """The idle GPUs of each host that small jobs share."""
        self._with_spare: list[dict[str, None]] = [{} for _ in range(gpus_per_host)]

    def place(self, gpus: int) -> tuple[str, ...]:
        """In ring order; none if there is no room."""
        if gpus >= self._gpus:
            return self._take(math.ceil(gpus / self._gpus))
        shared = next(filter(None, self._with_spare[gpus:]), None)
        hosts = (next(iter(shared)),) if shared else self._take(1)
        if hosts:
            self._share(hosts[0], -gpus)
        return hosts

    def release(self, gpus: int, hosts: tuple[str, ...]) -> None:
        if gpus >= self._gpus or self._share(hosts[0], gpus):
            for host in hosts:
                self.free[self._racks.of[host]].append(host)
            self._idle += len(hosts)

    def move(self, sources: set[str], destinations: set[str]) -> None:
        for host in destinations - sources:
            self.free[self._racks.of[host]].remove(host)
        for host in sorted(sources - destinations):
            self.free[self._racks.of[host]].append(host)

    def _share(self, host: str, change: int) -> bool:
        """Whether the host is idle now."""
        before = self._spare.pop(host, self._gpus)
        if before < self._gpus:
            del self._with_spare[before][host]
        if before + change == self._gpus:
            return True
        self._spare[host] = before + change
        self._with_spare[before + change][host] = None
        return False

    def _take(self, count: int) -> tuple[str, ...]:
        """The fullest rack that holds them all; failing that, the emptiest racks, and of those the nearest."""
        if count > self._idle:
            return ()
        self._idle -= count
        fitting = [hosts for hosts in self.free.values() if len(hosts) >= count]
        taken: list[str] = []
        while missing := count - len(taken):
            if fitting:
                hosts = min(fitting, key=len)
            else:
                hops = self._racks.topology.distances(self._racks.of[taken[0]]) if taken else {}
                hosts = self.free[max(self.free, key=lambda rack: (len(self.free[rack]), -hops.get(rack, 0)))]
            taken += hosts[:missing]
            del hosts[:missing]
        return self._racks.ring_order(taken)
