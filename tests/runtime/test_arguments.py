"""Arguments that are equal mean the same, whatever their types."""

from fractions import Fraction

import numpy as np
import pytest

import epic
from epic.runtime.arguments import checked_timeout
from tests.support.managed import job, on_ranks


def test_ranks_spell_a_subgroup_differently(cluster):
    spellings = [[0, 1, 2], np.arange(3), (False, 1.0, np.uint8(2))]

    def add(comm):
        with comm.subgroup(spellings[comm.rank], use_switches=np.True_ if comm.rank else 1) as subgroup:
            return subgroup.allreduce(np.ones(1))[0]

    with job(cluster().address, "a") as comms:
        assert on_ranks(add, comms) == [3, 3, 3]


def test_roots_and_timeouts(cluster):
    roots, timeouts = [1.0, np.int64(1), True], [np.float32(60), Fraction(60), np.int8(60)]
    with job(cluster().address, "a") as comms:
        for comm in comms:
            for root in (0.5, "1", None, [1], np.nan, np.arange(2)):
                with pytest.raises(epic.InputError, match="the root must be a whole number"):
                    comm.broadcast(np.ones(17), root)
            with pytest.raises(epic.InputError, match="a timeout must be a number"):
                comm.barrier(timeout="5")
            for ranks in (3, np.array(2), np.int8(2), [0, 1, 2.5], "012"):
                with pytest.raises(epic.InputError, match="subgroup"):
                    comm.subgroup(ranks)
        copies = on_ranks(lambda r: comms[r].broadcast(np.full(17, r), roots[r], timeout=timeouts[r]))
        assert (np.array(copies) == 1).all()


@pytest.mark.filterwarnings("error")
def test_timeouts_of_narrow_and_wide_types():
    assert [checked_timeout(each) for each in (np.float16(5), np.uint8(5), np.array(5.0))] == [5] * 3
    assert checked_timeout(10**400) == checked_timeout(np.float16("inf")) == 1e9


def test_connecting(cluster):
    address, numbers = cluster().address, [np.int64, float, str]

    def add(rank):
        number = numbers[rank]
        with epic.connect(rank=number(rank), size=number(3), group=np.str_("a"), manager=np.str_(address)) as comm:
            return type(comm.rank), comm.allreduce(np.ones(1))[0]

    assert on_ranks(add) == [(int, 3)] * 3
    with pytest.raises(epic.InputError, match="RANK must be a whole number"):
        epic.connect(rank=0.5, size=1, group="a", manager=address)
