"""Finds an aggregation tree for each group in the fabric's graph."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from epic.errors import SourceError
from epic.ir.plan import Aggregator, Edge, GroupPlan, Plan, Tree
from epic.ir.topology import Topology
from epic.ir.types import Mode, SwitchKind
from epic.lower.context import Context


def find_trees(plan: Plan, context: Context) -> Plan:
    load: Counter[str] = Counter()
    groups = []
    for group in plan.groups:
        tree = _find(group, context, load)
        load.update(node.switch for node in tree.aggregators)
        groups.append(replace(group, trees=(tree,)))
    return replace(plan, groups=tuple(groups))


def _find(group: GroupPlan, context: Context, load: Counter[str]) -> Tree:
    topology, span = context.topology, context.program.group_spans[group.name]
    if context.mode not in (Mode.AUTO, Mode.TRANSLATED):
        raise SourceError(span, f"no switch here offers {context.mode} mode", "use --mode translated")
    reachable = topology.distances(topology.home(group.hosts[0]))
    for host in group.hosts:
        if topology.home(host) not in reachable:
            raise SourceError(span, f"no path joins '{group.hosts[0]}' and '{host}'", "link their switches")
    modes = {name: Mode.TRANSLATED for name in reachable if topology.switches[name].kind is SwitchKind.BMV2}
    if not modes:
        raise SourceError(span, f"no switch that '{group.name}' reaches can aggregate", "use --target bmv2")
    distances = [topology.distances(home) for home in dict.fromkeys(map(topology.home, group.hosts))]

    def remoteness(switch: str) -> tuple[int, int, int]:
        hops = [distance[switch] for distance in distances]
        return max(hops), sum(hops), load[switch]

    return grow_tree(topology, group.hosts, min(modes, key=remoteness), modes, load)


def grow_tree(
    topology: Topology, hosts: tuple[str, ...], root: str, modes: dict[str, Mode], load: Counter[str]
) -> Tree:
    """Joins the hosts to the root by shortest paths, aggregating wherever paths meet on a switch in `modes`."""
    distance = topology.distances(root)
    toward_root = {host: topology.home(host) for host in hosts}
    level: dict[str, None] = {}
    for hops in range(max(distance[toward_root[host]] for host in hosts), 0, -1):
        level |= {toward_root[host]: None for host in hosts if distance[toward_root[host]] == hops}
        options = {switch: [peer for peer in topology.graph[switch] if distance[peer] < hops] for switch in level}
        popularity = Counter(peer for peers in options.values() for peer in peers)
        for switch, peers in options.items():
            # Paths that meet early use fewer links.
            toward_root[switch] = min(peers, key=lambda peer: (peer not in modes, -popularity[peer], load[peer]))
        level = {toward_root[switch]: None for switch in level}

    streams = Counter(toward_root[host] for host in hosts)
    aggregating = []
    for switch in sorted(toward_root.keys() - set(hosts), key=lambda name: (-distance[name], name)):
        merges = switch in modes and streams[switch] > 1
        if merges:
            aggregating.append(switch)
        streams[toward_root[switch]] += 1 if merges else streams[switch]
    aggregating = [root, *sorted(aggregating, key=lambda name: distance[name])]

    def edge_from(node: str) -> Edge:
        path = [node, toward_root[node]]
        while path[-1] not in aggregating:
            path.append(toward_root[path[-1]])
        return Edge(tuple(path))

    aggregators = tuple(Aggregator(switch, modes[switch]) for switch in aggregating)
    return Tree(aggregators, tuple(map(edge_from, (*aggregating[1:], *hosts))))
