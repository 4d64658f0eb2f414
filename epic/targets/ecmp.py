"""The emitted P4's choice among equal-cost ports, so that the compiler can foresee and steer it."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterable, Sequence

from epic.ir import wire
from epic.ir.topology import Cables, Topology, hops_of, shortest_form
from epic.targets.registry import target_of

_FLOW = struct.Struct("!IIBHH")
_UDP = 17

Egress = tuple[str, int]
"""One direction of a link: a node, and the port by which it sends."""


def salt(switch: str) -> int:
    return zlib.crc32(switch.encode()) | 1


def flow_hash(source: int, destination: int, source_port: int, port: int = wire.ROCE_PORT, protocol: int = _UDP) -> int:
    return zlib.crc32(_FLOW.pack(source, destination, protocol, source_port, port))


def choose(flow: int, switch_salt: int, hops: int) -> int:
    """The index of the port that a flow takes."""
    return ((flow * switch_salt & 0xFFFFFFFF) >> 16) * hops >> 16


def trace(topology: Topology, source: str, destination: str, flow: int) -> tuple[str, ...]:
    return trace_cables(topology, source, destination, flow)[0]


def trace_cables(topology: Topology, source: str, destination: str, flow: int) -> tuple[tuple[str, ...], Cables]:
    path = [source] if source in topology.switches else [source, topology.home(source)]
    cables = [0] * (len(path) - 1)
    while (node := path[-1]) != destination:
        ports = topology.ports_toward(node, destination)
        port = ports[target_of(topology.switches[node]).port_index(node, flow, len(ports))]
        path.append(port.peer)
        cables.append(topology.cable(node, port) if len(ports) > 1 else 0)
    return tuple(path), shortest_form(cables)


def follower(
    topology: Topology, path: Sequence[str], source: int, destination: int, cables: Cables = ()
) -> Callable[[int], bool]:
    """Tells whether packets between these addresses follow a shortest path, given their source port."""
    links = ((hop[0], topology.port(*hop).number) for hop in hops_of(path, cables))
    return _follower(topology, links, path[-1], source, destination)


def _follower(
    topology: Topology, links: Iterable[Egress], goal: str, source: int, destination: int
) -> Callable[[int], bool]:
    forks = []
    for node, number in links:
        ports = topology.ports_toward(node, goal) if node in topology.switches else []
        if len(ports) > 1:
            wanted = [port.number for port in ports].index(number)
            forks.append((target_of(topology.switches[node]), node, len(ports), wanted))

    def follows(source_port: int) -> bool:
        flow = flow_hash(source, destination, source_port)
        return all(target.port_index(node, flow, hops) == wanted for target, node, hops, wanted in forks)

    return follows


def steer(topology: Topology, links: Iterable[Egress], goal: str, source: int, destination: int) -> int | None:
    """A source port with which packets on their way to a node take these links, if there is one."""
    return next(filter(_follower(topology, links, goal, source, destination), wire.SOURCE_PORTS), None)


def pin(topology: Topology, path: Sequence[str], source: int, destination: int, cables: Cables = ()) -> int:
    """A source port with which packets between these addresses follow a shortest path; failing that, any."""
    return next(filter(follower(topology, path, source, destination, cables), wire.SOURCE_PORTS), wire.SOURCE_PORTS[0])
