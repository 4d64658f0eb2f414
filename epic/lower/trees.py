"""The shapes that a group's aggregation tree could have, given the mode that each capable switch would run in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from epic.ir.capabilities import can_nest
from epic.ir.plan import Aggregator, Edge, Tree
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.lower.paths import LinkLoad
from epic.lower.timing import link_seconds, tree_hops
from epic.targets.registry import target_of

Modes = Mapping[str, Mode]
_PARENTS_TRIED = 16


def spanning_trees(topology: Topology, hosts: Sequence[str], modes: Modes, used: Counter[str]) -> Iterator[Tree]:
    """The tree of shortest paths; and if that crowds some link, one that spreads out over switches further away.

    `used` counts the trees that each switch has already, to break ties.
    """
    distances = [topology.distances(home) for home in dict.fromkeys(map(topology.home, hosts))]
    has_translated = Mode.TRANSLATED in modes.values()

    def remoteness(switch: str) -> tuple[int, int, int]:
        hops = [distance[switch] for distance in distances]
        return max(hops), sum(hops), used[switch]

    root = min((name for name, mode in modes.items() if mode is Mode.TRANSLATED or not has_translated), key=remoteness)
    tree = _assemble(topology, root, _shortest_paths(topology, hosts, root, modes, used), modes)
    yield tree
    unavoidable = max(8 / topology.uplink(host).wire.rate for host in hosts)
    if max(link_seconds(tree_hops(tree), topology).values()) > unavoidable:
        yield _assemble(topology, root, _spread_out(topology, hosts, root, modes), modes)


def rack_trees(topology: Topology, hosts: Sequence[str], modes: Modes) -> list[Tree]:
    """A tree for each capable switch that several of the hosts hang on."""
    return [
        Tree((Aggregator(rack, modes[rack]),), tuple(Edge((host, rack)) for host in members))
        for rack, members in topology.racks(hosts).items()
        if rack in modes and len(members) > 1
    ]


def reducer_tree(topology: Topology, hosts: Sequence[str], reducer: str) -> Tree:
    return _assemble(topology, reducer, dict.fromkeys(hosts, reducer), {reducer: Mode.TERMINATED})


def _shortest_paths(
    topology: Topology, hosts: Sequence[str], root: str, modes: Modes, used: Counter[str]
) -> dict[str, str]:
    """Each node's parent, if hosts go straight to the root and are aggregated wherever their paths meet."""
    distance, racks = topology.distances(root), topology.racks(hosts)
    toward_root = {host: topology.home(host) for host in hosts}
    level: dict[str, None] = {}
    for hops in range(max(distance[rack] for rack in racks), 0, -1):
        level |= {rack: None for rack in racks if distance[rack] == hops}
        options = {switch: [peer for peer in topology.adjacent[switch] if distance[peer] < hops] for switch in level}
        popularity = Counter(peer for peers in options.values() for peer in peers)
        for switch, peers in options.items():
            # Paths that meet early use fewer links.
            toward_root[switch] = min(peers, key=lambda peer: (peer not in modes, -popularity[peer], used[peer]))
        level = {toward_root[switch]: None for switch in level}

    streams, merging = Counter(map(topology.home, hosts)), []
    for switch in sorted(toward_root.keys() - set(hosts), key=lambda name: (-distance[name], name)):
        merges = switch in modes and streams[switch] > 1
        if merges:
            merging.append(switch)
        streams[toward_root[switch]] += 1 if merges else streams[switch]
    parents: dict[str, str] = {}
    for node in (*reversed(merging), *hosts):
        parent = toward_root[node]
        while parent != root and parent not in parents:
            parent = toward_root[parent]
        if node not in modes or can_nest(modes[node], modes[parent]):
            parents[node] = parent
    return parents


def _spread_out(topology: Topology, hosts: Sequence[str], root: str, modes: Modes) -> dict[str, str]:
    """Hangs capable racks, then the other hosts, each on the switch that it reaches by the least busy links."""
    racks, load, distance = topology.racks(hosts), LinkLoad(topology), topology.distances(root)
    unavoidable = max(1 / topology.uplink(host).wire.rate for host in hosts)
    parents: dict[str, str] = {}
    depth, children = {root: 0}, Counter[str]()

    def hang(node: str) -> None:
        hops = topology.distances(topology.home(node))
        able = [
            name
            for name in depth
            if (node not in modes or can_nest(modes[node], modes[name]))
            and children[name] < target_of(topology.switches[name]).capabilities.children_in(modes[name])
        ] or [root]
        # Weighing every switch would take too long in a large fabric. These are the nearest and the least busy.
        near = sorted(able, key=lambda name: depth[name] + hops[name])[:_PARENTS_TRIED]
        idle = sorted(able, key=lambda name: (children[name] - len(racks.get(name, ())), depth[name]))[:_PARENTS_TRIED]
        routes = {name: load.lightest_path(node, name) for name in dict.fromkeys(near + idle)}
        parent = min(routes, key=lambda name: (max(routes[name].busiest, unavoidable), depth[name] + hops[name]))
        load.add(Edge(routes[parent].path, cables=routes[parent].cables).hops)
        parents[node] = parent
        children[parent] += 1
        if node in modes:
            depth[node] = depth[parent] + hops[parent]

    for rack in sorted((rack for rack in racks if rack in modes), key=distance.__getitem__):
        if rack != root:
            hang(rack)
        parents |= dict.fromkeys(racks[rack], rack)
        children[rack] += len(racks[rack])
    for host in (host for host in hosts if host not in parents):
        hang(host)
    return parents


def _assemble(topology: Topology, root: str, parents: dict[str, str], modes: Modes) -> Tree:
    """`parents` lists each switch before its children."""
    load, edges = LinkLoad(topology), []
    for node, parent in parents.items():
        _, path, cables = load.lightest_path(node, parent)
        edges.append(Edge(path, cables=cables))
        load.add(edges[-1].hops)
    switches = [root, *(node for node in parents if node in modes)]
    return Tree(tuple(Aggregator(switch, modes[switch]) for switch in switches), tuple(edges))
