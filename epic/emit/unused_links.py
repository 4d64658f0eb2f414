"""The links that could carry a plan's collectives, but do not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from epic.ir.plan import Plan
from epic.ir.topology import Hop, Topology
from epic.ir.types import Algorithm
from epic.lower.timing import tree_hops
from epic.support.phrases import some


def unused_links(plan: Plan) -> list[str]:
    """A sentence for the idle NICs of hosts that take part, and one for cables that idle beside a shared one."""
    topology, sentences = Topology(plan.fabric), []
    if nics := list(_idle_nics(plan, topology)):
        sentences.append(f"No collective uses these links of hosts that take part: {some(nics)}.")
    if cables := list(_idle_cables(plan, topology)):
        sentences.append(f"These links are idle, though trees or rings share a parallel one: {some(cables)}.")
    return sentences


def _idle_nics(plan: Plan, topology: Topology) -> Iterator[str]:
    busy = {each.spec.group for each in plan.collectives}
    used = {endpoint for group in plan.groups if group.name in busy for endpoint in group.hosts}
    for nics in topology.nics.values():
        if used.intersection(nics):
            yield from (_name((nic, topology.home(nic), 0), topology) for nic in nics if nic not in used)


def _idle_cables(plan: Plan, topology: Topology) -> Iterator[str]:
    flows = Counter(_pinned_hops(plan))
    for a, b in sorted({(min(hop[:2]), max(hop[:2])) for hop, count in flows.items() if count > 1}):
        for cable in range(len(topology.parallel(a, b))):
            if not flows[a, b, cable] and not flows[b, a, cable]:
                yield _name((a, b, cable), topology)


def _pinned_hops(plan: Plan) -> Iterator[Hop]:
    """Recursive doubling and flowcells keep to no cable."""
    used = {(each.spec.group, choice.algorithm) for each in plan.collectives for choice in each.choices}
    for group in plan.groups:
        for tree in group.trees:
            yield from tree_hops(tree)
        for ring, algorithm in ((group.everyone, Algorithm.RING), (group.leaders, Algorithm.HYBRID_RING)):
            if (group.name, algorithm) in used and group.traffic.paths == 1:
                yield from ring.hops


def _name(hop: Hop, topology: Topology) -> str:
    port = topology.port(*hop)
    return f"{topology.host_of(hop[0])}:{port.number} -- {port.peer}:{port.peer_port}"
