"""Whether a group's trees can compute a collective, and in which lanes."""

from __future__ import annotations

from collections.abc import Sequence

from epic.ir.capabilities import Operation, native_lane_bits, native_operation
from epic.ir.plan import Tree
from epic.ir.program import DEFAULT_TOLERANCE, Collective
from epic.ir.topology import Topology
from epic.ir.types import DType
from epic.lower.sizing import Infeasible
from epic.targets.registry import find_target

_ELSEWHERE = "use --mode auto, or engine switches"


def fixed_point_bound(trees: Sequence[Tree], lane_bits: int) -> float:
    """The error of a sum, as a fraction of the largest magnitude in its block."""
    return sum(len(tree.hosts) ** 2 for tree in trees) * 2.0 ** (2 - lane_bits) if lane_bits else 0.0


def choose_lanes(spec: Collective, trees: Sequence[Tree], topology: Topology) -> int:
    """The width of the fixed point for a float sum, or 0 for the collective's native operation."""
    kinds = {topology.switches[switch].kind: switch for tree in trees for switch in tree.modes}
    payload = min(tree.payload for tree in trees)

    def obstacle(operation: Operation, bits: int) -> str:
        for kind, switch in kinds.items():
            if operation not in find_target(kind).capabilities.operations:
                return f"{kind} switch '{switch}' cannot {operation.value}"
            if bits not in find_target(kind).capabilities.lane_bits:
                return f"{kind} switch '{switch}' has no {bits}-bit lanes"
        return f"a payload of {payload} bytes cannot hold a {bits}-bit lane" if bits > 8 * payload else ""

    native = obstacle(native_operation(spec), native_lane_bits(spec) if spec.kind.reduces else 32)
    widths = {max(16, spec.dtype.bits), 32} if spec.tolerance > DEFAULT_TOLERANCE else {32}
    fixed = [bits for bits in sorted(widths) if spec.adds_floats and spec.dtype is not DType.FLOAT64]
    fixed = [bits for bits in fixed if not obstacle(Operation.ADD, bits) and not obstacle(Operation.MAX, 32)]
    for bits in fixed:
        # Floating point is as fast as 32-bit lanes, and needs no agreement on a scale.
        if fixed_point_bound(trees, bits) <= spec.tolerance and (native or bits == 16):
            return bits
    if not native:
        return 0
    if not fixed or not spec.tolerance:
        raise Infeasible(native, _ELSEWHERE)
    bound = fixed_point_bound(trees, fixed[-1])
    reason = f"{native}, and fixed point may err by {bound:.2g}, more than the tolerance of {spec.tolerance:g}"
    raise Infeasible(reason, f"add {{ tolerance = {min(bound * 1.1, 0.9):.2g} }}, or {_ELSEWHERE}")
