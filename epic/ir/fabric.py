"""The physical network: hosts, switches and the links between their ports."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from epic.ir.cpu import IDEAL, Cpu

MAX_HOSTS = 65536
MAX_SWITCHES = 4096
MAX_LINKS = 262144
MAX_PORTS = 509  # v1model numbers ports in 9 bits; 0 is unused, 510 is the switch's processor and 511 drops.
MAX_VLAN = 4094
RATE_TOPIC = "rate"
REDUCER = "reducer"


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
    address: str = ""
    mac: str = ""
    """Both are empty unless the fabric names them."""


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
class Attachment:
    """What a fabric says of a host's end of a link. An empty field is chosen by the compiler, or learnt."""

    address: str = ""
    """With the length of its subnet's prefix, such as 192.0.2.10/24."""
    gateway: str = ""
    mac: str = ""
    vlan: int = 0
    """0 for untagged."""


@dataclass(frozen=True)
class Link:
    a: str
    a_port: int
    b: str
    b_port: int
    wire: Wire
    attachment: Attachment | None = None


@dataclass(frozen=True)
class Nic:
    """A host's second or later link, as a node of its own. The first goes by the host's name."""

    name: str
    host: str


@dataclass(frozen=True)
class StatedCpu:
    hosts: tuple[str, ...]
    """Or reducers."""
    cpu: Cpu


@dataclass(frozen=True)
class Fabric:
    name: str
    hosts: tuple[str, ...]
    switches: tuple[Switch, ...]
    links: tuple[Link, ...]
    assumptions: tuple[str, ...] = ()
    """What an imported file left open and how it was settled, each as `topic: text`."""
    reducers: tuple[Switch, ...] = ()
    """Servers that aggregate for others. Like hosts, they never forward, but they hold no rank."""
    nics: tuple[Nic, ...] = ()
    cpus: tuple[StatedCpu, ...] = ()
    default_cpu: Cpu = IDEAL
    """Of the hosts that state none. Predictions and the simulator go by it, but the compiler's choices do not."""

    @property
    def endpoints(self) -> tuple[str, ...]:
        """The nodes that are not switches. Each has an address, on one link."""
        return (*self.hosts, *(each.name for each in self.reducers), *(nic.name for nic in self.nics))

    def attachments(self) -> dict[str, Attachment]:
        """By endpoint, for those whose link has one. It holds once each NIC is a node."""
        switches = {switch.name for switch in self.switches}
        return {link.b if link.a in switches else link.a: link.attachment for link in self.links if link.attachment}

    def with_nics(self) -> Fabric:
        """Makes a node of each link that a host has beyond its first. Without that, such links go unused."""
        hosts, counts = set(self.hosts), Counter[str]()
        taken = {*self.endpoints, *(switch.name for switch in self.switches)}
        links, nics = [], list(self.nics)
        for link in self.links:
            host = link.a if link.a in hosts else link.b
            if host in hosts and counts[host]:
                name = f"{host}.nic{counts[host]}"
                while name in taken:
                    name += "_"
                nics.append(Nic(name, host))
                link = replace(link, a=name) if link.a == host else replace(link, b=name)
            counts[host] += 1
            links.append(link)
        return replace(self, links=tuple(links), nics=tuple(nics))

    @property
    def servers(self) -> tuple[str, ...]:
        """The hosts and the reducers."""
        return (*self.hosts, *(each.name for each in self.reducers))

    def with_cpu(self, cpu: Cpu) -> Fabric:
        """As if every host and reducer stated this one."""
        return replace(self, cpus=(StatedCpu(self.servers, cpu),))

    def with_rate(self, rate: float) -> Fabric:
        links = tuple(replace(link, wire=replace(link.wire, rate=rate)) for link in self.links)
        still_true = tuple(each for each in self.assumptions if not each.startswith(f"{RATE_TOPIC}:"))
        return replace(self, links=links, assumptions=still_true)
