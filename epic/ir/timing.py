"""How long packets take on a tree."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

from epic.ir import wire
from epic.ir.plan import Tree
from epic.ir.topology import Topology

SWITCH_LATENCY = 400e-9
"""Seconds from the last bit in to the first bit out, as the simulator and the window both assume."""


def round_trip(tree: Tree, topology: Topology) -> float:
    """From the furthest host to the root and back, for a full packet on idle links."""
    to_root = {tree.root: 0.0}
    children = tree.children()
    for aggregator in tree.aggregators:
        for edge in children[aggregator.switch]:
            to_root[edge.child] = to_root[edge.parent] + sum(
                link.delay + wire.packet_seconds(tree.payload, link.rate) + SWITCH_LATENCY
                for link in topology.wires(edge.path)
            )
    return 2 * max(to_root.values())


def step_seconds(tree: Tree, topology: Topology) -> float:
    """How long one step occupies the busiest link. Edges that share a link take turns."""
    sharing = Counter(hop for edge in tree.edges for hop in pairwise(edge.path))
    return max(
        edges * wire.packet_seconds(tree.payload, topology.port(*hop).wire.rate) for hop, edges in sharing.items()
    )


def retransmit_timeout(tree: Tree, topology: Topology) -> float:
    """Long enough for a whole window to be answered."""
    return 2 * round_trip(tree, topology) + tree.window * step_seconds(tree, topology)
