"""Where a manager's ranks can be. A place is a host, or `host:n` for the n-th rank of a host that has several."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from epic.ir.servers import nics_of
from epic.ir.topology import Topology
from epic.support.errors import InputError, suggest


class Places:
    def __init__(self, topology: Topology, hosts: Sequence[str], addresses: Mapping[str, str]) -> None:
        """`hosts` has a host once for each rank that it holds."""
        self._topology, self._counts = topology, Counter(hosts)
        self._by_address = {addresses[nic]: host for host, nics in topology.nics.items() for nic in nics}
        seen: Counter[str] = Counter()
        self._numbered = []
        for host in hosts:
            self._numbered.append(self._name(host, seen[host]))
            seen[host] += 1

    def find(self, host: str | int, local_rank: int = 0) -> str:
        """By a rank's number in its job, or by its host's name and its number there."""
        if isinstance(host, int):
            if not 0 <= host < len(self._numbered):
                room = "hosts" if len(self._numbered) == len(self._counts) else "places on its hosts"
                raise InputError(f"the fabric has {len(self._numbered)} {room}, and none for rank {host}")
            return self._numbered[host]
        if host not in self._counts:
            raise InputError(f"the fabric has no host '{host}': {suggest(host, self._counts)}")
        if self._counts[host] > 1 and not 0 <= local_rank < self._counts[host]:
            raise InputError(f"LOCAL_RANK is {local_rank}, but the spec puts {self._counts[host]} ranks on {host}")
        return self._name(host, local_rank)

    def owner(self, addresses: Sequence[str]) -> str | None:
        """The host of the fabric that has some of these addresses."""
        hosts = sorted({self._by_address[address] for address in addresses if address in self._by_address})
        if len(hosts) > 1:
            raise InputError(f"this machine has the addresses of both {hosts[0]} and {hosts[1]}: set EPIC_HOST")
        return hosts[0] if hosts else None

    def nic(self, name: str) -> str:
        if self._topology.host_of(name) not in self._counts:
            raise InputError(f"the fabric has no NIC {name!a}")
        return name

    def host(self, place: str) -> str:
        """Also of a NIC."""
        return self._topology.host_of(place.partition(":")[0])

    def nics(self, place: str) -> list[str]:
        host, _, number = place.partition(":")
        nics = self._topology.nics.get(host, [host])
        return [nics[index] for index in nics_of(int(number), self._counts[host], len(nics))] if number else nics

    def _name(self, host: str, local_rank: int) -> str:
        return f"{host}:{local_rank}" if self._counts[host] > 1 else host
