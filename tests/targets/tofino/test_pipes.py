"""A Tofino's pipes as nodes of the tree, and its loopback ports."""

from collections import Counter
from dataclasses import replace

import pytest

import epic
from epic.emit.bundle import Bundle
from epic.emit.explanation import explain
from epic.ir.types import Algorithm
from epic.labs.settings import Faults
from epic.labs.sim.replay import replay
from epic.lower.check import InvalidPlan, check_complete
from epic.support.errors import SourceError
from epic.targets.tofino.program import Event
from epic.tools.campaign.__main__ import Campaign
from epic.tools.campaign.runs import SEEDS_PER_SCENARIO
from epic.tools.verify.cases import Size, list_cases
from epic.tools.verify.checker import Budget, check
from epic.tools.verify.findings import Flaw
from epic.tools.verify.instance import make_instance
from epic.tools.verify.listing import format_counterexample
from tests.support.bench import CAPABLE, MARKED, ONE, TWO, Bench, with_class
from tests.support.common import EXAMPLES, ROUGH, across_pipes, compile_text, run_right

SMALL = "first_psn = 16777210, window = 4"
OTHERS = """
    collective peak = reduce(max) of int32[130] over g to 1
    collective floats = allreduce(sum) of float32[2000] over g
    collective copy = broadcast of float32[200] over g from 2
    collective wait = barrier over g"""


@pytest.fixture(params=["tofino", "tofino2"])
def chip(request):
    return request.param


def translated(text):
    return compile_text(text, mode="translated")


def node_of(bundle):
    return next(node for node in bundle.plan.groups[0].trees[0].aggregators if node.switch == "s")


def below_top(chip, hosts, loopback=0, parent_pipe=3, group=SMALL):
    """The compiler takes the most central switch for the root, so `top` gets a rack on its other side."""
    text = across_pipes(chip, hosts, loopback, group, parent_pipe=parent_pipe)
    text = text.replace("link top", f"switch far : {chip}  host other  link other -- far  link far -- top  link top")
    bundle = translated(text.replace("h[*]", "h[*], other") + OTHERS)
    assert bundle.plan.groups[0].trees[0].root == "top" and node_of(bundle).pipe_children
    return bundle


def test_the_example_beats_a_ring_as_predicted():
    bundle = epic.compile(EXAMPLES / "pipes.epic", cpu="ideal")
    (collective,) = bundle.plan.collectives
    assert collective.choices[0].algorithm is Algorithm.TREE
    seconds = run_right(bundle)["gradients"].seconds
    ring = 2 * 31 / 32 * 1024 * (4096 + 86) * 8 / 100e9
    assert ring / seconds > 1.25 and seconds == pytest.approx(collective.predicted_seconds, rel=0.03)
    assert (
        explain(bundle.plan)[0]
        .switches["tor"]
        .reason.endswith(
            "pipe 1 adds 8 and hands over to pipe 0, and pipe 0 adds 8 and is the root; "
            "recirculation with 4 loopback ports allows 100 Gbps"
        )
    )


@pytest.mark.slow
def test_the_example_is_right_under_faults():
    run_right(epic.compile(EXAMPLES / "pipes.epic", cpu="ideal"), faults=Faults(0.001, 0.001, 0.001, seed=1))


@pytest.mark.parametrize("loopback", [0, 1, 4])
@pytest.mark.parametrize("hosts", [(3, 0, 2), (2, 1, 3, 2)])
def test_collectives_across_pipes_are_right_under_faults(chip, hosts, loopback):
    bundle = translated(across_pipes(chip, hosts, loopback, SMALL) + OTHERS)
    assert sorted(node_of(bundle).pipe_children) == sorted(filter(None, hosts))
    run_right(bundle, faults=ROUGH)


@pytest.mark.parametrize(("parent_pipe", "loopback"), [(0, 0), (1, 2), (3, 0), (3, 2)])
def test_pipes_add_below_a_parent(chip, parent_pipe, loopback):
    run_right(below_top(chip, (3, 3, 3), loopback, parent_pipe), faults=ROUGH)


