"""Long fixed-point sums against exact rational arithmetic, and the oracle against planted faults."""

import math
from fractions import Fraction

import numpy as np
import pytest

from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong
from tests.support.common import ROUGH, compile_text, run_right

INF, NAN, LARGEST = np.inf, np.nan, np.finfo(np.float32).max


def spec(ranks, dtype="float32", operator="sum"):
    text = f"group g = {ranks} ranks {{ payload = 64 }}\ncollective c = allreduce({operator}) of {dtype}[*] over g"
    return compile_text(text, mode="translated")


def add(rows):
    """In a long call, so that blocks share a scale."""
    rows = np.float32(rows)
    padded = np.pad(rows, ((0, 0), (0, 1024)))
    return run_right(spec(len(rows)), {"c": padded}, faults=ROUGH)["c"].outputs[0, : rows.shape[1]]


@pytest.mark.parametrize("ranks", [2, 3, 7, 8])
def test_the_bound_holds_at_every_magnitude(ranks):
    generator = np.random.default_rng(ranks)
    scales = np.repeat(10.0 ** np.arange(-44, 37, 4), 16)
    rows = np.float32(generator.standard_normal((ranks, len(scales))) * scales)
    for index, found in enumerate(add(rows)):
        largest = np.abs(rows[:, index // 16 * 16 :][:, :16]).max()
        error = abs(Fraction(float(found)) - sum(map(Fraction, rows[:, index].tolist())))
        assert error <= Fraction(float(largest)) * ranks**2 / 2**30 + Fraction(float(np.spacing(abs(found)))) / 2


@pytest.mark.parametrize(("operator", "ranks"), [("sum", 3), ("avg", 3), ("avg", 4)])
def test_the_bits_are_those_of_the_same_steps_in_double_precision(operator, ranks):
    generator = np.random.default_rng(ranks)
    blocks = 2.0 ** np.arange(-149, 124)[:, None] * generator.uniform(-1, 1, (ranks, 273, 16))
    rows = np.float32(blocks * 2.0 ** -generator.choice([0, 0, 3, 9, 20, 28], blocks.shape))
    rows[0, :, 0] = 2.0 ** np.arange(-149, 124)
    # The scale, and enough digits for each sum to keep 11 bits. A subnormal counts as the smallest there is.
    exponents, bits = np.abs(rows).view(np.uint32).astype(int) >> 23, 31 - (ranks - 1).bit_length()
    top = np.maximum(exponents.max(axis=(0, 2)), 1) - 126
    least = np.maximum(exponents.min(axis=2).max(axis=0), np.where(rows, exponents, 255).min(axis=(0, 2)))
    digits = np.maximum(1, -(-(top - np.where(least, least - 126 - 11, -149)) // bits))
    factors = 2.0 ** (digits * bits - top)[:, None]
    sums = np.apply_along_axis(math.fsum, 0, np.rint(rows * factors))
    expected = np.float32(sums / (factors * (ranks if operator == "avg" else 1)))
    assert {1, 2} <= set(digits)
    found = run_right(spec(ranks, operator=operator), {"c": rows.reshape(ranks, -1)})["c"].outputs[0]
    np.testing.assert_array_equal(found, expected.ravel())


def test_infinities_land_where_ieee_addition_puts_them():
    rows = [[INF, INF, NAN, -INF, 1, LARGEST, -LARGEST], [1, -INF, 1, -INF, 2, LARGEST, -LARGEST]]
    np.testing.assert_array_equal(add(rows)[[0, 1, 2, 3, 5, 6]], [INF, NAN, NAN, -INF, INF, -INF])
    np.testing.assert_array_equal(add([[INF, 1.5] * 20, [1, 2] * 20]), [INF, 3.5] * 20)


def test_the_largest_values_do_not_overflow_a_lane():
    below_two = np.nextafter(np.float32(2), 0)
    np.testing.assert_array_equal(add([[below_two, -below_two]] * 8), [8 * below_two, -8 * below_two])


@pytest.mark.parametrize(("dtype", "error"), [("int32", 1), ("float32", 1e-5), ("float32", NAN)])
@pytest.mark.parametrize("ranks_hit", [slice(None), slice(1, 2)])
def test_the_oracle_sees_one_wrong_element(dtype, error, ranks_hit):
    bundle = spec(3, dtype)
    (job,) = make_jobs(bundle.plan, {}, 0)
    outputs = run_right(bundle)["c"].outputs
    outputs[ranks_hit, 100] += error
    assert count_wrong(bundle.plan, job, outputs) == len(outputs[ranks_hit])


@pytest.mark.parametrize(("factor", "wrong"), [(1e-30, 0), (1e-10, 3)])
def test_the_oracle_allows_a_nan_only_where_a_partial_product_vanishes(factor, wrong):
    bundle = compile_text("group g = 3 ranks\ncollective c = allreduce(prod) of float32[1] over g")
    factors = np.float32([[factor], [factor], [INF]])
    (job,) = make_jobs(bundle.plan, {"c": factors}, 0)
    with np.errstate(all="ignore"):
        assert np.isnan(factors.prod()) == (not wrong)
    assert count_wrong(bundle.plan, job, np.full((3, 1), NAN, np.float32)) == wrong
