"""A fabric as racks: the hosts below each first-hop switch, and its links upward."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from epic.ir.fabric import Fabric
from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.lower.rings import order_ring
from epic.support.errors import InputError
from epic.targets.registry import target_of


class Racks:
    def __init__(self, fabric: Fabric) -> None:
        self.topology = topology = Topology(fabric)
        self.of = {host: topology.home(host) for host in fabric.hosts}
        self.hosts = topology.racks(fabric.hosts)
        self.uplinks = {
            rack: sum(port.peer in topology.switches for port in topology.ports[rack]) for rack in self.hosts
        }
        first = next(iter(self.hosts))
        if cut_off := [hosts[0] for rack, hosts in self.hosts.items() if rack not in topology.distances(first)]:
            raise InputError(f"no path joins '{self.hosts[first][0]}' and '{cut_off[0]}': link their switches")
        self._plan = Plan(fabric=fabric, addresses=dict.fromkeys(fabric.hosts, "10.0.0.1"))

    def ring_order(self, hosts: Sequence[str]) -> tuple[str, ...]:
        """As the compiler orders them: the ring enters each rack, and each pod, once."""
        by_rack = self.topology.racks(hosts)
        order = list(by_rack)
        if len(order) > 3:  # Fewer make the same ring in any order.
            ring = order_ring(self._plan, self.topology, [members[0] for members in by_rack.values()])
            order = [self.of[host] for host in ring.hosts]
        return tuple(host for rack in order for host in by_rack[rack])


def with_memory(fabric: Fabric, size: int | None) -> Fabric:
    """The fabric with so many bytes in every switch that can aggregate; None leaves each its own."""
    if size is None:
        return fabric
    switches = (replace(each, memory=size) if target_of(each).capabilities.modes else each for each in fabric.switches)
    return replace(fabric, switches=tuple(switches))