@pytest.mark.parametrize("leaves", ["bmv2", "tofino"])
def test_pipes_add_child_switches(chip, leaves):
    links = "".join(f" link h[{2 * n}:{2 * n + 2}] -- leaf[{n}]" for n in range(4))
    text = f"""fabric f {{ switch s : {chip}  switch leaf[4] : {leaves}  host h[8] {links}
        link leaf[0:2] -- s  link leaf[2:4] -- s {{ right_port = 17 }} }}
        group g = h[*] {{ {SMALL}, payload = 256 }}"""
    bundle = translated(text + OTHERS)
    assert node_of(bundle).pipe_children == (2, 2)
    run_right(bundle, faults=ROUGH)


def test_a_child_that_ecmp_delivers_to_another_pipe_is_steered_to_its_own(chip):
    """Ports 1 and 17 are in different pipes, and both lead to every host."""
    text = f"""fabric f {{ switch s : {chip}  switch via[2], leaf : plain  host h[6]
        link via[0] -- s  link via[1] -- s {{ right_port = 17 }}  link leaf -- via[*]  link h[*] -- leaf }}
        group g = h[*]"""
    bundle = translated(text + OTHERS)
    assert node_of(bundle).pipe_children == (3, 3)
    bench = Bench(bundle, "s")
    steps = [(1 + 17 - child.port, child.step(0, ONE * 64)[1]) for child in bench.children]
    result = (6).to_bytes(4, "big") * 64
    assert [bench(step) for step in steps] == [[]] * 5 + [[(child.port, result) for child in bench.children]]
    assert [bench(step) for step in steps] == [[(child.port, result)] for child in bench.children]
    run_right(bundle, faults=ROUGH)


def test_a_duplicate_makes_up_for_a_sum_that_a_full_queue_dropped(chip):
    bench = Bench(translated(across_pipes(chip, (2, 2))), "s")
    entries, steps = bench.bundle.entries("s"), [child.step(0, ONE * 64) for child in bench.children]
    bench.switch = type(bench.switch)(bench.switch._program)
    bench.switch.install(replace(entries, recirculation=[]))
    assert [bench(step) for step in steps] == [[]] * 4
    bench.switch.install(entries)
    assert bench(steps[0]) == []
    assert bench(steps[2]) == [(child.port, b"\0\0\0\x04" * 64) for child in bench.children]


def test_groups_share_pipes_and_spread_over_the_loopback_ports(chip):
    text = (
        across_pipes(chip, (2, 2, 2), 6, SMALL) + " group o = h[0:6] collective d = allreduce(max) of int32[640] over o"
    )
    bundle = translated(text)
    run_right(bundle, faults=ROUGH)
    laps = bundle.entries("s").of_table("recirculate.laps")
    ports = {
        (each.number("tree") % 1024, each.number("recirculation_port")) for each in laps if each.action == "hand_over"
    }
    assert len(ports) == len({port for _, port in ports}) == 4


def test_augmented_mode_steers_over_loopback_ports():
    bundle = compile_text(across_pipes("tofino2", (3, 3), 2, SMALL) + OTHERS, mode="augmented")
    assert "3 of its peers are steered; recirculation with" in explain(bundle.plan)[0].switches["s"].reason
    run_right(bundle, faults=ROUGH)


@pytest.mark.parametrize(
    ("chip", "hosts", "loopback", "rate", "allowed"),
    [
        ("tofino", (8, 8, 8, 8), 0, 100, 50),
        ("tofino", (4, 4, 4, 4), 1, 100, 100),
        ("tofino2", (4, 4, 4, 4), 2, 400, 400),
        ("tofino2", (4, 4, 4, 4), 1, 400, 200),
        ("tofino2", (4,), 2, 400, 400),
    ],
)
@pytest.mark.parametrize("length", ["1", "64", "256Ki"])
def test_the_time_is_as_predicted(chip, hosts, loopback, rate, allowed, length):
    bundle = translated(across_pipes(chip, hosts, loopback, data=f"int32[{length}]", rate=rate))
    assert explain(bundle.plan)[0].switches["s"].reason.endswith(f"allows {allowed} Gbps")
    assert run_right(bundle)["c"].seconds == pytest.approx(bundle.plan.collectives[0].predicted_seconds, rel=0.05)


