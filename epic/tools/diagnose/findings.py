"""What a diagnosis says."""

from __future__ import annotations

from dataclasses import dataclass

from epic.ir.types import Word
from epic.support.phrases import name_ranks, printable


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
        culprits = [name_ranks(self.ranks)] * bool(self.ranks) + [f"link {a} -> {b}" for a, b in self.links]
        if self.verdict is Verdict.UNDECIDED:
            return "undecided: the evidence names no culprit"
        return printable(": ".join(filter(None, (self.verdict.phrase, "; ".join(culprits)))))

    def lines(self) -> list[str]:
        evidence = [line for finding in self.findings for line in finding.evidence]
        return [self.headline, *(f"  {printable(line)}" for line in (*evidence, *self.notes, self.scope))]
