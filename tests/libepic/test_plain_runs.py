"""The one-pass loops of fixed point give the bits of the general ones, which test_long_floats.py holds to NumPy."""

import zlib
from pathlib import Path

import numpy as np
import pytest

from epic.ir import wire
from epic.ir.types import DType
from epic.labs.workload.floats import from_real
from epic.runtime.binding import generated_directory, library_path
from epic.support import native
from epic.support.headers import Library

HEADERS = ["plain_runs.h", "scales.h", "crc32.h"]
EXPONENTS = {"bfloat16": (-152, 126), "float16": (-26, 14), "float8_e4m3": (-11, 7), "float8_e5m2": (-18, 14)}
FORMATS = [("float32", 32), ("float32", 32 | wire.NARROW_SCALES)]
FORMATS += [(name, bits) for name in EXPONENTS for bits in (32, 16, 16 | wire.AS_RING)]
PROCESSOR = Path("/proc/cpuinfo").read_text().split()


@pytest.fixture(scope="module", params=["this processor's widest vectors", "AVX2 in a build for any processor"])
def library(request):
    includes = [generated_directory(), native.INCLUDE, native.CORE]
    if request.param.startswith("AVX2") and "avx512bw" in PROCESSOR:
        sources = [native.CORE / f"{name}.c" for name in ("fixed_point", "plain_runs", "scales", "digits", "crc32")]
        return Library(native.shared_library("portable", sources, includes, ["-march=x86-64"]), HEADERS, includes)
    return Library(library_path(), HEADERS, includes)


def elements(chance, name, count):
    """Each stretch has a size of its own, from subnormal to the largest. Some hold zeros, small values or an Inf."""
    least, most = EXPONENTS.get(name, (-152, 126))
    sizes = np.repeat(2.0 ** chance.integers(least, most, count // 256 + 1), chance.choice([256, count]))[:count]
    values = chance.uniform(0.2, 3.99, count) * chance.choice([-1, 1], count) * sizes
    are_small = chance.random(count) < chance.choice([0, 0, 0.02, 0.25])
    values[are_small] /= 2.0 ** chance.integers(0, chance.choice([12, 20]), are_small.sum())
    values[chance.random(count) < chance.choice([0, 0, 0.1, 0.5])] = 0
    values[: chance.choice([0, 0, 150])] = 0
    values[chance.integers(count)] = chance.choice([values[0], values[0], np.inf, np.nan, 0, values[-1] / 1e5])
    return from_real(values, DType(name))


def converted(library, name, lane_bits, seed):
    """The scales, the first pass, and what that and some other sums decode to. Also how much of it was plain."""
    c, ffi, chance = library.c, library.ffi, np.random.default_rng(seed)
    ranks, dtype = int(chance.choice([2, 3, 8, 64, 128, 255])), list(DType).index(DType(name))
    payload = int(chance.choice([768, 4096]))
    call = ffi.new("epic_call *", {"type": dtype, "op": int(chance.integers(2)), "lane_bits": lane_bits})
    format = ffi.new("fixed_format *", c.fixed_point_format(call, ranks, payload))
    count = (payload >> format.lane_log) - int(chance.choice([0, 0, 1, 37]))
    data, runs = elements(chance, name, count), -(-count // format.run_length)
    given, own = ffi.from_buffer("uint8_t[]", data), ffi.new("uint32_t[]", runs * format.scale_lanes)
    c.fixed_point_scan(format, own, given, count)
    scales = ffi.new("run_scale[]", runs)
    c.scales_read(format, scales, own, runs)
    block, lanes = ffi.new("fixed_block *", (format, scales, count)), ffi.new("uint8_t[4096]")
    found = [list(own), c.fixed_point_encode(block, 0, lanes, given), bytes(lanes)]
    any_sums = (chance.integers(-(1 << 31), 1 << 31, 1024) >> chance.integers(0, 31, 1024)).astype(">i4").tobytes()
    for sums in (bytes(lanes), any_sums):
        output = ffi.new("uint8_t[]", data.nbytes)
        c.fixed_point_decode(block, 0, output, sums, ffi.new("double[2048]"))
        found.append(bytes(output))
    return found, c.plain_runs_encode(block, lanes, given)


@pytest.mark.parametrize(("name", "lane_bits"), FORMATS)
def test_both_kinds_of_loop_agree(library, name, lane_bits):
    fast, plain = zip(*(converted(library, name, lane_bits, seed) for seed in range(200)), strict=True)
    assert (sum(map(bool, plain)) > 30) == ("avx2" in PROCESSOR)
    library.c.plain_runs_are_off = True
    try:
        for seed, found in enumerate(fast):
            assert converted(library, name, lane_bits, seed) == (found, 0), seed
    finally:
        library.c.plain_runs_are_off = False


def test_a_crc_copies_exactly_what_it_reads(library):
    c, ffi, data = library.c, library.ffi, np.random.default_rng(0).bytes(4200)
    for length in (*range(600), 4095, 4096, 4100):
        copy = ffi.new("uint8_t[]", length + 64)
        assert c.epic_crc32_copying(7, copy, data, length) == zlib.crc32(data[:length], 7)
        assert bytes(copy) == data[:length] + bytes(64)