def test_a_sum_takes_its_time_whichever_pipe_hears_last(chip):
    """The embedded switch runs a frame's passes at once, so a later frame finds their writes early."""
    text = across_pipes(chip, (2, 2, 2, 2), data="int32[64]")
    late = [
        text.replace(f"link h[{n}:{n + 2}] -- s {{", f"link h[{n}:{n + 2}] -- s {{ delay = 1001ns,") for n in (0, 6)
    ]
    first, second = (run_right(translated(each))["c"].seconds for each in late)
    assert first == pytest.approx(second, rel=0.01)


@pytest.mark.parametrize("lanes", [1, 64])
def test_one_sum_leaves_each_pipe_and_a_duplicate_is_answered_to_its_sender(chip, lanes):
    bench = Bench(translated(across_pipes(chip, (2, 2, 2, 2))), "s")
    steps, total = [child.step(0, ONE * lanes) for child in bench.children], (8).to_bytes(4, "big") * lanes
    assert [bench(step) for step in steps[:0:-1] * 2] == [[]] * 14
    assert bench(steps[0]) == [(child.port, total) for child in bench.children]
    assert sorted(bench.switch.read("events", Event.COMPLETED)) == [0, 0, 0, 1]
    assert [bench(step) for step in steps] == [[(child.port, total)] for child in bench.children]


def test_only_the_first_child_has_the_sum_repeated_to_the_parent(chip):
    bench = Bench(below_top(chip, (3, 3, 3), group=""), "s")
    assert node_of(bench.bundle).pipe_children[0] == 0, "the parent's pipe is the root"
    steps, up = [child.step(0, ONE * 64) for child in bench.children], [(bench.parent.port, b"\0\0\0\x09" * 64)]
    assert [bench(step) for step in steps] == [[]] * 8 + [up]
    assert [bench(step) for step in steps] == [up] + [[]] * 8
    assert bench(bench.parent.step(0, TWO * 64)) == [(child.port, TWO * 64) for child in bench.children]
    assert [bench(step) for step in steps] == [[(child.port, TWO * 64)] for child in bench.children]


@pytest.mark.parametrize("odd", range(4))
def test_a_mark_or_a_disagreement_in_any_pipe_reaches_the_root(chip, odd):
    bench = Bench(translated(across_pipes(chip, (2, 2))), "s")
    for index, child in enumerate(bench.children):
        frames = bench.switch.process(*with_class(child.step(0, ONE), MARKED if index == odd else CAPABLE))
    assert [frame[15] & 3 for _, frame in frames] == [MARKED] * 4
    steps = [child.step(1, ONE, check=index == odd) for index, child in enumerate(bench.children)]
    assert [bench(step) for step in steps * 2] == [[]] * 8


