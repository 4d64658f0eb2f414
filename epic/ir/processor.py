"""What runs behind a switch's processor port. Each class has the field names of a struct in libepic/processor/."""

from __future__ import annotations

from dataclasses import dataclass

from epic.ir.host import Connection


@dataclass(frozen=True)
class EngineEdge:
    connection: Connection
    first_position: int
    last_position: int


@dataclass(frozen=True)
class EngineConfig:
    mac: int
    address: int
    first_psn: int
    children: int
    has_parent: int
    edges: tuple[EngineEdge, ...]
    traffic_class: int = 0
    parent_takes_headers: int = 0
    gateway_mac: int = 0


@dataclass(frozen=True)
class GeneratorConfig:
    mac: int
    period_ns: int
    address: int
    batch: int
    count: int
    qpns: tuple[int, ...]
    numbered_bytes: int = 0


@dataclass(frozen=True)
class ProcessorConfig:
    generator: GeneratorConfig
    engine_count: int
    engines: tuple[EngineConfig, ...]

    @property
    def longest_timeout_ns(self) -> int:
        timeouts = (edge.connection.retransmit_ns for engine in self.engines for edge in engine.edges)
        return max(self.generator.period_ns, max(timeouts, default=0))


@dataclass(frozen=True)
class EndpointConfig:
    """A `roce_endpoint` of libepic/io/. Only a reducer has an address."""

    owner: str
    mtu_needed: int
    slots: int
    address: int = 0
    gateway: int = 0
    mac: int = 0
    gateway_mac: int = 0
    timeout_ns: int = 0
    subnet_mask: int = 0


@dataclass(frozen=True)
class NodeConfig:
    endpoint: EndpointConfig
    processor: ProcessorConfig
    threads: int = 1


IDLE = ProcessorConfig(GeneratorConfig(0, 0, 0, 0, 0, ()), 0, ())
