"""Chooses the integer lanes in which each float sum travels, and refuses what switches cannot compute."""

from __future__ import annotations

from dataclasses import replace

from epic.errors import SourceError
from epic.ir.plan import CollectivePlan, Plan
from epic.ir.types import DType, Operator
from epic.lower.context import Context


def fixed_point_bound(ranks: int, lane_bits: int) -> float:
    """The error of a sum, as a fraction of the largest magnitude in its block."""
    return ranks * ranks * 2.0 ** (2 - lane_bits)


def choose_lanes(plan: Plan, context: Context) -> Plan:
    return replace(plan, collectives=tuple(_choose(each, plan, context) for each in plan.collectives))


def _choose(collective: CollectivePlan, plan: Plan, context: Context) -> CollectivePlan:
    spec = collective.spec
    span = context.program.collective_spans[spec.name]
    if spec.operator is Operator.PROD:
        raise SourceError(span, "a switch cannot multiply", "use another operator")
    if not spec.adds_floats:
        return collective
    if spec.dtype is DType.FLOAT64:
        raise SourceError(span, "a switch cannot add float64", "use float32")
    ranks = len(plan.group(spec.group).hosts)
    for bits in sorted({spec.dtype.bits, 32}):
        bound = fixed_point_bound(ranks, bits)
        if bound <= spec.tolerance:
            return replace(collective, lane_bits=bits, error_bound=bound)
    message = f"fixed point over {ranks} ranks may err by {bound:.2g}, more than the tolerance of {spec.tolerance:g}"
    raise SourceError(span, message, f"add {{ tolerance = {min(bound * 1.1, 0.9):.2g} }}")
