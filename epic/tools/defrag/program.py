"""The integer program: fewest moves, such that sizes and capacities hold and no rack is over its bound."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from epic.tools.defrag.highs import IntegerProgram
from epic.tools.defrag.problem import Problem, Slots, Spread

_Terms = list[tuple[int, float]]


class _Share(NamedTuple):
    """The variables of one segment in one rack."""

    whole: int
    """1 if all of it is there."""
    fragment: int
    """1 if some of it is."""
    hosts: int
    """The size of that fragment."""


class Program:
    def __init__(self, problem: Problem, choices: Sequence[Iterable[str]], slots: Slots | None, is_soft: bool) -> None:
        """`choices` are the racks that each segment may use. If `is_soft`, a bound may be passed, as a last resort."""
        self._problem, self._model = problem, IntegerProgram()
        self._sizes = [sum(spread.values()) for spread in problem.spreads]
        self._stays: _Terms = []
        self._shares = [self._add_segment(index, racks) for index, racks in enumerate(choices)]
        hosts: defaultdict[str, _Terms] = defaultdict(list)
        weights: defaultdict[str, _Terms] = defaultdict(list)
        for shares, size, weight in zip(self._shares, self._sizes, problem.weights, strict=True):
            for rack, share in shares.items():
                hosts[rack] += (share.hosts, 1), (share.whole, size)
                weights[rack].append((share.fragment, weight))
        # One more group outweighs every move, and one ring less of excess outweighs them all.
        worth = sum(self._sizes) + 1
        groups = self._add_memory(slots, worth) if slots else 0
        for rack in hosts:
            self._model.require(hosts[rack], most=problem.room[rack])
            excess = [(self._model.variable(sum(problem.weights), worth * (groups + 1)), -1.0)] if is_soft else []
            self._model.require(weights[rack] + excess, most=problem.bounds[rack])

    def limit_moves(self, most: int) -> None:
        self._model.require(self._stays, least=sum(self._sizes) - most)

    def solve(self, seconds: float) -> tuple[list[Spread] | None, bool]:
        """The best that was found, and whether the search was complete."""
        values, is_final = self._model.minimise(seconds)
        if values is None:
            return None, is_final
        spreads = [
            {rack: n for rack, share in shares.items() if (n := values[share.hosts] + size * values[share.whole])}
            for shares, size in zip(self._shares, self._sizes, strict=True)
        ]
        return spreads, is_final

    def _add_segment(self, index: int, racks: Iterable[str]) -> dict[str, _Share]:
        model, size, now, shares = self._model, self._sizes[index], self._problem.spreads[index], {}
        for rack in racks:
            room = self._problem.room[rack]
            most = min(size - 1, room)
            share = shares[rack] = _Share(model.variable(size <= room), model.variable(), model.variable(most))
            model.require([(share.hosts, 1), (share.fragment, -most)], most=0)
            if held := now.get(rack):
                stay = model.variable(held, cost=-1)
                self._stays.append((stay, 1))
                model.require([(stay, 1), (share.hosts, -1), (share.whole, -held)], most=0)
                # Implied for whole numbers. Without it the relaxation keeps a fragment at a fraction of its weight.
                model.require([(stay, 1), (share.fragment, -held), (share.whole, -held)], most=0)
        wholes = [share.whole for share in shares.values()]
        model.require([*((each.hosts, 1) for each in shares.values()), *((each, size) for each in wholes)], size, size)
        model.require([*((each.fragment, 1) for each in shares.values()), *((each, 2) for each in wholes)], least=2)
        return shares

    def _add_memory(self, slots: Slots, worth: int) -> int:
        """A group is admitted if it has a slot wherever it has two hosts, and one above if it spans racks.

        Returns how many groups there are.
        """
        model = self._model
        used = {rack: [(model.variable(slots.settled.get(rack, 0), -worth), 1.0)] for rack in self._problem.room}
        above: _Terms = []
        for shares, size, weight in zip(self._shares, self._sizes, self._problem.weights, strict=True):
            admitted, spanning = model.variable(weight, -worth), model.variable(weight)
            model.require([(spanning, 1), (admitted, -1), *((each.whole, weight) for each in shares.values())], least=0)
            above.append((spanning, 1))
            for rack, share in shares.items():
                merges, taken = model.variable(), model.variable(weight)
                model.require([(share.hosts, 1), (share.fragment, -1), (merges, -size)], most=0)
                model.require([(taken, 1), (admitted, -1), (merges, -weight), (share.whole, -weight)], least=-weight)
                used[rack].append((taken, 1))
        for rack, terms in used.items():
            model.require(terms, most=slots.racks[rack])
        model.require(above, most=slots.above)
        return sum(self._problem.weights) + sum(slots.settled.values())
