"""A flow: the fields that switches hash, and where it enters and leaves the fabric."""

from __future__ import annotations

from ipaddress import IPv4Address
from typing import NamedTuple

TCP, UDP = 6, 17
PROTOCOLS = {"icmp": 1, "tcp": TCP, "udp": UDP}
MAX_FLOWS = 200_000


class FiveTuple(NamedTuple):
    source: int
    destination: int
    protocol: int
    source_port: int = 0
    destination_port: int = 0

    @property
    def has_ports(self) -> bool:
        return self.protocol in (TCP, UDP)

    @property
    def protocol_name(self) -> str:
        return next((name for name, number in PROTOCOLS.items() if number == self.protocol), str(self.protocol))

    def __str__(self) -> str:
        ends = ((self.source, self.source_port), (self.destination, self.destination_port))
        source, destination = (f"{dotted(at)}:{port}" if self.has_ports else dotted(at) for at, port in ends)
        return f"{self.protocol_name} {source} > {destination}"


class Place(NamedTuple):
    """Where an address is."""

    node: str
    port: int = 0
    """The one by which it sends; 0 if it is a switch that has to be asked."""


class Flow(NamedTuple):
    key: FiveTuple
    source: Place
    destination: str
    """The node that has the address; empty if none is known to."""
    size: int = 0
    """Bytes."""
    name: str = ""


class Workload(NamedTuple):
    flows: list[Flow]
    notes: list[str]
    """What was left out or assumed."""


def dotted(address: int) -> str:
    return str(IPv4Address(address))
