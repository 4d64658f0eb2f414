"""The search: a small program for a good answer soon, the full one for the proof, and the fallback behind both."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from epic.tools.defrag.fallback import end_to_end
from epic.tools.defrag.patches import PATCH_SEGMENTS, improve
from epic.tools.defrag.problem import Problem, Slots, Spread
from epic.tools.defrag.program import Program

_MAX_SHARES = 100_000
"""Segments times racks. A larger program takes gigabytes, and is not solved in any useful time."""


class Solution(NamedTuple):
    spreads: list[Spread]
    method: str
    """'optimal'; 'time limit' for the solver's best so far; or 'fallback'."""


def solve(problem: Problem, seconds: float) -> Solution:
    """The fewest moves that meet the bounds; if none do, the fewest that come closest."""
    deadline = time.monotonic() + seconds
    if not problem.excess(problem.spreads):
        return Solution(list(problem.spreads), "optimal")
    best = Solution(min(list(problem.spreads), end_to_end(problem), key=problem.cost), "fallback")

    def until(share: float) -> float:
        return (now := time.monotonic()) + (deadline - now) * share

    def offer(spreads: list[Spread] | None) -> None:
        nonlocal best
        if spreads and problem.cost(spreads) < problem.cost(best.spreads):
            best = Solution(spreads, "time limit")

    def attempt(choices: Sequence[Iterable[str]], end: float) -> bool:
        """Whether nothing better is to be had with these racks."""
        if not choices or time.monotonic() >= end:
            return False
        excess, moves = problem.cost(best.spreads)
        program = Program(problem, choices, None, is_soft=excess > 0)
        if not excess:
            program.limit_moves(moves - 1)
        spreads, is_final = program.solve(end - time.monotonic())
        offer(spreads)
        return is_final

    def is_plainly_optimal() -> bool:
        return problem.cost(best.spreads) <= (0, _fewest_conceivable(problem))

    if seconds <= 0:
        return best
    near, everywhere = _choices(problem)
    if not is_plainly_optimal():
        is_easy = attempt(near, until(0.25))
        if len(near) > PATCH_SEGMENTS and (not is_easy or best.method == "fallback"):
            # Mending the present placement moves few, but may get stuck over the bound. Then the best so far is pared.
            offer(improve(problem, list(problem.spreads), until(0.5)))
            offer(improve(problem, best.spreads, until(0.5 if is_easy else 0.8)))
    if is_plainly_optimal() or attempt(everywhere, deadline):
        return Solution(best.spreads, "optimal")
    return best


def solve_with_memory(problem: Problem, slots: Slots, seconds: float) -> Solution | None:
    """Within the bounds as far as can be, the most groups in the switches, and for that the fewest moves."""
    deadline, found = time.monotonic() + seconds, None
    near, everywhere = _choices(problem)
    if spreads := Program(problem, near, slots, is_soft=True).solve(seconds / 2)[0]:
        found = Solution(spreads, "time limit")
    if everywhere:
        spreads, is_final = Program(problem, everywhere, slots, is_soft=True).solve(deadline - time.monotonic())
        if spreads and is_final:
            return Solution(spreads, "optimal")
    return found


def _choices(problem: Problem) -> tuple[list[list[str]], list[list[str]]]:
    """The racks that each segment is likely to use; and all that it could, unless those are too many."""
    roomiest = problem.roomiest(problem.spreads)
    near = [list(dict.fromkeys([*spread, *roomiest])) for spread in problem.spreads]
    usable = [rack for rack, hosts in problem.room.items() if hosts]
    return near, [usable] * len(near) if len(near) * len(usable) <= _MAX_SHARES else []


def _fewest_conceivable(problem: Problem) -> int:
    """A rack over its bound must lose a fragment, or gain the rest of one."""
    fewest = 0
    for rack, weight in problem.fragmentation(problem.spreads).items():
        if weight > problem.bounds[rack]:
            here = [(each[rack], sum(each.values())) for each in problem.spreads if rack in each]
            fewest = max(fewest, min(min(hosts, size - hosts) for hosts, size in here))
    return fewest
