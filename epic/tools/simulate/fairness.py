"""Max-min fair rates, worked out afresh only for the flows that a change can reach."""

from __future__ import annotations

import math
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

Shares = Sequence[tuple[int, float]]
"""Links, and the bytes that each carries for one byte of a flow's progress."""

_TIE = 1 + 1e-10


@dataclass(eq=False, slots=True)
class Transfer:
    """A collective on the wire. All its connections advance together, since each waits for the others' data."""

    size: float
    links: dict[int, float]
    limit: float
    """Its rate when it is alone, in bytes a second."""
    contended: Shares = ()
    """Those of its links that could be full."""


@dataclass(eq=False, slots=True)
class Flow:
    """A transfer under way."""

    transfer: Transfer
    left: float
    since: float
    """When `left` was true."""
    rate: float = 0.0
    links: Shares = ()

    def advance(self, now: float) -> None:
        self.left, self.since = max(0.0, self.left - self.rate * (now - self.since)), now


class Sharing:
    """Each link has a level: the rate at which it is full, given what the other links allow its flows. A flow runs at
    the lowest level on its way. A link is looked at again only when a neighbour's level changes in a way that matters
    to it. That ends at the max-min fair rates: the lowest level is right after two rounds, then the next, and so on.
    """

    def __init__(self, capacities: Sequence[float]) -> None:
        self._capacities = capacities
        self._users: defaultdict[int, dict[Flow, float]] = defaultdict(dict)
        self._levels: defaultdict[int, float] = defaultdict(lambda: math.inf)
        self._stale: OrderedDict[int, None] = OrderedDict()
        self._touched: dict[Flow, None] = {}

    def start(self, flow: Flow) -> None:
        """It gets its rate from `settle`."""
        flow.links, flow.rate = flow.transfer.contended, 0.0
        self._touched[flow] = None
        for link, weight in flow.links:
            users = self._users[link]
            users[flow] = weight
            if len(users) > 1:
                self._stale[link] = None

    def stop(self, flow: Flow) -> None:
        self._touched.pop(flow, None)
        for link, _ in flow.links:
            del self._users[link][flow]
            if self._levels[link] < math.inf:
                self._stale[link] = None

    def settle(self, now: float) -> list[Flow]:
        """The flows that have new rates."""
        levels, stale, touched = self._levels, self._stale, self._touched
        while stale:
            link = stale.popitem(last=False)[0]
            old, new = levels[link], self._level(link)
            if new / _TIE <= old <= new * _TIE:
                continue
            levels[link], lower = new, min(old, new)
            for flow in self._users[link]:
                if lower < flow.transfer.limit:
                    touched[flow] = None
                    for other, _ in flow.links:
                        # A link that is not full stays so when one of its flows slows down.
                        if lower < levels[other] and other != link and (new > old or levels[other] < math.inf):
                            stale[other] = None
        changed = []
        for flow in touched:
            rate = flow.transfer.limit
            for link, _ in flow.links:
                if levels[link] < rate:
                    rate = levels[link]
            if not rate / _TIE <= flow.rate <= rate * _TIE:
                flow.advance(now)
                flow.rate = rate
                changed.append(flow)
        touched.clear()
        return changed

    def _level(self, link: int) -> float:
        users, levels = self._users[link], self._levels
        if len(users) < 2:
            return math.inf  # A flow's limit already allows for each of its links.
        offers = []
        for flow, weight in users.items():
            most = flow.transfer.limit
            for other, _ in flow.links:
                if levels[other] < most and other != link:
                    most = levels[other]
            offers.append((most, weight))
        offers.sort()
        spare, rising = self._capacities[link], sum(users.values())
        for most, weight in offers:
            if most * rising > spare * _TIE:
                return spare / rising
            spare, rising = spare - most * weight, rising - weight
        return math.inf


def finishing_times(transfers: Sequence[Transfer], capacities: Sequence[float]) -> list[float]:
    """If they start together, and have the network to themselves."""
    sharing, flows = Sharing(capacities), [Flow(transfer, transfer.size, 0.0) for transfer in transfers]
    for flow in flows:
        sharing.start(flow)
    ends, running, now = dict.fromkeys(flows, math.inf), flows, 0.0
    while running:
        sharing.settle(now)
        ends |= {flow: flow.since + flow.left / flow.rate for flow in running}
        now = min(ends[flow] for flow in running)
        for flow in running:
            if ends[flow] <= now:
                sharing.stop(flow)
        running = [flow for flow in running if ends[flow] > now]
    return list(ends.values())
