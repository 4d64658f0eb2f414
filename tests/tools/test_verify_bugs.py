"""The checker can fail: each bug planted in the emitted P4 or the host core yields a counterexample."""

import shutil

import pytest

from epic.emit.bundle import Bundle
from epic.labs.sim.replay import replay
from epic.support import native
from epic.tools.verify.cases import Size, list_cases
from epic.tools.verify.checker import Budget, check
from epic.tools.verify.findings import Flaw
from epic.tools.verify.instance import make_instance
from epic.tools.verify.listing import format_counterexample
from tests.support.scenarios.verify_matrix import ALLREDUCE, ALLTOALL, AS_RING, EXCHANGE, FLOATS, LAYOUTS

NARROW, WIDE = Size(2, 1), Size(2, 2)
# The layout, the size, the right text, the wrong text, and what the checker must say.
P4_BUGS = {
    "adds a duplicate": ("translated", NARROW, "if (latest != meta.slot.tag) {", "if (true) {", Flaw.LOST_SLOT),
    "recycles a slot too early": (
        "translated",
        NARROW,
        "meta.slot.offset = (bit<32>) (hdr.bth.psn & (meta.tree.slots - 1));",
        "meta.tree.slots = meta.tree.slots >> 1; meta.slot.offset = (bit<32>) (hdr.bth.psn & (meta.tree.slots - 1));",
        Flaw.LOST_SLOT,
    ),
    "lets a late duplicate take a slot back": (
        "translated",
        NARROW,
        "held_tag[23:0] + meta.tree.slots == hdr.bth.psn",
        "held_tag[23:0] != hdr.bth.psn",
        Flaw.CANNOT_FINISH,
    ),
    "compares PSNs without the wrap": (
        "translated",
        NARROW,
        "held_tag[23:0] + meta.tree.slots == hdr.bth.psn",
        "held_tag[23:0] < hdr.bth.psn",
        Flaw.CANNOT_FINISH,
    ),
    "never resends a result": (
        "translated",
        NARROW,
        "} else if (meta.sender == SENDER_CHILD) {\n                meta.to = TO_SENDER;",
        "} else if (false) {\n                meta.to = TO_SENDER;",
        Flaw.LOST_SLOT,
    ),
    "takes a NAK for an ACK": (
        "augmented",
        WIDE,
        "(bit<24>) (bit<1>) (hdr.aeth.syndrome <= SYNDROME_ACK)",
        "1",
        Flaw.LOST_SLOT,
    ),
    "adds to what a slot held before": (
        "translated",
        NARROW,
        "} else if (meta.slot.has_data == 0) {",
        "} else if (false) {",
        Flaw.WRONG_RESULT,
    ),
    "acknowledges across a gap": ("augmented", WIDE, "if (ahead == 0) {", "if (ahead <= 1) {", Flaw.EARLY_ACK),
}
CORE_BUGS = {
    "takes a NAK for an ACK": (
        "terminated",
        "softrc_requester.c",
        "packet->psn + positive",
        "packet->psn + 1",
        Flaw.EARLY_RETIREMENT,
    ),
    "compares PSNs without the wrap": (
        "ring",
        "softrc_responder.c",
        "roce_psn_distance(packet->psn, responder->expected_psn)",
        "(int32_t)(packet->psn - responder->expected_psn)",
        Flaw.CANNOT_FINISH,
    ),
    "delivers a duplicate": ("ring", "softrc_responder.c", "if (ahead < 0) {", "if (ahead < -1) {", Flaw.EARLY_ACK),
    "overruns the window": (
        "translated",
        "tree.c",
        "tree->window = member->tree.window;",
        "tree->window = 2 * member->tree.window;",
        Flaw.CANNOT_FINISH,
    ),
}


def edited(text, right, wrong):
    assert text.count(right) == 1, "the code has changed, so plant this bug anew"
    return text.replace(right, wrong)


def with_bug(bundle, right, wrong):
    return Bundle(bundle.plan, bundle.files | {"switch/top.p4": edited(bundle.program("top"), right, wrong)})


