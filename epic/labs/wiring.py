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


def is_internal(a: str, b: str) -> bool:
    return a.endswith(_SUFFIX) or b.endswith(_SUFFIX)


def with_processors(topology: Topology, switches: Iterable[str]) -> Fabric:
    fabric = topology.fabric
    links = [Link(name, wire.PROCESSOR_PORT, processor_of(name), 1, topology.processor_wire(name)) for name in switches]
    return replace(fabric, hosts=(*fabric.hosts, *(link.b for link in links)), links=(*fabric.links, *links))
