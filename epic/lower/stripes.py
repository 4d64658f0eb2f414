"""The ways in which ranks on several servers can share a call out among NICs, reducers and the ring."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from epic.ir import wire
from epic.ir.program import RING, Collective
from epic.ir.servers import Stripe, Subgroup
from epic.ir.topology import Topology
from epic.ir.types import DType, Operator

Binding = Sequence[str]
"""The NICs of one rank."""


@dataclass(frozen=True)
class Rail:
    """One NIC of each server, which can all reach each other."""

    nics: tuple[str, ...]
    drivers: tuple[int, ...]
    weight: float
    """Against those of the other rails."""
    link_share: float = 1.0
    """Of the NICs' rate."""
    reducer: str = ""


def find_rails(topology: Topology, bindings: Sequence[Binding]) -> list[Rail]:
    """As many as every server has NICs for. Ranks inside one server need none, unless there is only one rank."""
    servers: dict[str, dict[str, int]] = {}
    for rank, nics in enumerate(bindings):
        for nic in nics:
            servers.setdefault(topology.host_of(nic), {}).setdefault(nic, rank)
    drivers = {nic: rank for each in servers.values() for nic, rank in each.items()}
    lines: list[tuple[str, ...]]
    if len(servers) == 1:
        lines = [(bindings[0][0],)] if len(bindings) == 1 else []
    else:
        # Where nothing joins them, the first NICs are kept for the error that says so.
        lines = _joined(topology, list(map(list, servers.values()))) or [
            tuple(next(iter(each)) for each in servers.values())
        ]
    return [
        Rail(nics, tuple(drivers[nic] for nic in nics), min(topology.uplink(nic).wire.rate for nic in nics))
        for nics in lines
    ]


def _joined(topology: Topology, servers: list[list[str]]) -> list[tuple[str, ...]]:
    """Fast NICs come first, and among those the ones on a switch that many servers have. So like goes with like."""
    popularity = Counter(home for nics in servers for home in set(map(topology.home, nics)))
    ordered = [
        sorted(nics, key=lambda nic: (-topology.uplink(nic).wire.rate, -popularity[topology.home(nic)]))
        for nics in servers
    ]
    lines: list[tuple[str, ...]] = []
    for island in dict.fromkeys(map(topology.island, ordered[0])):
        lines += zip(*([nic for nic in nics if topology.island(nic) == island] for nics in ordered), strict=False)
    return lines


def are_alike(topology: Topology, rails: Sequence[Rail]) -> bool:
    """Whether they have the same links, to as many switches of the same kinds."""

    def traits(rail: Rail) -> object:
        homes = [topology.switches[topology.home(nic)] for nic in rail.nics]
        wires = tuple(topology.uplink(nic).wire for nic in rail.nics)
        return wires, tuple((each.kind, each.memory) for each in homes), len(set(homes))

    return len(set(map(traits, rails))) <= 1


def _rate(topology: Topology, endpoint: str) -> float:
    """At which it can send and receive at once: its link's, unless its CPU is stated and slower."""
    cpu = topology.stated_cpu(endpoint)
    step = 2 * (cpu.message_seconds + wire.MAX_PAYLOAD * cpu.reducer_byte_seconds)
    bits = 8 * (wire.packet_bytes(wire.MAX_PAYLOAD) + wire.ACK_BYTES)
    return min(topology.uplink(endpoint).wire.rate, bits / step if step else math.inf)


def through_reducers(
    topology: Topology, rail: Rail, reducers: Sequence[str], users: int, *, with_ring: bool
) -> list[Rail]:
    """Shares a rail out so that its NICs and its reducers finish an allreduce together. `users` share each reducer."""
    ranks, rate = len(rail.nics), rail.link_share * min(_rate(topology, nic) for nic in rail.nics)
    island = topology.island(rail.nics[0])
    # Each reducer's rate, as the fraction of a call that it takes in the time in which a NIC sends all of it.
    offers = {
        name: _rate(topology, name) / users / rate / ranks for name in reducers if topology.island(name) == island
    }
    if not offers or ranks == 1:
        return [rail]
    offer, ring_cost = sum(offers.values()), 2 * (ranks - 1) / ranks
    reduced = min(1.0, ring_cost / (1 / offer + ring_cost - 1)) if with_ring else 1.0
    duration = max(reduced / offer, reduced + ring_cost * (1 - reduced))

    def share(fraction: float, cost: float, reducer: str = "") -> Rail:
        link_share = rail.link_share * fraction * cost / duration
        return replace(rail, weight=rail.weight * fraction, link_share=link_share, reducer=reducer)

    rails = [share(reduced * own / offer, 1.0, name) for name, own in offers.items()]
    return [*rails, share(1 - reduced, ring_cost)] if (1 - reduced) * wire.WHOLE_SHARE >= 1 else rails


def among_threads(topology: Topology, rail: Rail) -> list[Rail]:
    """As many equal parts of it as all of its hosts ask for."""
    count = min(topology.stated_cpu(nic).stripes for nic in rail.nics) if len(rail.nics) > 1 else 1
    return [replace(rail, weight=rail.weight / count, link_share=rail.link_share / count)] * count


def as_stripes(rails: Mapping[str, Rail]) -> tuple[Stripe, ...]:
    """`rails` is by the name of the group that each becomes."""
    total = sum(rail.weight for rail in rails.values())
    return tuple(
        Stripe(name, rail.drivers, max(1, round(wire.WHOLE_SHARE * rail.weight / total)))
        for name, rail in rails.items()
    )


def part_of(spec: Collective, subgroup: Subgroup, stripe: Stripe) -> Collective:
    """What a stripe carries of a collective, as libepic/core/striping.c finds it."""
    servers, places, ranks = subgroup.server_count, subgroup.places, len(subgroup.rows)
    part = replace(spec, name=stripe.part(spec.name), group=stripe.group, root=subgroup.servers[spec.root], overlaps="")
    columns = spec.nominal_length(ranks) // (ranks if spec.kind.splits_input else 1)
    rows = (servers * places if spec.kind.splits_input else 1) * (
        places if spec.kind.gathers or spec.kind.transposes else 1
    )
    length = rows * -(-columns * stripe.share // sum(each.share for each in subgroup.stripes))
    part = replace(part, typical_length=length) if spec.length is None else replace(part, length=length)
    if places == 1 or (spec.tolerance == RING and spec.can_gain_from_ring and servers * places == ranks):
        return part
    is_widened = spec.rounds_floats and spec.dtype.is_narrow_float
    operator = Operator.SUM if spec.operator is Operator.AVG else spec.operator
    return replace(part, dtype=DType.FLOAT32 if is_widened else spec.dtype, operator=operator)
