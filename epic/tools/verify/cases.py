"""What to check of a plan: which calls, on which of a group's hosts, and how many packets each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

from msgspec import Meta

from epic.emit.bundle import Bundle
from epic.ir.plan import CollectivePlan, GroupPlan
from epic.ir.topology import Topology
from epic.ir.types import Algorithm
from epic.ir.wire import EXCHANGE_UNIT
from epic.support.errors import InputError
from epic.targets.registry import target_of

MAX_RANKS, MAX_PACKETS, MAX_WINDOW = 8, 32, 8
BESIDE = "+"
"""Joins the names of two collectives that share their steps."""


@dataclass(frozen=True)
class Size:
    ranks: int | None = None
    """None for the fewest that have every kind of switch and edge in the plan."""
    window: int = 2
    """At most. Neither it nor the payload is ever larger than in the plan."""
    packets: int | None = None
    """Of each collective. None for the fewest with which the calls together reuse a slot."""
    payload: int = 32
    least_nodes: int = 3
    """If `ranks` is None: ranks and aggregating switches, at least one, together."""


@dataclass(frozen=True)
class Case:
    """Calls that some hosts of a group make back to back. With the plan, this determines the instance."""

    group: str
    hosts: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_RANKS)]
    calls: Annotated[tuple[tuple[str, Algorithm], ...], Meta(min_length=1)]
    window: Annotated[int, Meta(ge=1, le=MAX_WINDOW)]
    packets: Annotated[int, Meta(ge=1, le=MAX_PACKETS)]
    payload: Annotated[int, Meta(ge=8, le=4096, multiple_of=8)]


def list_cases(bundle: Bundle, size: Size, names: Sequence[str] = ()) -> list[Case]:
    """The named collectives in one case; or else all, in pairs. Each algorithm of a collective counts as one."""
    chosen = bundle.plan.collectives_named(names)
    if not chosen:
        raise InputError("there is no collective to check")
    cases = []
    for group in bundle.plan.groups:
        calls = list(calls_of([each for each in chosen if each.spec.group == group.name]))
        per_case = max(1, len(calls)) if names else 2
        for part in (calls[at : at + per_case] for at in range(0, len(calls), per_case)):
            hosts = _choose_hosts(bundle, group, {algorithm for _, algorithm in part}, size)
            window = min([size.window, *(tree.window for tree in group.trees)])
            packets = size.packets or 2 * window // len(part) + 1
            has_exchange = any(BESIDE in name for name, _ in part)
            payload = size.payload + -size.payload % EXCHANGE_UNIT if has_exchange else size.payload
            cases.append(Case(group.name, hosts, tuple(part), window, packets, payload))
    return cases


def calls_of(collectives: Sequence[CollectivePlan]) -> Iterator[tuple[str, Algorithm]]:
    """Two that share their steps make one call. Either is checked alone if it is named without the other."""
    names = {each.spec.name for each in collectives}
    for each in collectives:
        if each.exchange and each.spec.overlaps in names:
            if each.spec.kind.scatters:
                yield each.spec.name + BESIDE + each.spec.overlaps, Algorithm.TREE
            continue
        yield from dict.fromkeys((each.spec.name, choice.algorithm) for choice in each.choices)


def _choose_hosts(bundle: Bundle, group: GroupPlan, algorithms: set[Algorithm], size: Size) -> tuple[str, ...]:
    """Each next host is the one that brings the most kinds of edge, and then the one in the emptiest rack and pipe."""
    above = _switches_above(group) if any(algorithm.uses_switches for algorithm in algorithms) else {}
    modes = group.modes
    # Switches are alike if their mode and their P4 are.
    kinds = {
        host: [(modes[each], bundle.files.get(f"switch/{each}.p4")) for each in above.get(host, ())]
        for host in group.hosts
    }
    traits = {host: set(pairwise(["host", *kinds[host], "top"])) for host in group.hosts}
    topology = Topology(bundle.plan.fabric)
    racks = {host: topology.home(host) for host in group.hosts}
    pipes = {host: _pipe(topology, host) for host in group.hosts}
    is_hybrid = any(algorithm.is_hybrid for algorithm in algorithms)
    chosen: list[str] = []
    covered: set[object] = set()

    def merit(host: str) -> tuple[int, int, int]:
        mates = sum(racks[other] == racks[host] for other in chosen)
        # A hybrid shows all its parts only with a rank that is not a leader, and with two that are.
        follows = is_hybrid and host in above and mates == 1 and len(set(map(racks.get, chosen))) == len(chosen) > 1
        return len(traits[host] - covered) + follows, -mates, -sum(pipes[other] == pipes[host] for other in chosen)

    while len(chosen) < min(len(group.hosts), size.ranks or MAX_RANKS):
        best = max((host for host in group.hosts if host not in chosen), key=merit)
        switches = {switch for host in chosen for switch in above.get(host, ())}
        is_large = len(chosen) >= 2 and len(chosen) + max(1, len(switches)) >= size.least_nodes
        if not size.ranks and is_large and not merit(best)[0]:
            break
        chosen.append(best)
        covered |= traits[best]
    return tuple(host for host in group.hosts if host in chosen)


def _pipe(topology: Topology, host: str) -> tuple[str, int]:
    link = topology.uplink(host)
    return link.peer, target_of(topology.switches[link.peer]).pipe_of(topology, link.peer, link.peer_port)


def _switches_above(group: GroupPlan) -> dict[str, list[str]]:
    """For each host that has a tree, from its parent to the root."""
    above: dict[str, list[str]] = {}
    for tree in group.trees:
        parents = {edge.child: edge.parent for edge in tree.edges}
        for host in tree.hosts:
            above[host] = [parents[host]]
            while above[host][-1] in parents:
                above[host].append(parents[above[host][-1]])
    return above
