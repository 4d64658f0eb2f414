"""Fits a tree's payload to the MTU and its window to the round trip and to the memory that is left."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from epic.ir import memory, wire
from epic.ir.memory import Footprint
from epic.ir.plan import Aggregator, Tree
from epic.ir.program import Group
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.ir.units import format_size
from epic.lower import timing
from epic.targets.interface import ACKS_PER_WINDOW, TreeNode, tree_nodes
from epic.targets.registry import capacity_of, target_of

_LEAST_REDUCER_WINDOW = 32
"""Less than a switch's, since all children's windows wait in one queue. Still less starves software hosts."""


class Infeasible(Exception):
    """Why something cannot be done in the switches, and what would help."""

    def __init__(self, reason: str, hint: str) -> None:
        super().__init__(reason)
        self.reason, self.hint = reason, hint


def fit_tree(
    tree: Tree,
    group: Group,
    topology: Topology,
    used: Mapping[str, Footprint],
    exchanges: bool = False,
    claimants: Mapping[str, int] | None = None,
) -> Tree:
    """The tree with its payload, its window and its place in each switch's memory.

    It leaves as much for each of the other `claimants` of a switch.
    """
    children = tree.children()
    for node in tree.aggregators:
        most = target_of(topology.devices[node.switch]).capabilities.children_in(node.mode)
        if len(children[node.switch]) > most:
            raise Infeasible(
                f"'{node.switch}' takes at most {most} children in {node.mode} mode", "add a tier of switches"
            )
    tree = replace(tree, payload=_payload(tree, group, topology))
    tree = replace(tree, aggregators=tuple(_with_pipes(node, topology) for node in tree_nodes(tree)))
    able = all(target_of(topology.devices[name]).capabilities.exchanges for name in tree.modes)
    tree = replace(tree, exchanges=exchanges and able and tree.payload % wire.EXCHANGE_UNIT == 0)
    tree = replace(tree, window=group.window or ideal_window(tree, topology))
    while True:
        needs = memory.footprints(tree)
        ends = {name: used[name].plus(need.times((claimants or {}).get(name, 1))) for name, need in needs.items()}
        full = [name for name, end in ends.items() if not end.fits(capacity_of(topology.devices[name]))]
        if not full:
            break
        if group.window or tree.window == 1:
            reason = f"'{full[0]}' has no room for the {format_size(needs[full[0]].size)} of group '{group.name}'"
            raise Infeasible(reason, "give the switch more memory, or the group a smaller window or payload")
        tree = replace(tree, window=tree.window // 2)
    starts = ((node, used[node.switch]) for node in tree.aggregators)
    placed = (replace(node, first_slot=at.slots, first_cell=at.words, first_arrival=at.arrivals) for node, at in starts)
    return replace(tree, aggregators=tuple(placed))


def _with_pipes(node: TreeNode, topology: Topology) -> Aggregator:
    return replace(
        node.aggregator, pipe_children=target_of(topology.devices[node.switch]).pipe_children(topology, node)
    )


def _payload(tree: Tree, group: Group, topology: Topology) -> int:
    mtu = min(topology.path_mtu(edge.parent, edge.child) for edge in tree.edges)
    limits = {f"an MTU of {mtu}": wire.payload_for_mtu(mtu)}
    limits |= {f"'{name}'": target_of(topology.devices[name]).capabilities.largest_payload for name in tree.modes}
    tightest = min(limits, key=limits.__getitem__)
    if group.payload and group.payload > limits[tightest]:
        raise Infeasible(
            f"a payload of {group.payload} bytes does not fit {tightest}", f"use {limits[tightest]} or less"
        )
    return group.payload or limits[tightest]


def ideal_window(tree: Tree, topology: Topology) -> int:
    pace = timing.TreeTiming(replace(tree, payload=tree.payload // 2) if tree.exchanges else tree, topology)
    if tree.aggregators[0].mode is Mode.TRANSLATED:
        # One ACK answers several steps, so the first of them holds its place for longer than a round trip.
        return timing.window_for(pace.round_trip * ACKS_PER_WINDOW / (ACKS_PER_WINDOW - 1), pace.step)
    # Where a loss stalls one link, the others go on only as far as the window reaches beyond the round trip.
    least = timing.MIN_WINDOW if tree.root in topology.switches else _LEAST_REDUCER_WINDOW
    return timing.window_for(2 * pace.round_trip, pace.step, least)
