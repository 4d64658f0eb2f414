"""A placed job's exchanges: a tree for each group that the policy admits, and routed rings for the rest."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from epic.control.manager.policies import Claim, Policy
from epic.ir.plan import Aggregator, Edge, Tree
from epic.lower import timing
from epic.support.errors import InputError
from epic.targets import ecmp
from epic.tools.cluster.colouring import Colouring, Hop
from epic.tools.cluster.offload import Offload
from epic.tools.simulate.fairness import Transfer
from epic.tools.simulate.jobs import Model, Party, Phase, parties
from epic.tools.simulate.network import Network
from epic.tools.simulate.runner import Exchange, Turn
from epic.tools.simulate.scenario import Routing, Scenario, Setup


@dataclass(eq=False)
class Traffic:
    phases: list[list[Exchange]] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    hops: dict[Phase, list[Hop]] = field(default_factory=dict)
    """Those that are coloured."""


@dataclass(eq=False)
class _Ring:
    owner: Traffic
    hops: list[Hop]
    hop_bytes: float
    transfer: Transfer


class Router:
    def __init__(self, setup: Setup, scenario: Scenario, network: Network) -> None:
        self._setup, self._scenario, self._network, self._topology = setup, scenario, network, network.topology
        self._offload = Offload(network.topology, scenario.policy or Policy.SPATIAL)
        self._load: Counter[tuple[str, str]] = Counter()
        # A job's phases never overlap, so they need not keep out of each other's way.
        colours = max(setup.racks.uplinks.values())
        self._colourings = {phase: Colouring(network.topology, colours, self._load) for phase in Phase}
        self._rings: dict[Hop, _Ring] = {}

    def open(self, model: Model, hosts: Sequence[str], chance: random.Random) -> tuple[Traffic, list[Traffic]]:
        """The job's traffic, and that of other jobs whose routes changed to make way for it."""
        traffic, moved = Traffic(), list[Hop]()
        for phase, members in parties(model, self._setup.server).items():
            traffic.phases.append([])
            for number, party in enumerate(members):
                nics = [self._network.nic(hosts[host], nic) for host, nic in party.endpoints]
                hops = [Hop(a, b) for a, b in pairwise([*nics, nics[0]])]
                for hop in hops:
                    hop.path = ecmp.trace(self._topology, hop.source, hop.destination, chance.getrandbits(32))
                ring = self._network.ring([hop.path for hop in hops], party.hop_bytes)
                if phase is Phase.PIPELINE:
                    exchange = Exchange(ring)
                elif self._setup.is_artifact:
                    exchange = self._by_number(traffic, party, nics, number)
                else:
                    exchange = self._by_search(traffic, party, nics, ring)
                traffic.phases[-1].append(exchange)
                if exchange.transfer is ring and self._scenario.routing is Routing.COLOURING:
                    self._rings |= dict.fromkeys(hops, _Ring(traffic, hops, party.hop_bytes, ring))
                    traffic.hops.setdefault(phase, []).extend(hops)
                    moved += (each for hop in hops for each in (hop, *self._colourings[phase].add(hop)))
        return traffic, [each for each in self._follow(moved) if each is not traffic]

    def close(self, traffic: Traffic) -> list[Traffic]:
        for claim in traffic.claims:
            self._offload.give_back(claim)
            self._load.subtract(_links(claim.tree))
        moved = []
        for phase, hops in traffic.hops.items():
            moved += self._colourings[phase].remove(hops)
            for hop in hops:
                del self._rings[hop]
        return self._follow(moved)

    def _follow(self, moved: Iterable[Hop]) -> list[Traffic]:
        rings = dict.fromkeys(self._rings[hop] for hop in moved)
        for ring in rings:
            new = self._network.ring([hop.path for hop in ring.hops], ring.hop_bytes)
            ring.transfer.size, ring.transfer.links, ring.transfer.limit = new.size, new.links, new.limit
        return list(dict.fromkeys(ring.owner for ring in rings))

    def _by_search(self, traffic: Traffic, party: Party, nics: list[str], ring: Transfer) -> Exchange:
        weighed: list[Transfer] = []

        def is_faster(tree: Tree) -> bool:
            weighed.append(self._network.tree(tree, party.payload))
            return weighed[-1].size / weighed[-1].limit < ring.size / ring.limit

        claim = self._offload.request(nics, is_faster) if self._scenario.policy else None
        return self._exchange(traffic, party, ring, Turn(claim, weighed[-1]) if claim else None)

    def _by_number(self, traffic: Traffic, party: Party, nics: list[str], number: int) -> Exchange:
        """The search prefers little-used switches, so giving it distances as usage roots a tree at its own spine."""
        rack = self._topology.home(nics[0])
        spines = self._topology.adjacent[rack] or [rack]
        tree = next(self._offload.search(nics, Counter(self._topology.distances(spines[number % len(spines)]))), None)
        if tree is None:
            raise InputError("the artifact's assumptions need a tree for every group: give the switches more memory")
        claim = self._offload.insist(_on_every_switch(tree)) if self._scenario.policy else None
        granted = Turn(claim, self._network.tree(tree, party.payload)) if claim else None
        return self._exchange(traffic, party, self._network.tree(tree, 2 * party.payload), granted)

    def _exchange(self, traffic: Traffic, party: Party, on_hosts: Transfer, granted: Turn | None) -> Exchange:
        if not granted:
            return Exchange(on_hosts, party.payload)
        traffic.claims.append(granted.claim)
        self._load.update(_links(granted.claim.tree))
        if self._scenario.policy is Policy.TEMPORAL:
            return Exchange(on_hosts, party.payload, turn=granted)
        return Exchange(granted.transfer, party.payload, is_offloaded=True)


def _on_every_switch(tree: Tree) -> Tree:
    """The compiler takes no memory where a tree only passes through. The artifact does."""
    hops = dict.fromkeys(hop for edge in tree.edges for hop in reversed(list(pairwise(edge.path))))
    switches = dict.fromkeys([tree.root, *(parent for _, parent in hops)])
    aggregators = tuple(Aggregator(switch, tree.aggregators[0].mode) for switch in switches)
    return replace(tree, aggregators=aggregators, edges=tuple(map(Edge, hops)))


def _links(tree: Tree) -> list[tuple[str, str]]:
    return [hop for path in timing.both_ways(tree) for hop in pairwise(path)]
