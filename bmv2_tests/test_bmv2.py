import pytest

import epic
from epic.labs.mininet.bmv2 import compile_programs
from epic.labs.settings import Faults
from tests.support.common import EXAMPLES, GOLDEN, MIXED_RACKS, compile_text, need, need_mininet, run_right
from tests.support.ordinary import merged_example


@pytest.mark.parametrize("spec", [EXAMPLES / "allreduce.epic", EXAMPLES / "pod.epic", GOLDEN / "ir" / "two_racks.epic"])
def test_p4c_has_nothing_to_say(spec):
    assert {(each / "messages.txt").read_text() for each in compile_programs(epic.compile(spec)).values()} == {""}


@pytest.mark.parametrize("mode", ["translated", "augmented"])
@pytest.mark.parametrize(("spec", "loss"), [("allreduce", 0), ("pod", 0), ("six", 0.01)])
def test_bmv2_gives_the_simulators_bits(spec, loss, mode):
    need_mininet()
    need(modules=["p4runtime_sh"])
    bundle = epic.compile(EXAMPLES / f"{spec}.epic", mode=mode)
    emulated = run_right(bundle, on="bmv2", faults=Faults(loss))
    for name, simulated in run_right(bundle).items():
        assert emulated[name].outputs.tobytes() == simulated.outputs.tobytes()


def test_bmv2_shares_a_tree_with_an_embedded_tofino():
    need_mininet()
    need(modules=["p4runtime_sh"])
    text = MIXED_RACKS.format("tofino", "bmv2", "tofino") + "collective c = reduce_scatter(sum) of int32[6000] over g"
    bundle = compile_text(text.replace("window = 4", "payload = 256"), mode="translated")
    assert len(bundle.plan.groups[0].trees[0].aggregators) == 3
    run_right(bundle, on="bmv2")


@pytest.mark.parametrize("mode", ["translated", "augmented"])
def test_the_merged_example_draws_no_warning_and_gives_the_simulators_bits(mode):
    need_mininet()
    need(modules=["p4runtime_sh"])
    bundle = merged_example(mode=mode)
    assert (compile_programs(bundle)["tor"] / "messages.txt").read_text() == ""
    emulated = run_right(bundle, on="bmv2", faults=Faults(0.01))
    for name, simulated in run_right(bundle).items():
        assert emulated[name].outputs.tobytes() == simulated.outputs.tobytes()
