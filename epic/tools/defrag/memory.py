"""How many of a placement's groups the switches have memory for. Each ring of a segment is one group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from epic.control.manager.policies import Policy
from epic.ir import memory
from epic.ir.plan import Tree
from epic.targets.registry import capacity_of
from epic.tools.cluster.offload import Offload
from epic.tools.cluster.racks import Racks
from epic.tools.defrag.placement import Segment
from epic.tools.defrag.problem import Slots


def wanted(segments: Sequence[Segment]) -> int:
    return sum(segment.rings for segment in segments if len(segment.hosts) > 1)


def admitted(racks: Racks, segments: Sequence[Segment]) -> int:
    """By the real tree search and the spatial policy. Segments inside one rack ask first, since they need least."""
    offload, groups = Offload(racks.topology, Policy.SPATIAL), 0
    for segment in sorted(segments, key=lambda each: len({racks.of[host] for host in each.hosts})):
        for _ in range(wanted([segment])):
            if not offload.request(segment.hosts, _crowds_no_link):
                break
            groups += 1
    return groups


def count_slots(racks: Racks, segments: Sequence[Segment]) -> Slots | None:
    """In units of the largest segment's tree. None if no switch could hold one."""
    largest = max(segments, key=lambda segment: len(segment.hosts))
    tree = next(Offload(racks.topology, Policy.SPATIAL).search(largest.hosts, Counter()), None)
    if tree is None:
        return None
    words = max(need.words for need in memory.footprints(tree).values())
    slots = {name: capacity_of(switch).words // words for name, switch in racks.topology.switches.items()}
    settled: Counter[str] = Counter()
    for segment in segments:
        if len({racks.of[host] for host in segment.hosts}) == 1:
            settled[racks.of[segment.hosts[0]]] += wanted([segment])
    return Slots(slots, sum(each for name, each in slots.items() if name not in racks.hosts), settled)


def _crowds_no_link(tree: Tree) -> bool:
    hops = [hop for edge in tree.edges for hop in pairwise(edge.path)]
    return len(hops) == len(set(hops))
