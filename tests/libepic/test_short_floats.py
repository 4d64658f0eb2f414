"""A float sum of up to 4 KiB is as accurate, element by element, as IEEE addition in its type."""

from fractions import Fraction

import numpy as np
import pytest

from epic.ir.types import DType
from epic.labs.workload.floats import from_real, to_real
from tests.support.common import ROUGH, compile_text, run_right

INF, NAN = np.inf, np.nan
# Significant bits, the smallest positive value, and the powers of ten to draw from.
FORMATS = {
    "float16": (11, 2.0**-24, (-8, 2)),
    "bfloat16": (8, 2.0**-133, (-40, 35)),
    "float32": (24, 2.0**-149, (-45, 35)),
    "float64": (53, 2.0**-1074, (-40, 40)),
}
PATHS = [
    *((target, "auto") for target in ("bmv2", "tofino", "tofino2", "engine", "plain")),
    *((target, "translated") for target in ("bmv2", "tofino", "tofino2")),
    *((target, "augmented") for target in ("bmv2", "tofino2")),
    ("engine", "terminated"),
    ("bmv2", "host"),
]
CALLS = ("allreduce(sum) of {}[*] over g", "allreduce(avg) of {}[*] over g", "reduce(sum) of {}[*] over g to 1")
CALLS += ("reduce_scatter(sum) of {}[*] over g",)
RACKS = """fabric f {
    switch spine : plain  switch leaf[2]  host h[8]
    link h[0:4] -- leaf[0]  link h[4:8] -- leaf[1]  link leaf[*] -- spine { rate = 10Mbps }
}
group g = h[*]
collective c = allreduce(sum) of float32[1000] over g"""


def draw(generator, dtype, ranks, length):
    """Elements are far apart. In half of them, so are the ranks' terms."""
    low, high = FORMATS[dtype][2]
    powers = generator.uniform(low, high, length) - generator.uniform(0, 12, (ranks, length)) * (np.arange(length) % 2)
    return from_real(generator.standard_normal((ranks, length)) * 10.0**powers, DType(dtype))


def assert_as_accurate_as_ieee(dtype, rows, found, averages=False):
    """N - 1 additions err by at most (N - 1) u times the sum of the magnitudes, and a division adds one rounding."""
    digits, smallest, _ = FORMATS[dtype]
    divisor, roundings = (len(rows), len(rows)) if averages else (1, len(rows) - 1)
    columns, results = (to_real(each, DType(dtype)).astype(float).T.tolist() for each in (rows, found))
    for column, result in zip(columns, results, strict=True):
        terms = list(map(Fraction, column))
        bound = roundings * sum(map(abs, terms)) / 2**digits / divisor + Fraction(smallest) / 2 * averages
        assert abs(Fraction(result) - sum(terms) / divisor) <= bound, (dtype, column, result)


@pytest.mark.parametrize(("target", "mode"), PATHS)
def test_elements_that_span_forty_orders_of_magnitude(target, mode):
    generator = np.random.default_rng(PATHS.index((target, mode)))
    dtypes = [each for each in FORMATS if each != "float64" or mode not in ("translated", "augmented")]
    calls = [(dtype, call.format(dtype)) for dtype in dtypes for call in CALLS]
    for ranks in (2, 3, 8):
        text = f"group g = {ranks} ranks\n" + "".join(f"collective c{i} = {c}\n" for i, (_, c) in enumerate(calls))
        inputs = {}
        for index, (dtype, _) in enumerate(calls):
            most = 4096 // DType(dtype).size // ranks
            length = ranks * generator.choice([1, generator.integers(1, 60), generator.integers(1, most), most])
            inputs[f"c{index}"] = draw(generator, dtype, ranks, length)
        outcomes = run_right(compile_text(text, target=target, mode=mode), inputs, faults=ROUGH)
        for (dtype, call), (name, rows) in zip(calls, inputs.items(), strict=True):
            outputs = outcomes[name].outputs
            found = outputs.ravel() if "scatter" in call else outputs[1]
            assert_as_accurate_as_ieee(dtype, rows, found, averages="avg" in call)


def add(rows, dtype="float32", group=""):
    text = f"group g = {len(rows)} ranks {group}\ncollective c = allreduce(sum) of {dtype}[*] over g"
    return run_right(compile_text(text, mode="translated"), {"c": rows}, faults=ROUGH)["c"].outputs[0]


def test_a_loss_beside_a_count_of_tokens():
    rows = np.float32([[0.25, 1e-3, 1e9]] * 8)
    assert add(rows).tolist() == np.float32([2, 0.008, 8e9]).tolist()


@pytest.mark.parametrize("group", ["", "{ payload = 4, window = 1 }", "{ payload = 64 }"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_two_ranks_get_the_bits_of_one_addition(dtype, group):
    limits = np.finfo(dtype)
    edges = np.array([0.0, -0.0, INF, -INF, NAN, limits.max, -limits.max, limits.smallest_subnormal, 1], dtype)
    pairs = np.array(np.meshgrid(edges, edges)).reshape(2, -1)
    rows = np.hstack([pairs, draw(np.random.default_rng(0), dtype, 2, 4096 // pairs.itemsize - pairs.shape[1])])
    with np.errstate(all="ignore"):
        found, expected = add(rows, dtype, group), rows[0] + rows[1]
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("ranks", [1, 200])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_lone_term_comes_back_as_it_was(dtype, ranks):
    rows = draw(np.random.default_rng(1), dtype, ranks, 64)
    rows[1:] = 0
    found = add(rows, dtype)
    np.testing.assert_array_equal(to_real(found, DType(dtype)), to_real(rows[0], DType(dtype)))


def test_a_hybrid():
    bundle, rows = compile_text(RACKS), draw(np.random.default_rng(2), "float32", 8, 1000)
    assert bundle.plan.collectives[0].choices[0].algorithm.is_hybrid
    assert_as_accurate_as_ieee("float32", rows, run_right(bundle, {"c": rows})["c"].outputs[0])
