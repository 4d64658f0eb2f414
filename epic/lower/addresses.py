"""Gives each switch a block of 10.0.0.0/8: its own address first, then its hosts'."""

from __future__ import annotations

from dataclasses import replace
from ipaddress import IPv4Address

from epic.ir.plan import Plan
from epic.ir.topology import Topology
from epic.lower.context import Context

FIRST_ADDRESS = int(IPv4Address("10.0.0.0"))


def block_bits(topology: Topology) -> int:
    """A /24 for each switch, or a /22 if some switch has too many ports for that."""
    return 8 if all(len(topology.ports[switch]) <= 253 for switch in topology.switches) else 10


def assign_addresses(plan: Plan, context: Context) -> Plan:
    topology = context.topology
    bits = block_bits(topology)
    latest = {switch: FIRST_ADDRESS + (index << bits) + 1 for index, switch in enumerate(topology.switches)}
    addresses = dict(latest)
    for host in plan.fabric.hosts:
        latest[topology.home(host)] += 1
        addresses[host] = latest[topology.home(host)]
    return replace(plan, addresses={node: str(IPv4Address(address)) for node, address in addresses.items()})
