"""Flows and bytes on each link, and FlowTracer's imbalance metric: the mean of |actual − ideal| / ideal, in percent."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from epic.emit.drawing import find_tiers
from epic.lower.links import Links
from epic.targets.ecmp import Egress
from epic.tools.trace.walk import Trace, routed_ends


class Layer(NamedTuple):
    """The links from one tier to another."""

    name: str
    links: list[Egress]
    flows: int
    most: int
    """On one link."""
    fim: float
    best_fim: float


@dataclass(frozen=True)
class Load:
    traces: Sequence[Trace]
    links: Links

    @cached_property
    def users(self) -> dict[Egress, list[int]]:
        """Each link's flows, by index. A flow that is lost counts as far as it gets."""
        users: dict[Egress, list[int]] = {link: [] for link in self.links.ports}
        for index, trace in enumerate(self.traces):
            for link in trace.way:
                users[link].append(index)
        return users

    def size(self, link: Egress) -> int:
        return sum(self.traces[index].flow.size for index in self.users[link])

    @cached_property
    def lost(self) -> list[Trace]:
        return [trace for trace in self.traces if trace.is_lost]

    @cached_property
    def pools(self) -> list[list[Egress]]:
        """An aggregator names its own egress port, but the compiler could have named another."""
        home, flows = self.links.topology.home, (trace.flow for trace in self.traces)
        return self.links.pools((home(flow.source.node), routed_ends(flow, self.links)[1]) for flow in flows)

    @property
    def badness(self) -> tuple[int, float]:
        """What pinning lowers."""
        squares = (self.links.slowness[link] * len(users) ** 2 for link, users in self.users.items())
        return len(self.lost), round(sum(squares), 6)

    @cached_property
    def collisions(self) -> dict[Egress, int]:
        """Links with more flows than an even spread would give them, each with that number. The worst come first."""
        shares = {link: share for pool in self.pools for link, share in self._even_shares(pool).items()}
        fair = {link: math.ceil(round(share, 6)) for link, share in shares.items()}
        crowded = (link for link in fair if len(self.users[link]) > fair[link])
        return {link: fair[link] for link in sorted(crowded, key=lambda link: fair[link] - len(self.users[link]))}

    @cached_property
    def layers(self) -> list[Layer]:
        """Those that carry a flow, with their idle links."""
        layers = []
        for name, links in _layers(self.links).items():
            counts, ideal = {link: len(self.users[link]) for link in links}, self._even_shares(links)
            if any(counts.values()):
                best = dict(counts)
                for pool in self.pools:
                    best |= _nearest({link: counts[link] for link in pool if link in counts}, ideal)
                fims = _fim(counts, ideal), _fim(best, ideal)
                layers.append(Layer(name, links, sum(counts.values()), max(counts.values()), *fims))
        return layers

    @property
    def fim(self) -> float:
        return self._over_links([layer.fim for layer in self.layers])

    @property
    def best_fim(self) -> float:
        """No choice among shortest paths does better. In a Clos of two tiers, some choice does as well."""
        return self._over_links([layer.best_fim for layer in self.layers])

    def _over_links(self, values: list[float]) -> float:
        total = sum(value * len(layer.links) for value, layer in zip(values, self.layers, strict=True))
        return total / max(1, sum(len(layer.links) for layer in self.layers))

    def _even_shares(self, links: Sequence[Egress]) -> dict[Egress, float]:
        """These links' flows, shared out by rate."""
        rates = {link: self.links.ports[link].wire.rate for link in links}
        per_rate = sum(len(self.users[link]) for link in links) / sum(rates.values())
        return {link: rate * per_rate for link, rate in rates.items()}


def _fim(counts: Mapping[Egress, int], ideal: Mapping[Egress, float]) -> float:
    return round(100 * fmean(abs(count / ideal[link] - 1) for link, count in counts.items()), 9)


def _nearest(counts: Mapping[Egress, int], ideal: Mapping[Egress, float]) -> dict[Egress, int]:
    """The same number of flows, dealt one at a time to the link whose error they raise least."""
    dealt = dict.fromkeys(counts, 0)

    def offer(link: Egress) -> tuple[float, Egress]:
        return (abs(dealt[link] + 1 - ideal[link]) - abs(dealt[link] - ideal[link])) / ideal[link], link

    offers = sorted(map(offer, counts))
    for _ in range(sum(counts.values())):
        link = offers[0][1]
        dealt[link] += 1
        heapq.heapreplace(offers, offer(link))
    return dealt


def _layers(links: Links) -> dict[str, list[Egress]]:
    """In the order of a path: up, across and down."""
    tiers = find_tiers(links.topology)
    level = {node: number for number, tier in enumerate(tiers) for node in tier}
    names = _tier_names(tiers)
    found: dict[tuple[int, int], list[Egress]] = {}
    for link, port in links.ports.items():
        found.setdefault((level[link[0]], level[port.peer]), []).append(link)
    order = sorted(found, key=lambda ends: (ends[0] > ends[1], -sum(ends) if ends[0] > ends[1] else sum(ends)))
    return {f"{names[a]} > {names[b]}": found[a, b] for a, b in order}


def _tier_names(tiers: list[list[str]]) -> list[str]:
    """What a tier's switches are all called but for their numbers; or else its height."""
    stems = [{"host"}, *({name.rstrip("0123456789_-.") for name in tier} for tier in tiers[1:])]
    uses = Counter(stem for each in stems for stem in each)
    names = [min(each) if len(each) == uses[min(each)] == 1 else "" for each in stems]
    return ["host", *(name or f"tier {level}" for level, name in enumerate(names[1:], start=1))]
