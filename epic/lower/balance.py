"""Moves flows among their routes until links that could stand in for each other are equally busy.

One move at a time gets stuck: relieving a leaf's uplink crowds another leaf's downlink. So a move is followed by one
off the link that it crowded, and so on until the chain has paid for itself, as in recolouring a bipartite graph.
"""

from __future__ import annotations

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

L = TypeVar("L", bound=Hashable)

_LONGEST_CHAIN = 24
_ATTEMPTS = 40
_ROUNDING = 1e-6


class Balancer(Generic[L]):
    """Lowers the sum over links of weight × flows². The same input gives the same result."""

    def __init__(
        self,
        routes: Iterable[tuple[L, ...]],
        options: Callable[[int], Sequence[tuple[L, ...]]],
        weight: Callable[[L], float],
        sizes: Sequence[int] = (),
    ) -> None:
        """`options` gives a flow's routes by its index. With `sizes`, each stands for so many that move together."""
        self._routes = list(routes)
        self._options, self._weight, self._sizes = options, weight, sizes or [1] * len(self._routes)
        self._load: defaultdict[L, int] = defaultdict(int)
        self._users: defaultdict[L, dict[int, None]] = defaultdict(dict)
        self._pool_of: dict[L, Sequence[L]] = {}
        self._chance, self._weighed = random.Random(0), 0
        self._strayed: dict[int, tuple[L, ...]] = {}
        """Where flows were before the moves that have neither gained nor lost."""
        for flow in range(len(self._routes)):
            self._put(flow)

    def balance(self, pools: Sequence[Sequence[L]], patience: int) -> list[tuple[L, ...]]:
        """Once `patience` routes have been weighed in vain, it makes only single moves."""
        self._pool_of = {link: pool for pool in pools for link in pool}
        for longest, attempts in ((1, 1), (_LONGEST_CHAIN, _ATTEMPTS)):
            failures, is_busy = Counter[L](), True
            while is_busy:
                is_busy = False
                for pool in pools:
                    link = next((link for link in self._crowded(pool) if failures[link] < attempts), None)
                    if link is not None:
                        is_busy, before = True, self._weighed
                        if not self._relieve(link, longest if patience > 0 else 1):
                            failures[link] += 1 if patience > 0 else attempts
                            patience -= (self._weighed - before) * (longest > 1)
        self._restore(self._strayed)
        return self._routes

    def is_even(self) -> bool:
        """If so, no other choice of routes is better."""
        return not any(self._crowded(pool) for link, pool in self._pool_of.items() if link == pool[0])

    def _crowded(self, pool: Sequence[L]) -> list[L]:
        """The links that should hand a flow to another of the pool, the worst first."""
        cheapest = min(self._weight(link) * (2 * self._load[link] + 1) for link in pool)
        gains = {link: self._weight(link) * (2 * self._load[link] - 1) for link in pool}
        return sorted((link for link in pool if gains[link] > cheapest + _ROUNDING), key=lambda link: -gains[link])

    def _relieve(self, link: L, longest: int) -> bool:
        """If the chain gains nothing, as much of it stays as has lost nothing. The next one starts from there."""
        undo: dict[int, tuple[L, ...]] = {}
        moved, change = set[int](), 0.0
        while len(moved) < longest and (move := self._best_move(link, moved, change)):
            cost, flow, route = move
            moved.add(flow)
            undo[flow] = left = self._routes[flow]
            self._move(flow, route)
            change += cost
            if change < -_ROUNDING:
                self._strayed = {}
                return True
            if change < _ROUNDING and longest > 1:
                self._strayed, undo = undo | self._strayed, {}
            crowded = [
                each
                for touched in (*route, *left)
                if touched in self._pool_of and self._pool_of[touched] is not self._pool_of.get(link)
                for each in self._crowded(self._pool_of[touched])[:1]
            ]
            if not crowded:
                break
            link = self._chance.choice(crowded)
        self._restore(undo)
        return False

    def _restore(self, routes: dict[int, tuple[L, ...]]) -> None:
        for flow, route in routes.items():
            self._move(flow, route)

    def _best_move(self, link: L, moved: set[int], debt: float) -> tuple[float, int, tuple[L, ...]] | None:
        """Off this link: the first that pays the debt, or else the cheapest."""
        flows = [flow for flow in self._users[link] if flow not in moved]
        self._chance.shuffle(flows)
        best: list[tuple[int, tuple[L, ...]]] = []
        lowest = math.inf
        for flow in flows:
            self._lift(flow)
            present = self._cost(flow, self._routes[flow])
            for route in (route for route in self._options(flow) if link not in route):
                cost = self._cost(flow, route) - present
                if cost < lowest - _ROUNDING:
                    lowest, best = cost, []
                if cost < lowest + _ROUNDING:
                    best.append((flow, route))
            self._put(flow)
            if lowest + debt < -_ROUNDING:
                break
        return (lowest, *self._chance.choice(best)) if best else None

    def _cost(self, flow: int, route: tuple[L, ...]) -> float:
        self._weighed += 1
        size, load, weight = self._sizes[flow], self._load, self._weight
        return size * sum([weight(link) * (2 * load[link] + size) for link in route])

    def _move(self, flow: int, route: tuple[L, ...]) -> None:
        self._lift(flow)
        self._routes[flow] = route
        self._put(flow)

    def _put(self, flow: int) -> None:
        for link in self._routes[flow]:
            self._load[link] += self._sizes[flow]
            self._users[link][flow] = None

    def _lift(self, flow: int) -> None:
        for link in self._routes[flow]:
            self._load[link] -= self._sizes[flow]
            self._users[link].pop(flow, None)
