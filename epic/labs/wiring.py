"""In a lab, a switch's processor is one more node, on a link of its own."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from epic.ir import wire
from epic.ir.fabric import Fabric, Link
from epic.ir.topology import Topology

_SUFFIX = "'s processor"  # No node of a fabric can have such a name.


def processor_of(switch: str) -> str:
    return switch + _SUFFIX


def processor_node(topology: Topology, device: str) -> str:
    """A reducer is its own."""
    return processor_of(device) if device in topology.switches else device


def is_internal(a: str, b: str) -> bool:
    return a.endswith(_SUFFIX) or b.endswith(_SUFFIX)


def with_processors(topology: Topology, devices: Iterable[str]) -> Fabric:
    fabric, switches = topology.fabric, (name for name in devices if name in topology.switches)
    links = [Link(name, wire.PROCESSOR_PORT, processor_of(name), 1, topology.processor_wire(name)) for name in switches]
    return replace(fabric, hosts=(*fabric.hosts, *(link.b for link in links)), links=(*fabric.links, *links))


def with_one_port_each(fabric: Fabric) -> Fabric:
    """For the labs in which each NIC of a host is a node, with only a port 1."""
    nics = {nic.name for nic in fabric.nics}

    def renumbered(link: Link) -> Link:
        return replace(link, a_port=1) if link.a in nics else replace(link, b_port=1) if link.b in nics else link

    return replace(fabric, links=tuple(map(renumbered, fabric.links))) if nics else fabric
