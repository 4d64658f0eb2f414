"""What a diagnosis says."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from epic.ir.types import Word

_RUNS_NAMED = 8


class Verdict(Word):
    """The first six are CCL-D's classes, in the order in which they take precedence."""

    INCONSISTENT = "hang_inconsistent"
    HARDWARE = "hang_hardware"
    NOT_ENTERED = "hang_not_entered"
    MIXED = "slow_mixed"
    COMPUTATION = "slow_computation"
    COMMUNICATION = "slow_communication"
    UNDECIDED = "undecided"
    HEALTHY = "healthy"

    @property
    def phrase(self) -> str:
        return self.value.replace("_", ", ", 1).replace("_", " ")


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    ranks: tuple[int, ...]
    evidence: tuple[str, ...]
    links: tuple[tuple[str, str], ...] = ()
    """From and to. A host's link also puts its rank among `ranks`."""


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...]
    scope: str
    """What was read."""
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    """With the files."""

    @property
    def verdict(self) -> Verdict:
        found = {finding.verdict for finding in self.findings}
        if {Verdict.COMPUTATION, Verdict.COMMUNICATION} <= found:
            found.add(Verdict.MIXED)
        return min(found, key=lambda verdict: verdict.code, default=Verdict.HEALTHY)

    @property
    def ranks(self) -> list[int]:
        return sorted({rank for finding in self.findings for rank in finding.ranks})

    @property
    def links(self) -> list[tuple[str, str]]:
        return sorted({link for finding in self.findings for link in finding.links})

    @property
    def headline(self) -> str:
        culprits = [name_ranks(self.ranks)] * bool(self.ranks) + [f"link {a} -> {b}" for a, b in self.links]
        if self.verdict is Verdict.UNDECIDED:
            return "undecided: the evidence names no culprit"
        return printable(": ".join(filter(None, (self.verdict.phrase, "; ".join(culprits)))))

    def lines(self) -> list[str]:
        evidence = [line for finding in self.findings for line in finding.evidence]
        return [self.headline, *(f"  {printable(line)}" for line in (*evidence, *self.notes, self.scope))]


def printable(text: str) -> str:
    """Names come from files, so control characters are kept from the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as "rank 3", or "ranks 0-2, 4"."""
    ordered = sorted(set(ranks))
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    shown = runs[:_RUNS_NAMED]
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in shown)
    more = len(ordered) - sum(map(len, shown))
    return f"rank{'s' * (len(ordered) != 1)} {text}" + f" and {more} more" * bool(more)


def they(ranks: Iterable[int], one: str, many: str) -> str:
    """The ranks as the subject of a verb."""
    distinct = set(ranks)
    return f"{name_ranks(distinct)} {one if len(distinct) == 1 else many}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
