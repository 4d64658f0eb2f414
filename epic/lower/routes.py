"""Shortest-path routes with every equal-cost next hop.

Sets of destinations are the bits of an integer, so one breadth-first sweep serves all of them at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from ipaddress import IPv4Address

from epic.ir import wire
from epic.ir.plan import Plan, Route
from epic.ir.topology import Port, Topology
from epic.ir.types import Mode
from epic.lower.addresses import FIRST_ADDRESS, block_bits
from epic.lower.context import Context
from epic.targets.registry import target_of


def compute_routes(plan: Plan, context: Context) -> Plan:
    topology = context.topology
    trunks = {
        name: [port for port in topology.ports[name] if port.peer in topology.switches] for name in topology.switches
    }
    rings = _rings(trunks)
    bits = block_bits(topology)
    routes = {}
    for switch, ports in trunks.items():
        remote = sorted(
            (block, hops) for destinations, hops in _next_hops(switch, ports, rings) for block in _blocks(destinations)
        )
        routes[switch] = (
            *_host_routes(plan, topology, switch),
            *(Route(_prefix(first, size, bits), hops) for (first, size), hops in remote),
        )
    return replace(plan, routes=routes)


def _host_routes(plan: Plan, topology: Topology, switch: str) -> Iterator[Route]:
    if Mode.TERMINATED in target_of(topology.switches[switch]).capabilities.modes:
        yield Route(f"{plan.addresses[switch]}/32", (wire.PROCESSOR_PORT,))
    for port in topology.ports[switch]:
        if port.peer not in topology.switches and topology.uplink(port.peer).number == port.peer_port:
            yield Route(f"{plan.addresses[port.peer]}/32", (port.number,))


def _rings(trunks: dict[str, list[Port]]) -> list[dict[str, int]]:
    """rings[d][switch] is the set of switches exactly d hops away."""
    rings = [{switch: 1 << index for index, switch in enumerate(trunks)}]
    seen = dict(rings[0])
    while any(rings[-1].values()):
        ring = {}
        for switch, ports in trunks.items():
            reached = 0
            for port in ports:
                reached |= rings[-1][port.peer]
            ring[switch] = reached & ~seen[switch]
            seen[switch] |= reached
        rings.append(ring)
    return rings


def _next_hops(switch: str, ports: list[Port], rings: list[dict[str, int]]) -> list[tuple[int, tuple[int, ...]]]:
    """Splits the destinations into classes that leave by the same ports."""
    classes: list[tuple[int, tuple[int, ...]]] = []
    for distance in range(1, len(rings)):
        at_distance: list[tuple[int, tuple[int, ...]]] = [(rings[distance][switch], ())]
        for port in ports:
            closer = rings[distance - 1][port.peer]
            if closer & rings[distance][switch]:
                split = ((members & closer, (*hops, port.number)) for members, hops in at_distance)
                rest = ((members & ~closer, hops) for members, hops in at_distance)
                at_distance = [each for each in (*split, *rest) if each[0]]
        classes += at_distance
    return classes


def _blocks(destinations: int) -> Iterator[tuple[int, int]]:
    """Covers a set exactly with aligned blocks, as (first member, log2 of the size)."""
    while destinations:
        first = (destinations & -destinations).bit_length() - 1
        run = ((destinations >> first) + 1 & ~(destinations >> first)).bit_length() - 1
        size = min(run, first & -first or run).bit_length() - 1
        yield first, size
        destinations &= -1 << first + (1 << size)


@cache
def _prefix(first: int, size: int, bits: int) -> str:
    return f"{IPv4Address(FIRST_ADDRESS + (first << bits))}/{32 - bits - size}"
