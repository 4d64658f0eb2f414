"""What a diagnosis says."""

from __future__ import annotations

from dataclasses import dataclass

from epic.ir.types import Word
from epic.support.phrases import name_ranks, plural, printable

_SHOWN, _LINKS_NAMED = 4, 3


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
        return str(self).replace("_", ", ", 1).replace("_", " ")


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
        """A culprit of another class than the verdict's is named under its own."""
        if self.verdict is Verdict.UNDECIDED:
            return "undecided: the evidence names no culprit"
        classes: dict[Verdict, list[Finding]] = {self.verdict: []}
        for each in self.findings:
            classes.setdefault(self.verdict if self.verdict is Verdict.MIXED else each.verdict, []).append(each)
        parts = (
            ": ".join(filter(None, (verdict.phrase, culprits)))
            for verdict, found in classes.items()
            if (culprits := _culprits(found)) or verdict is self.verdict
        )
        return printable("; also ".join(parts))

    def lines(self) -> list[str]:
        """The findings of the verdict's own class come first."""
        ordered = sorted(self.findings, key=lambda each: each.verdict.code)
        evidence = [line for finding in ordered[:_SHOWN] for line in finding.evidence]
        notes = list(self.notes[:_SHOWN])
        if more := len(ordered[_SHOWN:]) + len(self.notes[_SHOWN:]):
            notes.append(f"and {more} more, which `epicc diagnose --json` lists")
        return [self.headline, *(f"  {printable(line)}" for line in (*evidence, *notes, self.scope))]


def _culprits(findings: list[Finding]) -> str:
    ranks = {rank for each in findings for rank in each.ranks}
    links = sorted({link for each in findings for link in each.links})
    names = [name_ranks(ranks)] if ranks else []
    names += (f"link {a} -> {b}" for a, b in links[:_LINKS_NAMED])
    if more := len(links[_LINKS_NAMED:]):
        names.append(f"{more} more {plural(more, 'link')}")
    return "; ".join(names)
