"""Orders each group's hosts in a ring, for the algorithms that need no switch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from zlib import crc32

from epic.ir import wire
from epic.ir.plan import Plan, Ring
from epic.ir.topology import Topology, hops_of
from epic.lower import timing
from epic.lower.context import Context
from epic.lower.paths import LinkLoad
from epic.support.errors import SourceError
from epic.targets import ecmp


def order_rings(plan: Plan, context: Context) -> Plan:
    topology = context.topology
    for group in plan.groups:
        reachable = topology.distances(topology.home(group.hosts[0]))
        for host in (host for host in group.hosts if topology.home(host) not in reachable):
            span = context.program.group_spans[group.name]
            message = f"no path joins '{group.hosts[0]}' and '{host}'"
            if plan.fabric.nics:
                homes = topology.home(group.hosts[0]), topology.home(host)
                message += f" by the NICs that their ranks have, which are on {homes[0]} and {homes[1]}"
            raise SourceError(span, message, "link their switches")
    groups = (replace(group, everyone=order_ring(plan, topology, group.hosts)) for group in plan.groups)
    return replace(plan, groups=tuple(groups))


def order_ring(plan: Plan, topology: Topology, hosts: Sequence[str]) -> Ring:
    order, load = _by_proximity(topology, hosts), LinkLoad(topology)
    paths, cables, ports = [], [], []
    for host, following in zip(order, [*order[1:], order[0]], strict=True):
        ends = plan.address(host), plan.address(following)
        wanted = load.lightest_path(host, following, partial(_turn, topology, host, following))
        ports.append(ecmp.pin(topology, wanted.path, *ends, wanted.cables))
        # The hash cannot reach every path, and the plan holds the one that is taken.
        path, taken = ecmp.trace_cables(topology, host, following, ecmp.flow_hash(*ends, ports[-1]))
        paths.append(path)
        cables.append(taken)
        load.add(hops_of(path, taken))
    payload = wire.payload_for_mtu(topology.smallest_mtu(hosts))
    ring = Ring(tuple(paths), payload, source_ports=tuple(ports), cables=tuple(cables) if any(cables) else ())
    pace = timing.RingTiming(ring, topology)
    # A ring keeps half of its window in flight.
    return replace(ring, window=timing.window_for(2 * pace.round_trip, pace.step))


def _turn(topology: Topology, source: str, destination: str, switch: str) -> int:
    """Keeps apart rings that are planned apart, as a manager's are: each host of a rack is reached by its own spine."""
    if switch != topology.home(source):
        return crc32(f"{switch} {destination}".encode())
    return crc32(topology.home(destination).encode()) + topology.uplink(destination).peer_port


def _by_proximity(topology: Topology, hosts: Sequence[str]) -> list[str]:
    """Rack by rack, each time on to the nearest that is left, so that a ring enters each rack and pod once."""
    racks, order, rack = topology.racks(hosts), [], topology.home(hosts[0])
    while True:
        order += racks.pop(rack)
        if not racks:
            return order
        rack = min(racks, key=topology.distances(rack).__getitem__)


def alltoall_route(distance: int, positions: int) -> list[int]:
    """The hops by which a part gets so far ahead, as libepic/core/alltoall.c finds them. A negative one goes back."""
    rest, level, hops = distance if 2 * distance <= positions else distance - positions, 1, []
    while rest:
        if rest % 2:
            hops.append(level * (2 - rest % 4))
            rest -= 2 - rest % 4
        rest, level = rest // 2, level * 2
    return hops
