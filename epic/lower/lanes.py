"""Whether a group's trees can compute a collective, and in which lanes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from epic.ir.capabilities import Operation, native_lane_bits, native_operation
from epic.ir.plan import Choice, Tree
from epic.ir.program import RING, Collective
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, DType
from epic.lower.sizing import Infeasible
from epic.targets.registry import target_of

_ELSEWHERE = "use --mode auto, or engine switches"
_MARGIN_BITS = 3.5
"""For the values that lie below the largest of their run. Fitted to the gradients of language models."""
_MOST_NARROW_RANKS = 128
LEAST_NARROW_TOLERANCE = 1e-4
"""Plans of version 1 state this where their spec named none."""


def fixed_point_bound(trees: Sequence[Tree], lane_bits: int) -> float:
    """The error of a sum, as a fraction of the largest magnitude in its block."""
    return sum(len(tree.hosts) ** 2 for tree in trees) * 2.0 ** (2 - lane_bits) if lane_bits else 0.0


def keeps_up_with_ring(dtype: DType, ranks: int) -> bool:
    """Whether 16-bit lanes err less than a ring. Each doubling of the ranks costs them a bit, and a ring half a bit."""
    digit_bits = 15 - max(1, (ranks - 1).bit_length())
    return digit_bits + math.log2(ranks) / 2 >= dtype.fraction_bits + _MARGIN_BITS and ranks <= _MOST_NARROW_RANKS


def choose_lanes(spec: Collective, trees: Sequence[Tree], topology: Topology, *, as_integers: bool = False) -> Choice:
    """The fixed point for a float sum, or the collective's native operation. An exchange adds only `as_integers`."""
    kinds = {topology.devices[switch].kind: switch for tree in trees for switch in tree.modes}
    payload, ranks = min(tree.payload for tree in trees), max(len(tree.hosts) for tree in trees)

    def obstacle(operation: Operation, bits: int) -> str:
        if as_integers and operation is not Operation.ADD and operation is native_operation(spec):
            return f"an exchange cannot {operation.value}"
        for kind, switch in kinds.items():
            capabilities = target_of(topology.devices[switch]).capabilities
            if operation not in capabilities.operations:
                return f"{kind} switch '{switch}' cannot {operation.value}"
            if bits not in capabilities.lane_bits:
                return f"{kind} switch '{switch}' has no {bits}-bit lanes"
        return f"a payload of {payload} bytes cannot hold a {bits}-bit lane" if bits > 8 * payload else ""

    def in_fixed_point(bits: int, as_ring: bool = False) -> Choice:
        has_narrow_scales = (as_ring or bits == 32) and not obstacle(Operation.MAX, 16 if as_ring else 8)
        return Choice(Algorithm.TREE, None, bits, fixed_point_bound(trees, bits), as_ring, has_narrow_scales)

    native = obstacle(native_operation(spec), native_lane_bits(spec) if spec.kind.reduces else 32)
    has_fixed_point = spec.adds_floats and spec.dtype is not DType.FLOAT64
    has_fixed_point = has_fixed_point and not obstacle(Operation.ADD, 32) and not obstacle(Operation.MAX, 32)
    # Fixed point's bound is always below that of the hosts, so only a number can refuse it.
    allowed = math.inf if spec.tolerance is None or spec.tolerance == RING else spec.tolerance
    if has_fixed_point and spec.dtype.is_narrow_float:
        if spec.tolerance == RING and keeps_up_with_ring(spec.dtype, ranks):
            return in_fixed_point(16, as_ring=True)
        if LEAST_NARROW_TOLERANCE < allowed < math.inf and fixed_point_bound(trees, 16) <= allowed:
            return in_fixed_point(16)
    # Floating point is as fast as 32-bit lanes, and needs no agreement on a scale.
    if not native:
        return Choice(Algorithm.TREE)
    if not has_fixed_point or not allowed:
        raise Infeasible(native, _ELSEWHERE)
    if (bound := fixed_point_bound(trees, 32)) <= allowed:
        return in_fixed_point(32)
    reason = f"{native}, and fixed point may err by {bound:.2g}, more than the tolerance of {allowed:g}"
    raise Infeasible(reason, f"name no tolerance or one of {min(bound * 1.1, 0.9):.2g}, or {_ELSEWHERE}")
