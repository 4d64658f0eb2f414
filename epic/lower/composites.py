"""A plan as its user sees it: the spec's own collectives, over subgroups that the C runtime is told about."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import replace

from epic.ir.host import Call, GroupConfig, Rule, StripeConfig
from epic.ir.plan import Choice, CollectivePlan, Exchange, Plan
from epic.ir.program import MAX_LENGTH, RING, Collective
from epic.ir.servers import Composite, Stripe, Subgroup
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, CallTolerance
from epic.lower.configs import call_for, exchange_call, group_config


class Composition:
    def __init__(self, plan: Plan, topology: Topology) -> None:
        self._plan, self._topology = plan, topology
        self.groups = {group.name: group for group in plan.groups}
        self.composites = {each.spec.name: each for each in plan.composites}
        self._planned = {each.spec.name: each for each in plan.collectives}
        self._stripes = {
            stripe.group: (over, stripe)
            for over, subgroups in plan.subgroups.items()
            for subgroup in subgroups
            for stripe in subgroup.stripes
        }

    def collectives(self) -> list[CollectivePlan]:
        """In the spec's order. A composite has its slowest part's time, and its least accurate part's choice."""
        found = [each for each in self._plan.collectives if each.spec.group not in self._stripes]
        for composite in self._plan.composites:
            found.insert(composite.number - 1, self._summary(composite.spec))
        return found

    def subgroups(self, over: str) -> tuple[Subgroup, ...]:
        """An ordinary group is its own only one."""
        if over in self._plan.subgroups:
            return self._plan.subgroups[over]
        hosts = tuple(map(self._topology.host_of, self.groups[over].hosts))
        ranks = tuple(range(len(hosts)))
        return (Subgroup(over, ranks, hosts, (Stripe(over, ranks, 1),)),)

    def parts(self, spec: Collective, subgroup: Subgroup) -> list[CollectivePlan]:
        """One for each stripe."""
        if spec.name not in self.composites:
            return [self._planned[spec.name]]
        return [self._planned[stripe.part(spec.name)] for stripe in subgroup.stripes]

    def call(self, collective: CollectivePlan, length: int) -> Call:
        return (
            composite_call(self.composites[collective.spec.name], length)
            if collective.spec.name in self.composites
            else call_for(collective, length)
        )

    def exchange_call(self, scatter: CollectivePlan, gather: Collective) -> Call:
        """It lacks both lengths, and the allgather's buffers."""
        if scatter.spec.name in self.composites:
            return replace(self.call(scatter, 0), gather_type=gather.dtype)
        return exchange_call(scatter, 0, gather, 0)

    def config(self, subgroup: Subgroup, rank: int | None = None) -> GroupConfig:
        """With the groups of the stripes that this rank drives, or with none."""
        if subgroup.is_ordinary:
            return self.group_config(subgroup.stripes[0].group)
        stripes = tuple(
            StripeConfig((self.group_config(each.group),) if rank in each.drivers else None, each.drivers, each.share)
            for each in subgroup.stripes
        )
        place = zlib.crc32(" ".join(f"{host} {self._plan.addresses[host]}" for host in subgroup.hosts).encode())
        return GroupConfig.striped(subgroup.servers, f"{subgroup.name}@{place:08x}", stripes)

    def group_config(self, name: str) -> GroupConfig:
        """A stripe's group has rules, since one call serves all the subgroups, whose plans may differ."""
        rules = tuple(self._rules(*self._stripes[name])) if name in self._stripes else ()
        config = group_config(self._plan, self.groups[name], self._topology)
        return replace(config, rule_count=len(rules), rules=rules)

    def _rules(self, over: str, stripe: Stripe) -> Iterator[Rule]:
        for composite in (each for each in self._plan.composites if each.spec.group == over):
            part = self._planned[stripe.part(composite.spec.name)]
            spec = part.spec
            together = [part.exchange.choice] if part.exchange and spec.kind.scatters else []
            for index, choice in enumerate((*together, *part.choices)):
                up_to = MAX_LENGTH if choice.up_to is None else choice.up_to
                conditions = 0, int(index < len(together)), composite.number
                yield Rule(spec.kind, spec.dtype, spec.operator, choice.algorithm, choice.lanes, up_to, *conditions)

    def _summary(self, spec: Collective) -> CollectivePlan:
        subgroups = self._plan.subgroups[spec.group]
        parts = [part for subgroup in subgroups for part in self.parts(spec, subgroup)]
        places = max(subgroup.places for subgroup in subgroups)
        exchanges = [part.exchange for part in parts if part.exchange]
        exchange = None
        if exchanges and len(exchanges) == len(parts) and all(each.is_ordinary for each in subgroups):
            choice = _loosest([each.choice for each in exchanges], spec, places)
            exchange = Exchange(choice, max(each.predicted_seconds for each in exchanges))
        return CollectivePlan(
            spec,
            (_loosest([choice for part in parts for choice in part.choices], spec, places),),
            max((part.predicted_seconds for part in parts), default=0.0),
            exchange=exchange,
        )


def composite_call(composite: Composite, length: int) -> Call:
    spec = composite.spec
    tolerance = CallTolerance.TOLERANCE_RING if spec.tolerance == RING else CallTolerance.TOLERANCE_DEFAULT
    call = Call(spec.kind, spec.dtype, spec.operator, spec.root, Algorithm.AUTO, 0, length, tolerance)
    return replace(call, collective=composite.number)


def _loosest(choices: list[Choice], spec: Collective, places: int) -> Choice:
    """As accurate as the worst of them. What a server sends is up to `places` times as large as a rank's term."""
    worst = max(choices, key=lambda each: each.error_bound, default=Choice(Algorithm.RING))
    rounds_floats = places > 1 or any(not each.lane_bits or each.algorithm.is_hybrid for each in choices)
    as_ring = any(each.as_ring for each in choices) or (
        places > 1 and spec.tolerance == RING and spec.can_gain_from_ring
    )
    algorithm = Algorithm.HYBRID_RING if worst.lane_bits and rounds_floats else worst.algorithm
    return replace(worst, algorithm=algorithm, up_to=None, error_bound=worst.error_bound * places, as_ring=as_ring)
