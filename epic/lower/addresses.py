"""Gives every node the address that the fabric names, or else one from a block of its switch.

A block has the switch's own address first, then its hosts'. The n-th switch has the n-th block of 10.0.0.0/8, unless
the fabric names something in it. A named node still takes up its place, so that naming it renumbers no other.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from epic.ir import wire
from epic.ir.entries import format_mac
from epic.ir.fabric import Fabric
from epic.ir.plan import Interface, Plan
from epic.ir.topology import Topology
from epic.lower.context import Context
from epic.support.errors import InputError

_POOLS = tuple(map(IPv4Network, ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12")))
FIRST_ADDRESS = int(_POOLS[0].network_address)
_NEXT_LOCAL_MAC = 4 << 40


def block_bits(topology: Topology) -> int:
    """A /24 for each switch, or a /22 if some switch has too many ports for that."""
    return 8 if all(len(topology.ports[switch]) <= 253 for switch in topology.switches) else 10


def named_addresses(fabric: Fabric) -> dict[str, IPv4Interface]:
    named = {switch.name: switch.address for switch in fabric.switches}
    named |= {endpoint: attachment.address for endpoint, attachment in fabric.attachments().items()}
    return {node: IPv4Interface(address) for node, address in named.items() if address}


def assign_addresses(plan: Plan, context: Context) -> Plan:
    fabric, named = plan.fabric, named_addresses(plan.fabric)
    addresses = _addresses(context.topology, named)
    interfaces = {
        endpoint: Interface(
            named[endpoint].network.prefixlen if endpoint in named else 32, given.gateway, given.vlan, not given.mac
        )
        for endpoint, given in fabric.attachments().items()
    }
    dotted = {node: str(IPv4Address(address)) for node, address in addresses.items()}
    return replace(plan, addresses=dotted, macs=_macs(fabric, addresses), interfaces=interfaces)


def _addresses(topology: Topology, named: dict[str, IPv4Interface]) -> dict[str, int]:
    bits = block_bits(topology)
    taken: set[int] = set()
    for subnet in {address.network for address in named.values()}:
        taken.update(range(int(subnet.network_address) >> bits, (int(subnet.broadcast_address) >> bits) + 1))
    usual = {switch: (FIRST_ADDRESS >> bits) + index for index, switch in enumerate(topology.switches)}
    spare = _spare_blocks(bits, taken | set(usual.values()))
    blocks: dict[str, int] = {}
    places = dict.fromkeys(topology.switches, 0)
    addresses = {}
    for node in (*topology.switches, *topology.fabric.endpoints):
        home = topology.home(node)
        places[home] += 1
        if node in named:
            addresses[node] = int(named[node])
            continue
        if home not in blocks:
            blocks[home] = next(spare) if usual[home] in taken else usual[home]
        addresses[node] = (blocks[home] << bits) + places[home]
    return addresses


def _spare_blocks(bits: int, taken: set[int]) -> Iterator[int]:
    for pool in _POOLS:
        first = int(pool.network_address) >> bits
        yield from (block for block in range(first, first + (pool.num_addresses >> bits)) if block not in taken)
    pools = ", ".join(map(str, _POOLS))
    raise InputError(f"the fabric's subnets leave no room in {pools} for the other nodes: give every node an address")


def _macs(fabric: Fabric, addresses: dict[str, int]) -> dict[str, str]:
    """Those that are named, and a substitute for each that would follow from an address, but is another node's."""
    given = {switch.name: switch.mac for switch in fabric.switches}
    given |= {endpoint: attachment.mac for endpoint, attachment in fabric.attachments().items()}
    macs = {node: mac for node, mac in given.items() if mac}
    taken = {int(mac.replace(":", ""), 16) for mac in macs.values()}
    for node, address in addresses.items():
        mac = wire.mac_of(address)
        while node not in macs and mac in taken:
            mac += _NEXT_LOCAL_MAC
        if mac != wire.mac_of(address):
            macs[node] = format_mac(mac)
    return macs
