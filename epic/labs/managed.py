"""A bundle's fabric without its groups, for a manager to fill."""

from __future__ import annotations

from dataclasses import dataclass, replace

from epic.control.manager.ledger import Terms
from epic.emit.bundle import Bundle
from epic.ir.types import Mode
from epic.targets.registry import target_of


@dataclass(frozen=True)
class Managed:
    bundle: Bundle
    hosts: tuple[str, ...]
    """Those of the first group, then the others."""
    ranks: int
    terms: Terms

    @classmethod
    def of(cls, bundle: Bundle, terms: Terms) -> Managed:
        """Keeps the bundle's own P4. Its mode, its float sums' tightest tolerance and its first group's traffic
        settings hold for every group."""
        plan = bundle.plan
        empty = Bundle.from_plan(replace(plan, groups=(), collectives=()))
        programs = {name: text for name, text in bundle.files.items() if name.endswith(".p4")}
        tolerances = [each.spec.tolerance for each in plan.collectives if each.spec.adds_floats]
        terms = replace(terms, mode=plan.mode, tolerance=min(tolerances, default=terms.tolerance))
        terms, first = replace(terms, traffic=plan.groups[0].traffic), plan.groups[0].hosts
        return cls(
            Bundle(empty.plan, empty.files | programs),
            tuple(dict.fromkeys((*first, *plan.fabric.hosts))),
            len(first),
            terms,
        )

    @property
    def processors(self) -> list[str]:
        """The switches that some group might need one on."""
        switches = self.bundle.plan.fabric.switches
        return [
            each.name
            for each in switches
            if {Mode.AUGMENTED, Mode.TERMINATED}.intersection(target_of(each).capabilities.modes)
        ]
