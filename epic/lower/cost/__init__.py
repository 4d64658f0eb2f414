"""Predicts how long a collective takes in the simulator. See "The cost model" in docs/design/choosing.md."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from epic.ir.cpu import IDEAL, Cpu
from epic.ir.plan import Choice, GroupPlan, Plan, Ring, Tree
from epic.ir.program import Collective
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, Kind
from epic.lower.cost.hosts import Hosts
from epic.lower.cost.ring import RingCost
from epic.lower.cost.tree import TreeCost
from epic.lower.layouts import Layout


class CostModel:
    def __init__(self, plan: Plan, group: GroupPlan, topology: Topology, cpu_of: Callable[[str], Cpu]) -> None:
        self._plan, self._group, self._topology, self._cpu_of = plan, group, topology, cpu_of
        self._hosts = Hosts(map(cpu_of, group.hosts), group.link_share)
        # By identity, since hashing a large tree takes as long as costing it. The keys are kept alive beside.
        self._trees: dict[int, tuple[Tree, TreeCost]] = {}
        self._rings: dict[int, tuple[Ring, RingCost]] = {}

    def seconds(self, spec: Collective, length: int, choice: Choice, layout: Layout) -> float:
        algorithm = choice.algorithm
        if algorithm is Algorithm.TREE:
            return self._tree(layout.trees[0]).seconds(spec, length, choice)
        ring = self._ring(layout.leaders if algorithm.is_hybrid else self._group.everyone)
        on_hosts = ring.seconds(spec, length, Choice(algorithm) if algorithm.is_hybrid else choice)
        if not algorithm.is_hybrid:
            return on_hosts
        racks, broadcast = list(map(self._tree, layout.trees)), replace(spec, kind=Kind.BROADCAST)
        reduction = max(rack.seconds(spec, length, choice) for rack in racks)
        return reduction + on_hosts + max(rack.seconds(broadcast, length, Choice(algorithm)) for rack in racks)

    def exchange_seconds(
        self, scatter: Collective, length: int, choice: Choice, layout: Layout, gathered: int
    ) -> float:
        """Of a reduce-scatter in the same steps as an allgather of so many bytes from each rank."""
        return self._tree(layout.trees[0]).seconds(scatter, length, choice, gathered)

    def _tree(self, tree: Tree) -> TreeCost:
        if id(tree) not in self._trees:
            reducer = IDEAL if tree.root in self._topology.switches else self._cpu_of(tree.root)
            self._trees[id(tree)] = tree, TreeCost(tree, self._topology, self._hosts, reducer)
        return self._trees[id(tree)][1]

    def _ring(self, ring: Ring) -> RingCost:
        if id(ring) not in self._rings:
            self._rings[id(ring)] = ring, RingCost(self._plan, ring, self._topology, self._group.hosts, self._hosts)
        return self._rings[id(ring)][1]
