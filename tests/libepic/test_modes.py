"""Every collective in every mode."""

import numpy as np
import pytest

import epic
from epic.ir.types import Algorithm, Mode
from epic.labs.settings import Faults, Settings
from epic.labs.sim.simulator import Simulator
from epic.labs.workload.floats import to_real
from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong
from epic.lower.configs import call_for
from tests.support.common import EXAMPLES, FORCED, ROUGH, compile_text, need_mininet, run_right

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
TWO_RACKS = "fabric f = clos(leaves = 2, hosts = 3, spines = 1)\n"
every_mode = pytest.mark.parametrize("choices", FORCED, ids=lambda choices: choices["mode"])


def realizations(plan):
    used = [each for each in plan.collectives if each.choices[0].algorithm.uses_switches]
    return {mode for each in used for tree in plan.group(each.spec.group).trees for mode in tree.modes.values()}


@every_mode
@pytest.mark.parametrize("on", ["sim", "mininet"])
def test_six(choices, on):
    if on == "mininet":
        need_mininet()
    bundle = epic.compile(EXAMPLES / "six.epic", **choices)
    assert realizations(bundle.plan) == {Mode(choices["mode"])} - {Mode.HOST}
    run_right(bundle, on=on, faults=ROUGH if on == "sim" else Faults(0.01, 0.01, 0.01))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on", "length"),
    [("sim", "128Ki"), ("sim", "1Mi"), ("mininet", "128Ki"), pytest.param("mininet", "1Mi", marks=pytest.mark.soak)],
)
def test_mixed_uses_several_kinds_of_switch(on, length):
    if on == "mininet":
        need_mininet()
    bundle = compile_text((EXAMPLES / "mixed.epic").read_text().replace("[1Mi]", f"[{length}]"))
    kinds = {switch.name: switch.kind for switch in bundle.plan.fabric.switches}
    assert bundle.plan.collectives[0].choices[0].algorithm is Algorithm.TREE
    assert len({kinds[name] for name in bundle.plan.group("everyone").trees[0].modes}) > 1
    run_right(bundle, on=on, faults=Faults(0.01, 0.01, 0.01) if on == "sim" else Faults())


@every_mode
def test_calls_follow_each_other_without_a_pause_on_two_levels(choices):
    text = (EXAMPLES / "six.epic").read_text().replace("5 ranks", "5 ranks { first_psn = 16777200 }")
    bundle = compile_text(TWO_RACKS + text, **choices)
    jobs, simulator = make_jobs(bundle.plan, {}, 0) * 2, Simulator(bundle, Settings(ROUGH))
    outputs = [np.zeros(job.output_shape, job.inputs.dtype) for job in jobs]
    calls = [
        simulator.call("workers", rank, job.call, job.inputs[rank], output[rank], pause=1e-4 * (index % 5 == rank))
        for index, (job, output) in enumerate(zip(jobs, outputs, strict=True))
        for rank in range(5)
    ]
    simulator.run()
    assert {call.error for call in calls} == {""}
    assert {count_wrong(bundle.plan, job, output) for job, output in zip(jobs, outputs, strict=True)} == {0}


