"""The bounds that `epicc verify` picks where it is given none.

Each fault multiplies the states by ten or more, and so does a wider window. So there are two sweeps: a deep one with
many faults and the narrowest window, and a wide one with gaps, NAKs and room for a third rank, but few faults.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace

from epic.emit.bundle import Bundle
from epic.tools.verify.cases import Size, list_cases
from epic.tools.verify.checker import Budget
from epic.tools.verify.instance import Instance, make_instance

_KINDS = ("losses", "duplicates", "reorders", "timeouts")


def plan_sweeps(bundle: Bundle, bounds: Mapping[str, int], names: Sequence[str] = ()) -> list[tuple[Instance, Budget]]:
    """`bounds` holds those fields of `Size` and `Budget` that were given."""
    sweeps = {(instance.case, budget): instance for instance, budget in _sweeps(bundle, bounds, names)}
    return [(instance, budget) for (_, budget), instance in sweeps.items()]


def _sweeps(bundle: Bundle, bounds: Mapping[str, int], names: Sequence[str]) -> Iterator[tuple[Instance, Budget]]:
    asked = {kind: bounds[kind] for kind in _KINDS if kind in bounds}
    size = Size(**{name: bounds[name] for name in ("ranks", "packets", "payload") if name in bounds})
    for window in [bounds["window"]] if "window" in bounds else [1, 2]:
        for case in list_cases(bundle, replace(size, window=window, least_nodes=3 if window == 1 else 4), names):
            instance = make_instance(bundle, case)
            nodes = len(case.hosts) + sum(len(tree.aggregators) for tree in instance.group.trees)
            affordable = 1 if case.window > 1 else 3 if nodes <= 3 else 2 if nodes <= 6 else 1
            budget = Budget(**asked)
            faults = bounds.get("faults", max(affordable, sum(asked.values())))
            yield instance, replace(budget, faults=min(faults, sum(astuple(budget)[: len(_KINDS)])))
