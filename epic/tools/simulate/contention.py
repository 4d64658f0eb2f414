"""Which links and memories could ever be full, and so which jobs can affect each other at all."""

from __future__ import annotations

import math
from collections import defaultdict
from itertools import accumulate

from epic.control.manager.policies import Occupancy, Policy
from epic.tools.cluster.offload import take
from epic.tools.simulate.fairness import finishing_times
from epic.tools.simulate.network import Network
from epic.tools.simulate.runner import Alone, Runner, transfers_of

_SLACK = 1 + 1e-9
_BATCHES_PER_RIVAL_BATCH = 16


class Contention:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._empty = Occupancy(Policy.TEMPORAL, network.topology)
        self._demands: defaultdict[int, dict[Runner, float]] = defaultdict(dict)
        self._contended: set[int] = set()

    def declare(self, runner: Runner, is_present: bool = True) -> dict[Runner, None]:
        """Takes note of a runner's routes, or that it has gone. Returns the runners to `review`."""
        old, runner.demands = runner.demands, self._demands_of(runner) if is_present else {}
        affected = {runner: None}
        for number in old | runner.demands:
            users = self._demands[number]
            if number in runner.demands:
                users[runner] = runner.demands[number]
            else:
                del users[runner]
            if sum(users.values()) > self._network.capacities[number] * _SLACK:
                self._contended.add(number)
            elif number in self._contended:
                self._contended.remove(number)
            else:
                continue
            affected |= dict.fromkeys(users)
        return affected

    def review(self, runner: Runner) -> None:
        self._mark_links(runner)
        rivals = {rival for number in self._contended.intersection(runner.demands) for rival in self._demands[number]}
        rivals.discard(runner)
        runner.has_rivals, runner.allowed = bool(rivals), runner.stride
        for rival in rivals:
            # Equal strides keep two jobs' rhythms in proportion. A much quicker job is a steady load at any stride.
            quicker = rival.alone.period / runner.alone.period / _BATCHES_PER_RIVAL_BATCH
            runner.allowed = min(runner.allowed, math.floor(rival.stride * max(1, quicker)))

    def alone(self, runner: Runner) -> Alone:
        self._mark_links(runner)
        ends, offloaded = [], 0.0
        for phase in runner.phases:
            turns = {each: each.turn for each in phase if each.turn and take(self._empty, each.turn.claim)}
            transfers = [turns.get(each, each).transfer for each in phase]
            ends.append(finishing_times(transfers, self._network.capacities))
            offloaded += sum(each.payload for each in phase if each.is_offloaded or each in turns)
            for turn in turns.values():
                self._empty.release(turn.claim)
        return Alone(ends, list(accumulate(map(max, ends), initial=runner.compute)), offloaded)

    def _mark_links(self, runner: Runner) -> None:
        for phase in runner.phases:
            for transfer in transfers_of(phase):
                transfer.contended = [each for each in transfer.links.items() if each[0] in self._contended]

    def _demands_of(self, runner: Runner) -> dict[int, float]:
        most: dict[int, float] = {}
        for phase in runner.phases:
            total: defaultdict[int, float] = defaultdict(float)
            for exchange in phase:
                # It runs as a ring or as a tree, never as both.
                own: dict[int, float] = {}
                for transfer in transfers_of([exchange]):
                    for link, weight in transfer.links.items():
                        own[link] = max(own.get(link, 0), weight * transfer.limit)
                needs = exchange.turn.claim.needs if exchange.turn else {}
                for switch, need in needs.items():
                    shares = (mine / room for mine, room in zip(need, self._empty.capacity(switch), strict=True))
                    own[self._network.memory_number(switch)] = max(shares)
                for number, demand in own.items():
                    total[number] += demand
            most |= {number: max(demand, most.get(number, 0)) for number, demand in total.items()}
        return most