@every_mode
@pytest.mark.parametrize(
    ("signature", "rows", "expected"),
    [
        ("(sum) of int32", [[INT32_MAX, INT32_MIN], [1, -1], [0, 0]], [INT32_MIN, INT32_MAX]),
        ("(min) of int32", [[INT32_MIN, -5], [0, -7], [INT32_MAX, -6]], [INT32_MIN, -7]),
        ("(max) of int32", [[INT32_MIN, -5], [INT32_MIN, -7], [INT32_MIN, -6]], [INT32_MIN, -5]),
        ("(avg) of int8", [[-1, 100], [0, 100], [0, 100]], [-1, 14]),
        ("(sum) of uint64", [[2**64 - 1], [2], [0]], [1]),
        ("(and) of uint16", [[0xFF0F], [0x0FFF], [0xFFF3]], [0x0F03]),
        ("(max) of float32", [[-3, 1e-45, np.nan], [-2, 0, 1], [-4, -1e-45, np.inf]], [-2, 1e-45, np.nan]),
        ("(min) of float32", [[-0.0, 1e-30, 1], [0.0, 1e30, np.nan], [0.0, 1, -np.inf]], [-0.0, 1e-30, np.nan]),
        ("(sum) of float32", [[1e-45], [1e-45], [3e-45]], [6e-45]),
        ("(sum) of float32", [[1e30, np.inf], [1e-30, -np.inf], [0, 0]], [1e30, np.nan]),
        ("(avg) of float16", [[60000] * 3] * 3, [60000] * 3),
        ("(sum) of float16", [[60000, 2048], [60000, 1], [-60000, 1]], [60000, 2050]),
    ],
)
def test_hard_values(choices, signature, rows, expected):
    dtype = signature.split()[-1]
    bundle = compile_text(f"group g = 3 ranks\ncollective c = allreduce{signature}[*] over g", **choices)
    outputs = run_right(bundle, {"c": np.array(rows, dtype)})["c"].outputs
    np.testing.assert_array_equal(outputs[0], np.array(expected, dtype))
    assert (np.signbit(outputs[0]) == np.signbit(expected))[~np.isnan(outputs[0])].all()


def test_an_engine_adds_floats_in_rank_order_whatever_the_faults():
    text = "group g = 5 ranks\ncollective c = allreduce(sum) of float32[9000] over g { tolerance = 0 }"
    bundle = compile_text(text, target="engine", mode="terminated")
    (job,) = make_jobs(bundle.plan, {}, 0)
    assert run_right(bundle, faults=ROUGH)["c"].outputs[0].tobytes() == np.cumsum(job.inputs, axis=0)[-1].tobytes()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_wide_tolerance_halves_the_bytes_of_16_bit_floats(dtype):
    text = f"group g = 4 ranks\ncollective c = allreduce(sum) of {dtype}[1Mi] over g "
    exact, loose = (compile_text(text + more, mode="translated") for more in ("", "{ tolerance = 0.002 }"))
    slow, fast = run_right(exact)["c"], run_right(loose)["c"]
    assert fast.seconds < 0.55 * slow.seconds
    spec = exact.plan.collectives[0].spec
    assert np.abs(to_real(fast.outputs, spec.dtype) - to_real(slow.outputs, spec.dtype)).max() < 0.1


@every_mode
@pytest.mark.parametrize(
    "other", ["allreduce(max) of int32[3000]", "allreduce(sum) of uint32[3000]", "broadcast of int32[3000]", "barrier"]
)
def test_ranks_that_disagree_all_get_an_error(choices, other):
    text = f"group g = 4 ranks\ncollective a = allreduce(sum) of int32[3000] over g\ncollective b = {other} over g"
    bundle, data = compile_text(text, **choices), np.zeros((4, 3000), np.int32)
    simulator, (usual, odd) = Simulator(bundle), (call_for(each, each.spec.length) for each in bundle.plan.collectives)
    calls = [simulator.call("g", rank, usual if rank else odd, data[rank], data[rank]) for rank in range(4)]
    simulator.run()
    assert all("ranks disagree" in call.error and other in call.error for call in calls)


def test_rooted_calls_that_differ_in_two_ways_are_not_combined():
    """The low 8 bits of these two calls' checks are the same."""
    text = "group g = 2 ranks\ncollective a = reduce(sum) of int32[262337] over g to 1\n"
    bundle = compile_text(text + "collective b = reduce(sum) of uint32[262397] over g to 1", mode="translated")
    simulator, jobs = Simulator(bundle), make_jobs(bundle.plan, {}, 0)
    calls = [simulator.call("g", rank, job.call, job.inputs[0], job.inputs[0]) for rank, job in enumerate(jobs)]
    simulator.run()
    assert all("ranks disagree" in call.error for call in calls)


def test_a_slow_link_holds_a_ring_back_without_resends():
    fabric = "fabric f { switch s host h[4] link h[0:3] -- s link h[3] -- s { rate = 10Gbps } }"
    bundle = compile_text(fabric + "group g = h[*]\ncollective c = reduce(sum) of int32[1Mi] over g", mode="host")
    assert run_right(bundle)["c"].retransmissions == 0
