"""What runs behind a switch's processor port. Each class has the field names of a struct in libepic/processor/."""

from __future__ import annotations

from dataclasses import dataclass

from epic.ir import tofino, wire
from epic.ir.host import Connection, child_end
from epic.ir.plan import GroupPlan, Plan, Tree
from epic.ir.timing import TreeTiming
from epic.ir.topology import Topology
from epic.ir.types import Mode

BLANKS_PER_BATCH = 32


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


IDLE = ProcessorConfig(GeneratorConfig(0, 0, 0, 0, 0, ()), 0, ())


def processor_configs(plan: Plan, topology: Topology) -> dict[str, ProcessorConfig]:
    """For each switch that has an augmented or a terminated tree."""
    engines: dict[str, list[EngineConfig]] = {}
    timeouts: dict[str, dict[int, int]] = {}
    for group in plan.groups:
        for tree in group.trees:
            for switch, engine in _as_engines(plan, group, tree, topology).items():
                if tree.modes[switch] is Mode.TERMINATED:
                    engines.setdefault(switch, []).append(engine)
                else:
                    ends = (edge.connection for edge in engine.edges)
                    timeouts.setdefault(switch, {}).update({end.qpn: end.retransmit_ns for end in ends})
    configs = {}
    for switch in (name for name in topology.switches if name in engines or name in timeouts):
        address, ticked, own = plan.address(switch), timeouts.get(switch, {}), tuple(engines.get(switch, ()))
        period = max(ticked.values(), default=0)
        numbered = tofino.PAYLOAD if topology.switches[switch].kind in tofino.CHIPS else 0
        generator = GeneratorConfig(
            wire.mac_of(address), period, address, BLANKS_PER_BATCH, len(ticked), tuple(ticked), numbered
        )
        configs[switch] = ProcessorConfig(generator, len(own), own)
    return configs


def _as_engines(plan: Plan, group: GroupPlan, tree: Tree, topology: Topology) -> dict[str, EngineConfig]:
    """The connections of each switch that is an RC peer."""
    timing, positions, children = TreeTiming(tree, topology), tree.positions(), tree.children()
    upward, configs = {edge.child: edge for edge in tree.edges}, {}
    for switch in (node.switch for node in tree.aggregators if node.mode is not Mode.TRANSLATED):
        edges = []
        for edge in children[switch]:
            ends = edge.parent_qpn, plan.address(edge.child), edge.child_qpn, edge.parent_source_port
            connection = Connection(*ends, tree.payload, tree.window, timing.timeout_ns(edge))
            edges.append(EngineEdge(connection, positions[edge.child][0], positions[edge.child][-1]))
        if switch in upward:
            edges.append(EngineEdge(child_end(plan, tree, upward[switch], timing), 0, 0))
        address, counts = plan.address(switch), (len(children[switch]), int(switch in upward))
        configs[switch] = EngineConfig(
            wire.mac_of(address), address, group.first_psn, *counts, tuple(edges), group.traffic.traffic_class
        )
    return configs
