"""The physical network: hosts, switches and the links between their ports."""

from __future__ import annotations

from dataclasses import dataclass, replace

MAX_HOSTS = 65536
MAX_SWITCHES = 4096
MAX_LINKS = 262144
MAX_PORTS = 509  # v1model numbers ports in 9 bits; 0 is unused, 510 is the switch's processor and 511 drops.
RATE_TOPIC = "rate"


@dataclass(frozen=True)
class Switch:
    name: str
    kind: str
    """The name of its target."""
    memory: int
    """Bytes set aside for aggregation; in each pipe, if the target has pipes."""
    pipes: int = 4
    breakout: int = 0
    """How many ports share each cage of the front panel; 0 for as few as will do."""
    loopback: int = 0
    """How many spare ports of each pipe are put in loopback."""


@dataclass(frozen=True)
class Wire:
    """What a link is like, the same in both directions."""

    rate: float = 100e9
    """Bits per second."""
    delay: float = 1e-6
    """Seconds."""
    mtu: int = 9000
    loss: float = 0.0


@dataclass(frozen=True)
class Link:
    a: str
    a_port: int
    b: str
    b_port: int
    wire: Wire


@dataclass(frozen=True)
class Fabric:
    name: str
    hosts: tuple[str, ...]
    switches: tuple[Switch, ...]
    links: tuple[Link, ...]
    assumptions: tuple[str, ...] = ()
    """What an imported file left open and how it was settled, each as `topic: text`."""

    def with_rate(self, rate: float) -> Fabric:
        links = tuple(replace(link, wire=replace(link.wire, rate=rate)) for link in self.links)
        still_true = tuple(each for each in self.assumptions if not each.startswith(f"{RATE_TOPIC}:"))
        return replace(self, links=links, assumptions=still_true)
