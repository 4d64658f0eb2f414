"""Gives both ends of each tree edge a UDP source port with which ECMP follows the edge's path."""

from __future__ import annotations

from dataclasses import replace

from epic.ir import ecmp
from epic.ir.plan import Edge, Plan, Tree
from epic.ir.types import Mode
from epic.lower.context import Context


def pin_edges(plan: Plan, context: Context) -> Plan:
    def pin_tree(tree: Tree) -> Tree:
        modes = tree.modes

        def port(path: tuple[str, ...]) -> int:
            # A P4 aggregator names its egress port itself. Hosts and engines are routed from the start.
            hashed = path if modes.get(path[0], Mode.TERMINATED) is Mode.TERMINATED else path[1:]
            return ecmp.pin(context.topology, hashed, plan.address(path[0]), plan.address(path[-1]))

        def pin(edge: Edge) -> Edge:
            return replace(edge, child_source_port=port(edge.path), parent_source_port=port(edge.path[::-1]))

        return replace(tree, edges=tuple(map(pin, tree.edges)))

    return replace(plan, groups=tuple(replace(group, trees=tuple(map(pin_tree, group.trees))) for group in plan.groups))
