"""Long float sums: small values beside large ones, `tolerance = ring`, and large groups."""

import numpy as np
import pytest

import epic
from epic.emit.explanation import explain
from epic.ir.types import Algorithm, DType
from epic.labs.workload.floats import from_real, to_real
from tests.support.common import ROUGH, compile_text, run_right

PATHS = [("bmv2", "translated"), ("bmv2", "augmented"), ("tofino", "translated"), ("engine", "terminated")]
every_tree = pytest.mark.parametrize(("target", "mode"), PATHS)
every_path = pytest.mark.parametrize(("target", "mode"), [*PATHS, ("bmv2", "host")])
RING = "{ tolerance = ring }"


def add(values, dtype, attributes="", call="allreduce(sum)", faults=ROUGH, **choices):
    """The outcome, the sums as real numbers, and the exact sums."""
    text = f"group g = {len(values)} ranks\ncollective c = {call} of {dtype}[{values.shape[1]}] over g {attributes}"
    rows = from_real(values, DType(dtype))
    outcome = run_right(compile_text(text, **choices), {"c": rows}, **({"faults": faults} if faults else {}))["c"]
    found = to_real(outcome.outputs, DType(dtype))
    with np.errstate(invalid="ignore"):
        return outcome, found.ravel() if "scatter" in call else found[0], to_real(rows, DType(dtype)).sum(axis=0)


def ring_sum(values, dtype):
    total, *rows = to_real(from_real(values, DType(dtype)), DType(dtype))
    for row in rows:
        total = to_real(from_real(total + row, DType(dtype)), DType(dtype))
    return total


@every_tree
@pytest.mark.parametrize("call", ["allreduce(sum)", "reduce_scatter(sum)"])
@pytest.mark.parametrize(("dtype", "attributes"), [("float32", ""), ("bfloat16", ""), ("bfloat16", RING)])
@pytest.mark.parametrize("holders", [1, 8])
def test_one_large_value_puts_no_small_sum_off(target, mode, call, dtype, attributes, holders):
    values = np.full((8, 65536), 1e-6)
    values[:holders, 1234] = 1e4
    _, found, exact = add(values, dtype, attributes, call, None, target=target, mode=mode)
    np.testing.assert_allclose(found, exact, rtol=0.01)


@every_tree
def test_float32_keeps_every_magnitude_beside_zeros_and_infinities(target, mode):
    generator = np.random.default_rng(0)
    values = generator.uniform(1, 2, (4, 5000)) * 10.0 ** generator.uniform(-43, 37, 5000)
    values *= generator.random(values.shape) < 0.5
    values[0, [5, 6]], values[1, [6, 700]], values[2, 4999] = np.inf, -np.inf, np.nan
    _, found, exact = add(values, "float32", target=target, mode=mode)
    np.testing.assert_allclose(found, exact, rtol=2**-9)


@every_path
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_as_a_ring_infinities_stay_in_their_places(target, mode, dtype):
    values = np.random.default_rng(1).integers(-8, 8, (4, 6001)).astype(float)
    values[0, [5, 6]], values[1, [6, 700]], values[2, 6000], values[3, 1024:1100] = np.inf, -np.inf, np.nan, np.inf
    _, found, exact = add(values, dtype, RING, target=target, mode=mode)
    np.testing.assert_array_equal(found, exact)


@every_tree
@pytest.mark.parametrize("ranks", [4, 8, 64])
def test_as_accurate_as_a_ring_where_rows_and_columns_differ_in_size(target, mode, ranks):
    generator = np.random.default_rng(ranks)
    sizes = np.outer(10 ** generator.uniform(-7, -1, 32), generator.lognormal(0, 1, 768)).ravel()
    values = generator.standard_t(4, (ranks, sizes.size)) * sizes
    _, found, exact = add(values, "bfloat16", RING, faults=None, target=target, mode=mode)
    for measure, factor in ((lambda sums: sums, 1), (lambda sums: sums / (abs(sums) + 1e-8), 2)):
        ours, rings = (np.linalg.norm(measure(each) - measure(exact)) for each in (found, ring_sum(values, "bfloat16")))
        assert ours <= factor * rings


@every_path
def test_as_a_ring_a_bfloat16_takes_about_two_bytes(target, mode):
    values, choices = np.random.default_rng(2).standard_normal((8, 1 << 19)), {"target": target, "mode": mode}
    as_ring = add(values, "bfloat16", RING, faults=None, **choices)[0]
    text = "group g = 8 ranks\ncollective c = allreduce(sum) of int32[256Ki] over g"
    integers = run_right(compile_text(text, **choices))["c"]
    assert integers.seconds <= as_ring.seconds < 1.18 * integers.seconds


@pytest.mark.parametrize(("dtype", "ranks", "bits"), [("float32", 256, 23), ("bfloat16", 128, 7), ("float16", 8, 10)])
def test_values_just_below_a_power_of_two_do_not_overflow_a_lane(dtype, ranks, bits):
    values = np.tile([2 - 2.0**-bits, 2.0**-bits - 2, 1.0], (ranks, 1000))
    _, found, exact = add(values, dtype, RING, faults=None, mode="translated")
    np.testing.assert_allclose(found, exact, rtol=2**-bits)


def test_an_average_on_the_hosts_does_not_overflow_on_its_way():
    _, found, _ = add(np.full((8, 40000), 32768.0), "float16", RING, "allreduce(avg)", mode="host")
    assert (found == 32768).all()


@every_tree
def test_a_short_call_keeps_a_scale_for_each_element(target, mode):
    values = np.tile([0.25, 2.0**-30, 2.0**30], (8, 1))
    _, found, exact = add(values, "bfloat16", RING, target=target, mode=mode)
    np.testing.assert_array_equal(found, exact)


@pytest.mark.parametrize(("dtype", "ranks"), [("float16", 64), ("bfloat16", 256)])
def test_narrow_lanes_are_not_used_where_a_ring_would_be_more_accurate(dtype, ranks):
    text = f"group g = {ranks} ranks\ncollective c = allreduce(sum) of {dtype}[1Mi] over g {RING}"
    assert compile_text(text, mode="translated").plan.collectives[0].choices[0].lane_bits == 32


def test_a_large_group_is_refused_only_for_a_tolerance_that_it_names():
    text = "group g = 400 ranks\ncollective c = allreduce(sum) of float32[16Mi] over g"
    assert compile_text(text).plan.collectives[0].choices[0].algorithm is Algorithm.TREE
    with pytest.raises(epic.SourceError, match=r"more than the tolerance of 0\.0001"):
        compile_text(text + "{ tolerance = 1e-4 }", mode="translated")


def test_explain_compares_with_a_real_ring_and_says_what_ring_would_gain():
    text = "group g = 8 ranks\ncollective c = allreduce(sum) of bfloat16[32Mi] over g "
    (plain,), (loose,) = (explain(compile_text(text + more).plan) for more in ("", RING))
    assert plain.ring_seconds == pytest.approx(1.75 * 2**26 * 8 / 100e9 * 4182 / 4096)
    assert plain.predicted_seconds > plain.ring_seconds > loose.predicted_seconds == plain.seconds_as_ring
    assert "tolerance = ring" in plain.remarks[-1] and loose.seconds_as_ring is None