def test_loopback_ports_are_whole_spare_cages_and_each_takes_one_pass(chip):
    entries = translated(across_pipes(chip, (2, 2, 2, 2), 3)).entries("s")
    looped = [port.device_port for port in entries.loopback]
    assert Counter(port // 128 for port in looped) == dict.fromkeys(range(4), 3)
    assert {port.gbps for port in entries.loopback} == {{"tofino": 100, "tofino2": 400}[chip]}
    assert entries.value_sets == {"loopback_ports": looped}
    assert not {port.label for port in entries.loopback} & {port.label for port in entries.ports}


@pytest.mark.parametrize(
    ("switch", "link", "message"),
    [
        ("tofino { loopback = 17 }", "", "bad loopback.*use a value from 0 to 16"),
        ("tofino { loopback = many }", "", "bad loopback"),
        ("tofino2 { loopback = 9 }", "", "Tofino 2 's' cannot have 9 loopback ports in a pipe of 8 cages"),
        ("tofino { loopback = 15 }", "right_port = 17", "leave 14 of the cages in pipe 1 spare.*ports 17 to 32"),
        ("tofino2 { loopback = 7, breakout = 2 }", "right_port = 2", "leave 6 of the cages in pipe 0 spare"),
        ("bmv2 { loopback = 1 }", "", "'s' is of the kind bmv2, which has no loopback ports"),
        ("plain { loopback = 1 }", "", "'s' is of the kind plain, which has no loopback ports"),
    ],
)
def test_impossible_loopback_is_refused_at_its_switch(switch, link, message):
    text = f"fabric f {{ host a, b\nswitch s : {switch}\nlink a, b -- s {{ {link} }} }}\ngroup g = a, b"
    with pytest.raises(SourceError, match=f"(?s)^test.epic:2:.*{message}"):
        compile_text(text + " collective c = barrier over g")


def test_a_stored_plan_is_held_to_its_pipes_and_without_them_steers(chip):
    plan = translated(across_pipes(chip, (2, 3), group=SMALL)).plan

    def with_pipes(counts):
        (group,) = plan.groups
        (tree,) = group.trees
        tree = replace(tree, aggregators=(replace(tree.aggregators[0], pipe_children=counts),))
        return replace(plan, groups=(replace(group, trees=(tree,)),))

    with pytest.raises(InvalidPlan, match="s has other children in its pipes"):
        check_complete(with_pipes((1, 1)))
    older = Bundle.from_plan(with_pipes(()))
    assert "2 of its peers are steered" in explain(older.plan)[0].switches["s"].reason
    run_right(older, faults=ROUGH)


def instance_of(bundle, ranks, payload=256):
    """The checker picks its ranks from different pipes."""
    instance = make_instance(bundle, list_cases(bundle, Size(ranks, 1, payload=payload), ["c"])[0])
    assert any(entry.action == "hand_over" for entry in instance.bundle.entries("s").tables)
    return instance


@pytest.mark.parametrize(
    ("hosts", "loopback", "ranks", "payload", "faults"),
    [((2, 2), 0, 2, 256, 2), ((2, 2), 1, 2, 32, 2), ((2, 2, 2), 0, 3, 256, 1), ((2, 2), 1, 4, 256, 1)],
)
def test_the_model_checker_passes_a_tree_across_pipes(chip, hosts, loopback, ranks, payload, faults):
    finding = check(instance_of(translated(across_pipes(chip, hosts, loopback)), ranks, payload), Budget(faults=faults))
    assert finding.verdict == "ok", "\n".join(format_counterexample(finding))


def test_the_model_checker_passes_pipes_below_a_parent(chip):
    bundle = below_top(chip, (3, 3, 3), group="")
    case = replace(list_cases(bundle, Size(3, 1, payload=256), ["c"])[0], hosts=("h0", "h3", "h9"))
    finding = check(make_instance(bundle, case), Budget(faults=1))
    assert finding.verdict == "ok", "\n".join(format_counterexample(finding))


BUGS = {
    "keeps a duplicate in its pipe": (
        "0, PROGRESS_FULL, _, NEXT_PIPE_EDGE",
        "0, 99, _, NEXT_PIPE_EDGE",
        2,
        Flaw.LOST_SLOT,
    ),
    "forgets who sent a duplicate": (
        "hdr.recirc.kind = PASS_HAND_OVER;",
        "hdr.recirc.kind = PASS_HAND_OVER; hdr.recirc.edge = 1;",
        2,
        Flaw.LOST_SLOT,
    ),
    "hands over before the harvest": (
        "if (meta.role == ROLE_CONTRIBUTION && hdr.part256.isValid()) {",
        "if (meta.role == ROLE_CONTRIBUTION && hdr.part256.isValid() && meta.parent_edge != NEXT_PIPE_EDGE) {",
        4,
        Flaw.WRONG_RESULT,
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_in_the_hand_over_is_found_and_shows_in_the_simulator(bug):
    right, wrong, ranks, flaw = BUGS[bug]
    bundle = translated(across_pipes("tofino", (2, 2)))
    assert right in bundle.program("s"), "the code has changed, so plant this bug anew"
    bundle = Bundle(bundle.plan, bundle.files | {"switch/s.p4": bundle.program("s").replace(right, wrong)})
    instance = instance_of(bundle, ranks)
    finding = check(instance, Budget(faults=1))
    assert finding.flaw is flaw, "\n".join(format_counterexample(finding))
    (outcome,) = replay(instance.bundle, instance.jobs, [event.step for event in finding.events])
    assert not outcome.ok


@pytest.mark.slow
def test_the_campaign_draws_trees_across_pipes():
    seeds = [block * SEEDS_PER_SCENARIO + seed for block in range(60) for seed in range(4)]
    report = Campaign(("tofino", "tofino2")).run(seeds)
    assert report.failures == {}
    assert report.tally["runs with a tree across pipes"] and report.tally["runs with loopback ports"]
