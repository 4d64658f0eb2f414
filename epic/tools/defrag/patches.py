"""For problems too large to solve whole: the same program on a few segments at a time, with the others held still."""

from __future__ import annotations

import random
import time
from collections import Counter

from epic.tools.defrag.problem import Problem, Spread
from epic.tools.defrag.program import Program

PATCH_SEGMENTS = 7
_PATCH_SECONDS = 0.5
_PATIENCE = 5
"""For each segment, how many patches in a row may bring nothing."""


def improve(problem: Problem, spreads: list[Spread], deadline: float) -> list[Spread]:
    """Less excess, or as little with fewer moves; never worse."""
    chance, cost, idle = random.Random(0), problem.cost(spreads), 0
    while any(cost) and idle < _PATIENCE * len(spreads) and time.monotonic() < deadline:
        patched = _patch(problem, spreads, chance, min(_PATCH_SECONDS, deadline - time.monotonic()))
        new = problem.cost(patched)
        idle = 0 if new < cost else idle + 1
        if new <= cost:
            spreads, cost = patched, new
    return spreads


def _patch(problem: Problem, spreads: list[Spread], chance: random.Random, seconds: float) -> list[Spread]:
    """Solves afresh a segment that is in a rack over its bound, or else has moved, with some that share its racks."""
    everyone, weights = range(len(spreads)), problem.fragmentation(spreads)
    over = {rack for rack, weight in weights.items() if weight > problem.bounds[rack]}
    first = chance.choice(
        [index for index in everyone if len(spreads[index]) > 1 and not over.isdisjoint(spreads[index])]
        or [index for index in everyone if spreads[index] != problem.spreads[index]]
    )
    centre = problem.spreads[first] | spreads[first]
    near = [index for index in everyone if index != first and not centre.keys().isdisjoint(spreads[index])]
    chosen = [first, *chance.sample(near, min(len(near), PATCH_SEGMENTS - 1))]

    others = [{} if index in chosen else spread for index, spread in enumerate(spreads)]
    room, fixed = Counter(problem.room), problem.fragmentation(others)
    for spread in others:
        room.subtract(spread)
    bounds = {rack: max(0, bound - fixed[rack]) for rack, bound in problem.bounds.items()}
    part = Problem([problem.spreads[i] for i in chosen], [problem.weights[i] for i in chosen], room, bounds)
    roomiest = problem.roomiest(spreads)
    choices = [dict.fromkeys([*problem.spreads[index], *spreads[index], *centre, *roomiest]) for index in chosen]
    found, _ = Program(part, choices, None, is_soft=bool(over)).solve(seconds)
    new = dict(zip(chosen, found or (), strict=False))
    return [new.get(index, spread) for index, spread in enumerate(spreads)]
