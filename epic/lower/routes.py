"""Shortest-path routes with every equal-cost next hop.

Sets of destinations are the bits of an integer, so one breadth-first sweep serves all of them at once. A subnet that
the fabric names gets one route if all that is in it is behind one switch, and host routes otherwise.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from ipaddress import IPv4Address, IPv4Network, collapse_addresses

from epic.ir import wire
from epic.ir.plan import Plan, Route
from epic.ir.topology import Port, Topology
from epic.ir.types import Mode
from epic.lower.addresses import FIRST_ADDRESS, block_bits, named_addresses
from epic.lower.context import Context
from epic.targets.registry import target_of


def compute_routes(plan: Plan, context: Context) -> Plan:
    topology = context.topology
    trunks = {
        name: [port for port in topology.ports[name] if port.peer in topology.switches] for name in topology.switches
    }
    rings = _rings(trunks)
    bits = block_bits(topology)
    with_block, others = _destinations(plan, topology, bits)
    routes = {}
    for switch, ports in trunks.items():
        classes = _next_hops(switch, ports, rings)
        remote = sorted((block, hops) for members, hops in classes for block in _blocks(members & with_block))
        routes[switch] = (
            *_host_routes(plan, topology, switch),
            *(Route(_prefix(first, size, bits), hops) for (first, size), hops in remote),
            *(Route(prefix, hops) for bit, prefix in others for members, hops in classes if members & bit),
        )
    return replace(plan, routes=routes)


def _destinations(plan: Plan, topology: Topology, bits: int) -> tuple[int, list[tuple[int, str]]]:
    """The set of switches whose usual block is in use, and each other prefix with the switch that it leads to."""
    named = named_addresses(plan.fabric)
    if not named:
        return (1 << len(topology.switches)) - 1, []
    indexes = {switch: index for index, switch in enumerate(topology.switches)}
    homes = sorted((plan.address(node), indexes[topology.home(node)]) for node in plan.addresses)

    @cache
    def is_behind_one_switch(subnet: IPv4Network) -> bool:
        start = bisect_left(homes, (int(subnet.network_address), 0))
        stop = bisect_left(homes, (int(subnet.broadcast_address) + 1, 0))
        return len({home for _, home in homes[start:stop]}) == 1

    with_block = 0
    prefixes: list[set[IPv4Network]] = [set() for _ in indexes]
    for node in plan.addresses:
        index, address = indexes[topology.home(node)], plan.address(node)
        if node in named:
            subnet = named[node].network
            prefixes[index].add(subnet if is_behind_one_switch(subnet) else IPv4Network(address))
        elif (address - FIRST_ADDRESS) >> bits == index:
            with_block |= 1 << index
        else:
            prefixes[index].add(IPv4Network((address, 32 - bits), strict=False))
    # Collapsing joins neighbours and drops what another covers. It never adds an address.
    return with_block, [
        (1 << index, str(each)) for index, own in enumerate(prefixes) for each in collapse_addresses(own)
    ]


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
