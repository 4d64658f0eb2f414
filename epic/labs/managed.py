"""A bundle's fabric without its groups, for a manager to fill."""

from __future__ import annotations

from dataclasses import dataclass, replace

from epic.control.manager.ledger import Terms
from epic.emit.bundle import Bundle
from epic.emit.merging import with_programs_of
from epic.ir.program import RING
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.lower.composites import Composition
from epic.lower.lanes import LEAST_NARROW_TOLERANCE
from epic.targets.registry import target_of


@dataclass(frozen=True)
class Managed:
    bundle: Bundle
    hosts: tuple[str, ...]
    """That of each rank of the first group, then the others."""
    ranks: int
    terms: Terms
    as_ring: bool = False
    """Whether the spec has sums of narrow floats, and all of them name `tolerance = ring`."""

    @classmethod
    def of(cls, bundle: Bundle, terms: Terms) -> Managed:
        """Keeps the bundle's own P4. Its mode, its float sums' tightest tolerance and its first group's traffic
        settings hold for every group."""
        plan = bundle.plan
        empty = Bundle.from_plan(replace(plan, groups=(), collectives=(), subgroups={}, composites=()))
        topology = Topology(plan.fabric)
        sums = [each.spec for each in Composition(plan, topology).collectives() if each.spec.adds_floats]
        numbers = [spec.tolerance for spec in sums if isinstance(spec.tolerance, float)]
        # Those that name no number get 32-bit lanes at any size, so only a tighter number overrides them.
        is_binding = len(numbers) == len(sums) or any(number <= LEAST_NARROW_TOLERANCE for number in numbers)
        terms = replace(terms, mode=plan.mode, tolerance=min(numbers, default=None) if is_binding else None)
        narrow = {spec.tolerance for spec in sums if spec.can_gain_from_ring}
        terms = replace(terms, traffic=plan.groups[0].traffic) if plan.groups else terms
        first = plan.job_hosts or tuple(map(topology.host_of, plan.groups[0].hosts))
        others = set(plan.fabric.hosts).difference(first)
        return cls(
            with_programs_of(bundle, empty),
            (*first, *(host for host in plan.fabric.hosts if host in others)),
            len(first),
            terms,
            narrow == {RING},
        )

    @property
    def processors(self) -> list[str]:
        """The switches and reducers that some group might need one on."""
        switches = *self.bundle.plan.fabric.switches, *self.bundle.plan.fabric.reducers
        return [
            each.name
            for each in switches
            if {Mode.AUGMENTED, Mode.TERMINATED}.intersection(target_of(each).capabilities.modes)
        ]
