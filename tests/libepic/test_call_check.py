"""The hash that keeps different calls apart. A step carries only its low bits."""

from dataclasses import replace
from itertools import product

import pytest

from epic.ir.host import Call
from epic.ir.types import Algorithm, DType, Kind, Operator
from epic.ir.wire import STEP_FIELDS
from tests.support.internals import internals

FIELDS = {"kind": Kind, "type": DType, "op": Operator, "algorithm": Algorithm, "lane_bits": (0, 16, 32)}
CALLS = [Call(**dict(zip(FIELDS, values, strict=True)), root=3, count=1000) for values in product(*FIELDS.values())]
RELEASED_KINDS = "allreduce reduce broadcast reduce_scatter allgather barrier"
RELEASED_TYPES = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"


@pytest.fixture(scope="module")
def checks():
    return {call: internals().c.epic_call_check(internals().new("epic_call", call)) for call in CALLS}


def test_no_two_calls_share_a_check(checks):
    assert len(set(checks.values())) == len(CALLS)


@pytest.mark.parametrize("field", FIELDS)
def test_calls_that_differ_in_one_field_differ_on_the_wire(checks, field):
    values = list(FIELDS[field])
    for call in (each for each in CALLS if getattr(each, field) == values[0]):
        carried = {checks[replace(call, **{field: value})] % (1 << STEP_FIELDS["check"]) for value in values}
        assert len(carried) == len(values), call


def test_released_calls_keep_their_checks(checks):
    kinds, types = RELEASED_KINDS.split(), RELEASED_TYPES.split()
    for call in (each for each in CALLS if each.kind in kinds and each.type in types):
        variant = (call.lane_bits // 16 * 8 + call.op.code) * 12 + types.index(call.type)
        method = call.algorithm.code * 6 + kinds.index(call.kind)
        released = call.count + variant * 0x9E3779B1 + method * 0x85EBCA6B + call.root * 0xC2B2AE35
        assert checks[call] == released % (1 << 32), call
