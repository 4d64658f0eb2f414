"""The one-pass loops of fixed point give the bits of the general ones, which test_long_floats.py holds to NumPy."""

import zlib
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from epic.ir import wire
from epic.ir.types import DType
from epic.runtime.binding import library_path, runtime_includes
from epic.support.headers import Library

FORMATS = [("float32", 32), ("float32", 32 | wire.NARROW_SCALES)]
FORMATS += [(name, bits) for name in ("bfloat16", "float16") for bits in (32, 16, 16 | wire.AS_RING)]


@cache
def library():
    return Library(library_path(), ["plain_runs.h", "scales.h", "crc32.h"], runtime_includes())


def elements(chance, name, count):
    """Each stretch has a size of its own, from subnormal to the largest, and some are zeros or hold an Inf."""
    least, most = (-26, 14) if name == "float16" else (-152, 126)
    sizes = np.repeat(2.0 ** chance.integers(least, most, count // 256 + 1), chance.choice([256, count]))[:count]
    values = chance.uniform(0.2, 3.99, count) * chance.choice([-1, 1], count) * sizes
    values[: chance.choice([0, 0, 150])] = 0
    values[chance.integers(count)] = chance.choice([values[0], values[0], np.inf, np.nan, 0, values[-1] / 1e5])
    if name == "bfloat16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(name)


def converted(name, lane_bits, seed):
    """The scales, the first pass, and what that and some other sums decode to. Also how much of it was plain."""
    c, ffi, chance = library().c, library().ffi, np.random.default_rng(seed)
    ranks, dtype = int(chance.choice([2, 3, 8, 64])), list(DType).index(DType(name))
    payload = int(chance.choice([768, 4096]))
    call = ffi.new("epic_call *", {"type": dtype, "op": int(chance.integers(2)), "lane_bits": lane_bits})
    format = ffi.new("fixed_format *", c.fixed_point_format(call, ranks, payload))
    count = (payload >> format.lane_log) - int(chance.choice([0, 0, 1, 37]))
    data, runs = elements(chance, name, count), -(-count // format.run_length)
    given, own = ffi.from_buffer("uint8_t[]", data), ffi.new("uint32_t[]", runs * format.scale_lanes)
    c.fixed_point_scan(format, own, given, count)
    scales = ffi.new("run_scale[]", [c.scales_read(format, own + run * format.scale_lanes) for run in range(runs)])
    block, lanes = ffi.new("fixed_block *", (format, scales, count)), ffi.new("uint8_t[4096]")
    found = [list(own), c.fixed_point_encode(block, 0, lanes, given), bytes(lanes)]
    any_sums = (chance.integers(-(1 << 31), 1 << 31, 1024) >> chance.integers(0, 31, 1024)).astype(">i4").tobytes()
    for sums in (bytes(lanes), any_sums):
        output = ffi.new("uint8_t[]", data.nbytes)
        c.fixed_point_decode(block, 0, output, sums, ffi.new("double[2048]"))
        found.append(bytes(output))
    return found, c.plain_runs_encode(block, lanes, given)


@pytest.mark.parametrize(("name", "lane_bits"), FORMATS)
def test_both_kinds_of_loop_agree(name, lane_bits):
    fast, plain = zip(*(converted(name, lane_bits, seed) for seed in range(300)), strict=True)
    has_avx2 = "avx2" in Path("/proc/cpuinfo").read_text().split()
    assert (sum(map(bool, plain)) > 30) == has_avx2
    library().c.plain_runs_are_off = True
    try:
        for seed, found in enumerate(fast):
            assert converted(name, lane_bits, seed) == (found, 0), seed
    finally:
        library().c.plain_runs_are_off = False


def test_a_crc_copies_exactly_what_it_reads():
    c, ffi, data = library().c, library().ffi, np.random.default_rng(0).bytes(4200)
    for length in (*range(300), 4095, 4096, 4100):
        copy = ffi.new("uint8_t[]", length + 64)
        assert c.epic_crc32_copying(7, copy, data, length) == zlib.crc32(data[:length], 7)
        assert bytes(copy) == data[:length] + bytes(64)
