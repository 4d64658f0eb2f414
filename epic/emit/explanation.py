"""The explanations of a whole plan: each of the spec's collectives once, and the memory that all take together."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from epic.emit.account import FORWARD, UNCROSSED, Alike, Explanation, SwitchRole, explain_one, precision
from epic.ir import memory
from epic.ir.plan import CollectivePlan, Plan
from epic.ir.printer import format_signature
from epic.ir.servers import Subgroup
from epic.ir.topology import Topology
from epic.ir.units import format_duration
from epic.lower.composites import Composition

_INSIDE = "inside each server"


@dataclass(frozen=True)
class MemoryUse:
    """Of one switch or reducer, in bytes."""

    used: int
    total: int
    trees: int


def memory_use(plan: Plan) -> dict[str, MemoryUse]:
    """Of those that have a tree."""
    used, trees = Counter[str](), Counter[str]()
    for tree in (tree for group in plan.groups for tree in group.trees):
        used.update({name: need.size for name, need in memory.footprints(tree).items()})
        trees.update(tree.modes.keys())
    devices = *plan.fabric.switches, *plan.fabric.reducers
    return {
        each.name: MemoryUse(used[each.name], each.memory, trees[each.name]) for each in devices if trees[each.name]
    }


def explain(plan: Plan) -> list[Explanation]:
    topology = Topology(plan.fabric)
    composition = Composition(plan, topology)

    def explained(part: CollectivePlan) -> Explanation:
        return explain_one(plan, topology, part, composition.groups[part.spec.group])

    explanations = []
    for collective in composition.collectives():
        subgroups = composition.subgroups(collective.spec.group)
        parts = [list(map(explained, composition.parts(collective.spec, each))) for each in subgroups]
        is_composite = collective.spec.name in composition.composites
        explanations.append(_together(collective, subgroups, parts) if is_composite else parts[0][0])
    return explanations


def _together(whole: CollectivePlan, subgroups: tuple[Subgroup, ...], parts: list[list[Explanation]]) -> Explanation:
    spec, ranks, every = whole.spec, len(subgroups[0].rows), [part for each in parts for part in each]
    length, choice = spec.nominal_length(ranks), (whole.exchange.choice if whole.exchange else whole.choices[0])
    slowest = max(every, key=lambda part: part.predicted_seconds, default=None)
    methods = list(dict.fromkeys(part.method for part in every))
    method = ", or ".join(methods) if all(len(each) == 1 for each in parts) else ", and ".join(methods)
    if any(subgroup.places > 1 for subgroup in subgroups):
        method = f"{_INSIDE}, then {method}" if method else _INSIDE
    alone = Explanation(
        spec.name,
        format_signature(spec),
        spec.group,
        length,
        choice.algorithm,
        method,
        0.0,
        *precision(whole, choice, ranks, length),
        (),
        _roles(every),
        (),
        overlaps=spec.overlaps,
        shares_steps=whole.exchange is not None,
        subgroups=_alike(subgroups, parts),
        groups=tuple((part.group, part.algorithm) for part in every),
    )
    if not slowest:
        return alone
    # A stripe's other ways cannot be weighed apart from the other stripes'.
    is_comparable = all(len(each) <= 1 for each in parts)
    return replace(
        alone,
        algorithm=slowest.algorithm,
        predicted_seconds=slowest.predicted_seconds,
        traffic=slowest.traffic,
        unmarked=tuple(dict.fromkeys(name for part in every for name in part.unmarked)),
        alternatives=slowest.alternatives if is_comparable else (),
        seconds_as_ring=slowest.seconds_as_ring,
    )


def _alike(subgroups: tuple[Subgroup, ...], parts: list[list[Explanation]]) -> tuple[Alike, ...]:
    found: dict[object, Alike] = {}
    for subgroup, explained in zip(subgroups, parts, strict=True):
        total = sum(stripe.share for stripe in subgroup.stripes)
        shares = (f"{100 * stripe.share / total:.3g}%" if len(explained) > 1 else "all" for stripe in subgroup.stripes)
        stripes = tuple(f"{share} {part.method}" for share, part in zip(shares, explained, strict=True))
        seconds = max((part.predicted_seconds for part in explained), default=0.0)
        key = subgroup.server_count, stripes, format_duration(seconds)
        first = found.get(key, Alike(0, len(subgroup.rows), subgroup.server_count, stripes, seconds))
        found[key] = replace(first, count=first.count + 1)
    return tuple(found.values())


def _roles(parts: list[Explanation]) -> dict[str, SwitchRole]:
    found: dict[str, list[SwitchRole]] = {}
    for part in parts:
        for name, role in part.switches.items():
            found.setdefault(name, []).append(role)
    return {name: _merged(roles) for name, roles in found.items()}


def _merged(roles: list[SwitchRole]) -> SwitchRole:
    trees = [role for role in roles if role.realization != FORWARD]
    if not trees:
        return next((role for role in roles if role.reason != UNCROSSED), roles[0])
    reason = trees[0].reason if len(trees) == 1 else f"has {len(trees)} trees; the first {trees[0].reason}"
    return SwitchRole(trees[0].realization, reason, sum(role.memory for role in trees))
