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
from tests.support.scenarios.verify_matrix import ALLREDUCE, LAYOUTS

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
        "if (meta.slot.has_data == 0) {",
        "if (false) {",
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
def test_a_bug_in_the_host_core_is_found(bug, tmp_path):
    layout, name, right, wrong, flaw = CORE_BUGS[bug]
    core = shutil.copytree(native.CORE, tmp_path / "core")
    (core / name).write_text(edited((core / name).read_text(), right, wrong))
    finding = check(instance_of(LAYOUTS[layout](), WIDE), Budget(faults=2), core=core)
    assert finding.flaw is flaw, "\n".join(format_counterexample(finding))
    assert 0 < len(finding.events) <= 70
