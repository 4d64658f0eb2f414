"""The 8-bit floats, judged by PyTorch's own conversions."""

import numpy as np
import pytest

from tests.support.common import ROUGH, compile_text, run_right

torch = pytest.importorskip("torch")

TYPES = {"float8_e4m3": torch.float8_e4m3fn, "float8_e5m2": torch.float8_e5m2}
PATHS = [("bmv2", "translated"), ("tofino2", "augmented"), ("engine", "terminated"), ("bmv2", "host")]
every_type, every_path = pytest.mark.parametrize("dtype", TYPES), pytest.mark.parametrize(("target", "mode"), PATHS)
OPERATORS = {"sum": np.sum, "avg": np.mean, "max": np.max, "min": np.min}
PAIRS = np.array(np.meshgrid(range(256), range(256)), np.uint8).reshape(2, -1)


def real(patterns, dtype):
    return torch.from_numpy(np.ascontiguousarray(patterns)).view(TYPES[dtype]).double().numpy()


def rounded(values, dtype):
    nearest = torch.from_numpy(values).to(TYPES[dtype]).double().numpy()
    # PyTorch's cast saturates, which would hide an overflow.
    return np.where(np.abs(values) > 464, np.nan, nearest) if dtype == "float8_e4m3" else nearest


def run(call, rows, target, mode):
    bundle = compile_text(f"group g = {len(rows)} ranks\ncollective c = {call} over g", target=target, mode=mode)
    return run_right(bundle, {"c": rows}, faults=ROUGH)["c"].outputs


@every_type
@pytest.mark.parametrize(
    ("target", "mode", "operator"),
    # A Tofino has no 8-bit lanes, in which to compare.
    [(*path, op) for path in PATHS for op in OPERATORS if path[0] != "tofino2" or op in ("sum", "avg")],
)
def test_every_pair_of_values(dtype, target, mode, operator):
    rows = PAIRS[:, np.argsort(np.abs(real(PAIRS, dtype)).max(axis=0))]
    with np.errstate(invalid="ignore"):
        expected = rounded(OPERATORS[operator](real(rows, dtype), axis=0), dtype)
    found = run(f"allreduce({operator}) of {dtype}[*]", rows, target, mode)
    np.testing.assert_array_equal(real(found[1], dtype), expected)


@every_type
@every_path
def test_a_short_sum_is_rounded_once(dtype, target, mode):
    rows = np.random.default_rng(0).integers(0x20, 0x50, (8, 1001), np.uint8) | np.uint8([[0], [0x80]] * 4)
    found = run(f"allreduce(sum) of {dtype}[*]", rows, target, mode)
    np.testing.assert_array_equal(real(found[0], dtype), rounded(real(rows, dtype).sum(axis=0), dtype))


@every_type
@every_path
def test_a_copy_keeps_every_bit(dtype, target, mode):
    rows = np.arange(256, dtype=np.uint8).reshape(4, -1)
    assert run(f"allgather of {dtype}[*]", rows, target, mode)[2].tolist() == list(range(256))
