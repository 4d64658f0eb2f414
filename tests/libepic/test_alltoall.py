"""Alltoall on the links of the hosts' ring."""

import numpy as np
import pytest

import epic
from epic.ir.host import Call
from epic.ir.types import Algorithm, DType, Kind, Operator
from epic.labs.settings import Settings
from epic.labs.sim.simulator import Simulator
from tests.support.common import ROUGH, compile_text, run_right


def spec(ranks, length="*"):
    return f"group g = {ranks} ranks\ncollective c = alltoall of int16[{length}] over g"


@pytest.mark.parametrize("ranks", [1, 2, 3, 5, 8, 11, 22])
@pytest.mark.parametrize("part", [0, 1, 2048, 5001])
def test_each_rank_gets_its_part_of_every_input(ranks, part):
    rows = np.random.default_rng(part).integers(-30000, 30000, (ranks, ranks * part), np.int16)
    outputs = run_right(compile_text(spec(ranks)), {"c": rows}, faults=ROUGH)["c"].outputs
    for rank, output in enumerate(outputs):
        np.testing.assert_array_equal(output, rows[:, rank * part : (rank + 1) * part].ravel())


def uneven(counts, expected):
    ranks = len(counts)
    simulator = Simulator(compile_text(spec(ranks)), Settings(ROUGH))
    inputs = [np.repeat(np.arange(ranks, dtype=np.int16) + 100 * rank, counts[rank]) for rank in range(ranks)]
    outputs = [np.full(expected[:, rank].sum() + 4, -1, np.int16) for rank in range(ranks)]
    calls = []
    for rank in range(ranks):
        sizes = {"input_counts": tuple(counts[rank].tolist()), "output_counts": tuple(expected[:, rank].tolist())}
        call = Call(Kind.ALLTOALL, DType.INT16, Operator.SUM, 0, Algorithm.AUTO, 0, 0, **sizes)
        calls.append(simulator.call("g", rank, call, inputs[rank], outputs[rank]))
    simulator.run()
    assert all((output[-4:] == -1).all() for output in outputs)
    return [call.error for call in calls], [output[:-4] for output in outputs]


def test_uneven_parts():
    counts = np.random.default_rng(0).choice([0, 1, 2048, 4096, 30001], (7, 7))
    errors, outputs = uneven(counts, counts)
    assert errors == [""] * 7
    for rank, output in enumerate(outputs):
        np.testing.assert_array_equal(output, np.repeat(100 * np.arange(7) + rank, counts[:, rank]))


@pytest.mark.parametrize("sent", [5, 9000])
def test_a_part_of_another_size_is_named_by_the_rank_that_gets_it(sent):
    expected = np.full((5, 5), 100)
    counts = expected.copy()
    counts[1, 4] = sent
    errors, _ = uneven(counts, expected)
    assert errors[:4] == [""] * 4 and f"rank 1 sends {sent} elements to rank 4, which expects 100" in errors[4]


def test_it_stays_on_the_hosts_whatever_mode_is_forced():
    assert compile_text(spec(4, 64), mode="translated").plan.collectives[0].choices[0].algorithm is Algorithm.RING


def test_the_parts_must_be_equal_in_a_spec():
    with pytest.raises(epic.SourceError, match="10 elements cannot be split into 4 equal parts"):
        compile_text(spec(4, 10))


@pytest.mark.parametrize("ranks", [4, 8, 13])
def test_the_prediction(ranks):
    bundle = compile_text(spec(ranks, ranks << 16))
    assert run_right(bundle)["c"].seconds == pytest.approx(bundle.plan.collectives[0].predicted_seconds, rel=0.15)
