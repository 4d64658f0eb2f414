"""Who waits for whom, across communicators. A hang spreads, so the guilty are waited for and wait for nobody."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from epic.support.phrases import name_ranks, they
from epic.tools.diagnose.findings import Finding, Verdict

_WAITS_SHOWN = 3


@dataclass(frozen=True, eq=False)
class Wait:
    """A call that cannot finish."""

    call: str
    waiting: Sequence[int]
    absent: Sequence[int]
    is_collective: bool = True
    verb: str = "entered"

    def __str__(self) -> str:
        who = f"{they(self.waiting, 'waits', 'wait')} in {self.call}"
        if not self.is_collective:
            return who
        return f"{who}, which {they(self.absent, 'has', 'have') if self.absent else 'every rank has'}" + (
            f" not {self.verb}" if self.absent else f" {self.verb}"
        )


def reachable(first: Iterable[Wait], waits: Iterable[Wait]) -> list[Wait]:
    """These, and the calls that their absent ranks wait in, and so on."""
    by_rank: dict[int, list[Wait]] = {}
    for wait in waits:
        for rank in wait.waiting:
            by_rank.setdefault(rank, []).append(wait)
    found = list(first)
    seen = set(found)
    for wait in found:
        for following in (each for rank in wait.absent for each in by_rank.pop(rank, ())):
            if following not in seen:
                seen.add(following)
                found.append(following)
    return found


def roots(waits: Sequence[Wait]) -> set[int]:
    return {rank for wait in waits for rank in wait.absent} - {rank for wait in waits for rank in wait.waiting}


def not_entered(ranks: set[int], waits: Sequence[Wait], more: Sequence[str] = ()) -> Finding:
    """Shows the calls that implicate the fewest others, and each culprit once."""
    lines, unshown = list[str](), set(ranks)
    for wait in sorted(waits, key=lambda wait: (not wait.is_collective, len(wait.absent))):
        if len(lines) < _WAITS_SHOWN and unshown.intersection(wait.absent):
            unshown.difference_update(wait.absent)
            lines.append(str(wait))
    victims = {rank for wait in waits for rank in wait.waiting}
    if len(waits) > len(lines):
        lines.append(f"{they(ranks, 'waits', 'wait')} for nobody, and {they(victims, 'is', 'are')} held up")
    return Finding(Verdict.NOT_ENTERED, tuple(sorted(ranks)), (*lines, *more))


def deadlock(waits: Sequence[Wait]) -> Finding:
    """Everyone who is waited for waits too. The fewest that went another way than their peers are taken to be wrong."""
    lines = ("ranks wait for each other in a cycle", *map(str, waits[:_WAITS_SHOWN]))
    odd = {frozenset(wait.absent) for wait in waits if wait.is_collective and 0 < len(wait.absent) < len(wait.waiting)}
    fewest = [each for each in odd if len(each) == min(map(len, odd))]
    if len(fewest) != 1:
        return Finding(Verdict.UNDECIDED, (), lines)
    return Finding(Verdict.NOT_ENTERED, tuple(sorted(fewest[0])), lines)


def disagreement(call: str, signatures: Mapping[int, str]) -> Finding | None:
    """Blames those outside the largest party, if there is one."""
    parties: dict[str, list[int]] = {}
    for rank, signature in signatures.items():
        parties.setdefault(signature, []).append(rank)
    if len(parties) < 2:
        return None
    ordered = sorted(parties.items(), key=lambda party: -len(party[1]))
    lines = [f"ranks disagree about {call}"]
    lines += (f"{name_ranks(ranks)} called {signature}" for signature, ranks in ordered[: _WAITS_SHOWN + 1])
    if len(ordered[0][1]) == len(ordered[1][1]):
        return Finding(
            Verdict.INCONSISTENT, (), (*lines, "no side is the larger, so the records cannot say which erred")
        )
    return Finding(Verdict.INCONSISTENT, tuple(sorted(r for _, ranks in ordered[1:] for r in ranks)), tuple(lines))
