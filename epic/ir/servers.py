"""Ranks on servers: which NICs each has, which ranks a mesh puts together, and how a call is striped."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from epic.ir.program import Collective


def nics_of(rank: int, ranks: int, nics: int) -> range:
    """Of a server's NICs, those of one of its ranks. If the NICs are fewer, neighbours share one."""
    first = rank * nics // ranks
    return range(first, max(first + 1, (rank + 1) * nics // ranks))


def along_axis(shape: Sequence[int], axis: int) -> list[range]:
    """The ranks of each group along one axis of a mesh, whose last axis changes fastest."""
    stride = math.prod(shape[axis + 1 :])
    span = stride * shape[axis]
    starts = (block + offset for block in range(0, math.prod(shape), span) for offset in range(stride))
    return [range(start, start + span, stride) for start in starts]


@dataclass(frozen=True)
class Stripe:
    """A share of every call. An ordinary group carries it, which has one NIC of each server."""

    group: str
    drivers: tuple[int, ...]
    """For each server, the rank that has that NIC."""
    share: int

    def part(self, collective: str) -> str:
        """The name of what its group does for that collective."""
        return f"{collective}.{self.group.rpartition('.')[2]}"


@dataclass(frozen=True)
class Subgroup:
    """Ranks that make calls together: one line of a mesh, or all of a group."""

    name: str
    rows: tuple[int, ...]
    """For each of its ranks, the rank in the whole group."""
    hosts: tuple[str, ...]
    """For each of its ranks."""
    stripes: tuple[Stripe, ...]
    """None if it is inside one server."""

    @property
    def servers(self) -> tuple[int, ...]:
        """For each of its ranks, counted from 0."""
        numbers = {host: number for number, host in enumerate(dict.fromkeys(self.hosts))}
        return tuple(numbers[host] for host in self.hosts)

    @property
    def server_count(self) -> int:
        return len(set(self.hosts))

    @property
    def places(self) -> int:
        """The most ranks on one server."""
        return max(Counter(self.hosts).values())

    @property
    def is_ordinary(self) -> bool:
        """Whether its one stripe's group is all there is to it."""
        return len(self.stripes) == 1 and self.places == 1


@dataclass(frozen=True)
class Composite:
    """A collective over subgroups. Each of their stripes has a part of it, which is planned as any collective is."""

    spec: Collective
    number: int
    """Its place among the spec's collectives, from 1."""