def instance_of(bundle, size):
    return make_instance(bundle, list_cases(bundle, size, ALLREDUCE)[0])


@pytest.mark.parametrize("bug", P4_BUGS)
def test_a_bug_in_the_p4_is_found_and_shows_in_the_simulator(bug):
    layout, size, right, wrong, flaw = P4_BUGS[bug]
    instance = instance_of(with_bug(LAYOUTS[layout](), right, wrong), size)
    finding = check(instance, Budget(faults=2))
    assert finding.flaw is flaw, "\n".join(format_counterexample(finding))
    assert 0 < len(finding.events) <= 70
    (outcome,) = replay(instance.bundle, instance.jobs, [event.step for event in finding.events])
    assert not outcome.ok
    assert bool(outcome.errors) == (finding.harm is not Flaw.WRONG_RESULT)


@pytest.mark.parametrize("bug", CORE_BUGS)
@pytest.mark.slow
def test_a_bug_in_the_host_core_is_found(bug, tmp_path):
    layout, name, right, wrong, flaw = CORE_BUGS[bug]
    core = shutil.copytree(native.CORE, tmp_path / "core")
    (core / name).write_text(edited((core / name).read_text(), right, wrong))
    finding = check(instance_of(LAYOUTS[layout](), WIDE), Budget(faults=2), core=core)
    assert finding.flaw is flaw, "\n".join(format_counterexample(finding))
    assert 0 < len(finding.events) <= 70


# The layout, the right text, and the wrong text.
EXCHANGE_BUGS = {
    "adds the copy to the sum": ("translated", "meta.exchange.edge_leads_to_owner == 1) {", "false) {"),
    "gives the owner its own copy": ("translated", "hdr.word0.lanes = hdr.word8.lanes;", ""),
    "resends the copy to the owner": ("translated", "sends_sum = meta.exchange.edge_leads_to_owner;", ""),
    "resends a blank as the wrong half": ("augmented", "is_exchange || meta.sender == SENDER_GENERATOR", "is_exchange"),
    "starts a sum with what the slot held": (
        "translated",
        "words.write(address, 0); }\n            keep(hdr.word0",
        "} keep(hdr.word0",
    ),
}
STEP_BUGS = {
    "forgets the owner's term": (
        "translated",
        EXCHANGE,
        "schedule.c",
        "encode(self, step->block, summed, 0, sum);",
        "memset(sum, 0, sizeof sum);",
    ),
    "drops the lower digits": ("translated", FLOATS, "fixed_point.c", "tail[i] += ", "tail[i] += 0 * "),
    "ignores a borrow between packed digits": (
        "translated",
        AS_RING,
        "digits.c",
        "(pair + 0x8000) >> 16",
        "(pair - 0x400000) >> 16",
    ),
    "ends a part at a full packet": ("ring", ALLTOALL, "alltoall.c", "(size < mtu)", "(size <= mtu)"),
}


@pytest.mark.parametrize("bug", EXCHANGE_BUGS)
def test_a_bug_in_an_exchange_is_found(bug):
    layout, right, wrong = EXCHANGE_BUGS[bug]
    bundle = with_bug(LAYOUTS[layout](), right, wrong)
    finding = check(make_instance(bundle, list_cases(bundle, Size(3, 1), EXCHANGE)[0]), Budget(faults=1))
    assert finding.verdict != "ok" and finding.events


@pytest.mark.slow
@pytest.mark.parametrize("bug", STEP_BUGS)
def test_a_bug_in_a_kind_of_step_is_found(bug, tmp_path):
    layout, calls, name, right, wrong = STEP_BUGS[bug]
    core, bundle = shutil.copytree(native.CORE, tmp_path / "core"), LAYOUTS[layout]()
    instance = make_instance(bundle, list_cases(bundle, Size(2, 2), calls)[0])
    assert check(instance, Budget(faults=0)).verdict == "ok"
    (core / name).write_text(edited((core / name).read_text(), right, wrong))
    assert check(instance, Budget(faults=0), core=core).flaw in (Flaw.WRONG_RESULT, Flaw.FAILED_CALL)
