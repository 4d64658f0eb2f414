"""Faults in simulated and emulated runs, and what the diagnosis makes of their records."""

import json
import random
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from epic.control.telemetry import records
from epic.labs.settings import Settings
from epic.labs.sim.recorded import RecordedSimulator
from epic.lower.configs import call_for
from epic.support.errors import InputError
from epic.tools.diagnose.evidence import Thresholds, diagnose, read_evidence
from epic.tools.diagnose.findings import Diagnosis, Finding, Verdict
from epic.tools.diagnose.timeline import timeline_page
from tests.support.common import EXAMPLES, compile_text, epicc, need_mininet
from tests.support.incidents import DOWN, TRUNK, UP, scenario
from tests.support.scenarios.diagnosis_labs import emulate, simulate
from tests.support.scenarios.diagnosis_scenarios import draw


def diagnosis_of(directory, **changes):
    return diagnose(replace(read_evidence(directory), **changes))


@pytest.mark.parametrize("mode", ["translated", "host"])
@pytest.mark.parametrize(
    ("faults", "verdict", "ranks"),
    [
        ([], "healthy", []),
        ([("absent", 5, 0.9)], "hang_not_entered", [5]),
        ([("skip", 5, 0.9)], "hang_not_entered", [5]),
        ([("other call", 6, 0.1)], "hang_inconsistent", [6]),
        ([("cut", 3, UP)], "hang_hardware", [3]),
        ([("cut", 3, DOWN)], "hang_hardware", [3]),
        ([("cut", 3, TRUNK)], "hang_hardware", []),
        ([("compute", 4, 0.9)], "slow_computation", [4]),
        ([("lossy", 2, DOWN)], "slow_communication", [2]),
        ([("slow link", 2, UP)], "slow_communication", [2]),
        ([("slow link", 2, TRUNK)], "slow_communication", []),
        ([("compute", 1, 0.1), ("slow link", 6, DOWN)], "slow_mixed", [1, 6]),
        ([("slow link", 2, UP), ("slow link", 7, UP)], "slow_communication", [2, 7]),
        ([("slow link", 2, DOWN), ("slow link", 7, DOWN)], "slow_communication", [2, 7]),
        ([("compute", rank, 0.9) for rank in range(1, 7)], "slow_computation", [1, 2, 3, 4, 5, 6]),
        ([("absent", 1, 0.1), ("cut", 6, DOWN)], "hang_hardware", [1, 6]),
    ],
)
def test_faults_are_named(mode, faults, verdict, ranks, tmp_path):
    truth, diagnosis = simulate(scenario(mode, *faults), tmp_path), diagnosis_of(tmp_path)
    assert (diagnosis.verdict, diagnosis.ranks, diagnosis.problems) == (verdict, ranks, ()), diagnosis.lines()
    assert {frozenset(link) for link in diagnosis.links} == truth.links.keys()
    assert faults or not diagnosis.notes  # The calls took what the compiler predicts.


@pytest.mark.parametrize(("place", "link"), [(UP, ("h3", "leaf0")), (DOWN, ("leaf0", "h3"))])
def test_a_cut_has_a_direction_and_needs_no_switch_to_name_its_rank(place, link, tmp_path):
    simulate(scenario("augmented", ("cut", 3, place)), tmp_path)
    assert diagnosis_of(tmp_path).links == [link]
    alone = diagnosis_of(tmp_path, counter_samples=None)
    assert (alone.verdict, alone.ranks) == ("hang_hardware", [3])


def test_a_fault_that_nothing_locates_blames_nobody(tmp_path):
    simulate(scenario("translated", ("slow link", 2, TRUNK)), tmp_path)
    alone = diagnosis_of(tmp_path, counter_samples=None)
    assert (alone.verdict, alone.ranks) == ("undecided", [])


@pytest.mark.parametrize("mode", ["translated", "host"])
@pytest.mark.parametrize("place", [UP, DOWN, TRUNK])
def test_a_link_that_is_slow_from_the_first_call_is_held_to_the_prediction(mode, place, tmp_path):
    drawn = scenario(mode, ("slow link", 2, place))
    truth = simulate(replace(drawn, faults=(replace(drawn.faults[0], step=0),)), tmp_path)
    diagnosis = diagnosis_of(tmp_path)
    assert truth.is_told_by(diagnosis) and truth.links, diagnosis.lines()
    if (mode, place) == ("translated", UP):  # Elsewhere, packets overflow a queue and so make some calls slower still.
        assert "times as long as the compiler predicts" in diagnosis.findings[0].evidence[0]


def test_hosts_that_are_all_slower_than_predicted_get_only_a_note(tmp_path):
    simulate(replace(scenario("translated"), host_pace=10), tmp_path)
    diagnosis = diagnosis_of(tmp_path)
    assert diagnosis.verdict == "healthy" and "the hosts or the switches may be the limit" in diagnosis.notes[0]


@pytest.mark.parametrize("seed", [67, 200117])
def test_among_slow_hosts_neither_a_queue_nor_a_run_of_acks_singles_one_out(seed, tmp_path):
    drawn = draw(seed, is_faulty=False)
    simulate(drawn, tmp_path)
    assert drawn.host_pace > 1 and diagnosis_of(tmp_path).verdict == "healthy"


@pytest.mark.parametrize(
    ("seed", "on_tofinos"),
    [
        pytest.param(300140, False, id="a queue behind a slower link"),
        pytest.param(310716, False, id="a tree's rank that waits for ACKs"),
        pytest.param(300263, False, id="two senders in a ring of short pieces"),
        pytest.param(310371, False, id="a starved rank is innocent"),
        pytest.param(310192, False, id="the sender before a queue is innocent"),
        pytest.param(310536, False, id="a whole rack receives slowly"),
        pytest.param(300122, True, id="small packets on the wire are no queue"),
        pytest.param(200144, True, id="a few small packets are no queue"),
    ],
)
def test_slow_links_are_told_from_their_victims(seed, on_tofinos, tmp_path):
    truth = simulate(draw(seed, is_faulty=True, on_tofinos=on_tofinos), tmp_path)
    diagnosis = diagnosis_of(tmp_path)
    assert truth.links and truth.is_told_by(diagnosis), diagnosis.lines()


def test_a_loss_now_and_then_gets_only_a_note(tmp_path):
    simulate(draw(300017, is_faulty=False, on_tofinos=True), tmp_path)
    for diagnosis in (diagnosis_of(tmp_path), diagnosis_of(tmp_path, counter_samples=None)):
        assert diagnosis.verdict == "healthy" and "only at times, when packets were resent" in diagnosis.notes[0]


def slowed(directory, factors):
    """A healthy job's evidence, with its large calls so many times longer. Those over 10 times resent packets."""
    evidence = read_evidence(directory)
    for rank, log in enumerate(evidence.communicators[0].logs):
        own = [each.records for comm in evidence.communicators for each in comm.logs if each.rank == rank]
        log.records["usual"] = usual = int(np.median(log.records["finished"] - log.records["entered"]))
        log.records["retransmissions"] = np.array(factors) > 10
        for call, factor in enumerate(factors):
            end = log.records["finished"][call]
            for times in (each[name] for each in own for name in ("entered", "finished")):
                times[times >= end] += usual * (factor - 1)
    return evidence


def test_a_stray_loss_excuses_no_lasting_slowdown(tmp_path):
    simulate(scenario("translated"), tmp_path)
    assert "only at times" in diagnose(slowed(tmp_path, [1, 50, 50] * 4 + [1, 50])).notes[0]
    always, lately = [10] * 7 + [25] + [10] * 6, [1, 20] + [1] * 8 + [50] * 4
    for factors in (always, lately, [1] * 4 + [20, 1] + [50] * 8, [1] * 4 + [50] * 5 + [1] + [50] * 4):
        assert diagnose(slowed(tmp_path, factors)).verdict == "undecided", factors


def test_the_sender_before_a_slow_trunk_is_innocent(tmp_path):
    truth = simulate(draw(300007, is_faulty=True), tmp_path)
    assert diagnosis_of(tmp_path).ranks == list(truth.culprits)


def test_missing_records_or_rates_blame_nobody(tmp_path):
    simulate(scenario("host", ("slow link", 2, UP)), tmp_path)
    for log in read_evidence(tmp_path).communicators[0].logs[4:]:
        data = log.path.read_bytes()
        log.path.unlink()
        assert set(diagnosis_of(tmp_path).ranks) <= {2}
        log.path.write_bytes(data)
    counters = tmp_path / "switches.json"
    counters.write_text(re.sub(r'"rate": ?[\d.e+]+', '"rate": 0.0', counters.read_text()))
    assert "a link has no rate" in read_evidence(tmp_path).problems[0]


def test_a_queue_is_no_proof_against_a_rank_without_bursts(tmp_path):
    simulate(scenario("host", ("slow link", 2, UP)), tmp_path)
    evidence = read_evidence(tmp_path)
    index = [(hop.source, hop.target) for hop in evidence.counter_samples.hops].index(("leaf1", "h6"))
    slow = evidence.counter_samples.samples[-30:-23]
    for sample in slow[:-1]:  # Packets that left early, and so seem to be queued.
        sample.sent[index] = slow[-1].sent[index]
    for log in (log for each in evidence.communicators for log in each.logs):
        log.records["receive_burst"] = 0
    assert diagnose(evidence).ranks == [2]


def test_a_rank_that_always_had_less_work_does_not_make_the_others_slow(tmp_path):
    drawn = scenario("translated", *(("compute", rank, 0.1) for rank in range(1, 8)))
    simulate(replace(drawn, faults=tuple(replace(each, step=1) for each in drawn.faults)), tmp_path)
    assert diagnosis_of(tmp_path).verdict == "healthy"


def on_tofinos(*faults):
    drawn = scenario("host", *faults)
    return replace(drawn, layout=drawn.layout._replace(on_tofinos=True))


@pytest.mark.parametrize("fault", [("lossy", 2, DOWN), ("slow link", 2, TRUNK), ("cut", 3, TRUNK)])
def test_a_tofinos_port_counters_name_the_link(fault, tmp_path):
    truth = simulate(on_tofinos(fault), tmp_path)
    assert truth.is_told_by(diagnosis_of(tmp_path)) and not truth.is_told_by(
        diagnosis_of(tmp_path, counter_samples=None)
    )


def test_other_traffic_to_a_host_is_no_loss(tmp_path):
    """A MAC counts every frame, and a rank only its own."""
    simulate(on_tofinos(), tmp_path)
    samples = read_evidence(tmp_path).counter_samples
    index = [(hop.source, hop.target) for hop in samples.hops].index(("leaf0", "h1"))
    for number, sample in enumerate(samples.samples):
        sample.sent[index] += 50 * number
    assert diagnosis_of(tmp_path, counter_samples=samples).verdict == "healthy"
    exact = replace(samples, hops=[replace(hop, counts_others=False) for hop in samples.hops])
    assert diagnosis_of(tmp_path, counter_samples=exact).links == [("leaf0", "h1")]


def test_clocks_need_not_agree(tmp_path):
    simulate(scenario("host", ("compute", 4, 0.9), ("lossy", 1, UP)), tmp_path)
    before = diagnosis_of(tmp_path)
    evidence = read_evidence(tmp_path)
    for log in (log for each in evidence.communicators for log in each.logs):
        log.records["entered"] += log.rank * 10**12
        log.records["finished"] += log.rank * 10**12
    assert before.ranks == [1, 4] and diagnose(evidence) == before


STAR = "group g = 4 ranks collective c = allreduce(sum) of int32[*] over g"


def allreduce(simulator, bundle, ranks, length=5000):
    data = np.ones(length, np.int32)
    return [simulator.call("g", r, call_for(bundle.plan.collectives[0], length), data, data.copy()) for r in ranks]


@pytest.mark.parametrize("mode", ["translated", "augmented"])
def test_the_switch_counts_contributions_and_knows_who_is_missing(mode, tmp_path):
    bundle = compile_text(STAR, mode=mode)
    simulator, steps = RecordedSimulator(bundle, Settings(timeout=1), tmp_path), 5
    allreduce(simulator, bundle, range(4))
    simulator.run()
    stuck = allreduce(simulator, bundle, (0, 1, 3))
    simulator.run()
    simulator.advance(1e-3)
    simulator.close()
    evidence = read_evidence(tmp_path)
    (tree,) = evidence.counter_samples.samples[-1].trees
    assert (tree.accepted, sum(tree.last)) == ([2 * steps, 2 * steps, steps, 2 * steps], steps)
    assert tree.missing() == [bundle.plan.groups[0].hosts[2]]
    assert (tree.repeated[0] > 0, tree.repeated[2]) == (mode == "translated", 0)
    assert evidence.counter_samples.samples[-1].sent == evidence.counter_samples.samples[-1].received
    assert stuck[0].error.endswith("rank 2 has not entered the call (diagnosis: hang, not entered)")
    assert any(line.endswith("lacks rank 2") for line in diagnose(evidence).lines())


def test_a_rank_that_stops_inside_a_call_and_patience(tmp_path):
    bundle = compile_text(STAR)
    simulator = RecordedSimulator(bundle, Settings(), tmp_path)
    allreduce(simulator, bundle, range(4), 1 << 20)
    simulator.advance(50e-6)
    simulator.stop(bundle.plan.groups[0].hosts[1])
    simulator.advance(4.9)
    assert diagnosis_of(tmp_path).verdict == "undecided"
    diagnosis = diagnose(read_evidence(tmp_path), Thresholds(patience=2))
    assert (diagnosis.verdict, diagnosis.ranks) == ("hang_hardware", [1])


def test_a_tofino_counts_only_at_its_ports(tmp_path):
    bundle = compile_text(STAR, target="tofino")
    simulator = RecordedSimulator(bundle, Settings(timeout=1), tmp_path)
    allreduce(simulator, bundle, (0, 1, 3), 100)
    simulator.run()
    simulator.close()
    last = read_evidence(tmp_path).counter_samples.samples[-1]
    assert last.trees == [] and sorted(last.queued) == [-1] * 4 + [0] * 4
    hops = read_evidence(tmp_path).counter_samples.hops
    uplinks = [n for n, hop in enumerate(hops) if hop.target == "switch0" and last.sent[n] > 0]
    assert len(uplinks) == 3 and all(0 <= last.sent[n] - last.received[n] < 4 for n in uplinks)
    assert diagnosis_of(tmp_path).ranks == [2]


@pytest.fixture(scope="module")
def hung(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hung")
    simulate(scenario("translated", ("absent", 5, 0.1)), directory)
    return directory


def test_bad_files_are_reported_and_the_rest_analysed(hung, tmp_path):
    shutil.copytree(hung, tmp_path, dirs_exist_ok=True)
    world = [log.path for log in read_evidence(tmp_path).communicators[0].logs]
    world[0].write_bytes(world[0].read_bytes()[:2000])
    world[1].write_bytes(records.MAGIC + b"\3" + world[1].read_bytes()[9:])
    world[2].unlink()
    (tmp_path / "switches.json").write_text('{"version": 1, "hos')
    done = epicc("diagnose", tmp_path, "--html", tmp_path / "page.html", status=1)
    assert done.stdout.startswith("hang, not entered: rank 5\n")
    for problem in ("is truncated", "has format version 3", "no records of ranks 0-2", "switches.json is damaged"):
        assert problem in done.stderr
    page = (tmp_path / "page.html").read_text()
    assert (page.count('class="guilty"'), page.count('class="open"')) == (1, 4)


def test_a_report_on_a_large_job_is_short_and_leads_with_the_culprits(hung):
    evidence = read_evidence(hung)
    world = evidence.communicators[0]
    log = replace(world.logs[0], records=np.tile(world.logs[0].records[:1], 100))
    log.records["number"] = range(1, 101)
    logs = [replace(log, rank=rank) for rank in range(512)]
    evidence.communicators = [replace(world, logs=logs, members=list(range(512)))]
    slow = [Finding(Verdict.COMMUNICATION, (rank,), ("slow",), ((f"h{rank}", "s"),)) for rank in range(300)]
    diagnosis = Diagnosis((*slow, Finding(Verdict.NOT_ENTERED, (400,), ("absent",))), "read")
    assert diagnosis.headline.startswith("hang, not entered: rank 400; also slow, communication: ranks 0-299; link")
    assert diagnosis.headline.endswith("; 297 more links") and diagnosis.lines()[1] == "  absent"
    page = timeline_page(evidence, diagnosis)
    assert len(diagnosis.lines()) < 10 and len(page) < 1_000_000 and page.count("<i ") > 3000
    assert re.findall(r"<th>(\d+)<", page)[:14] == list(map(str, (400, *range(11), 300, 301)))


def test_damaged_records_never_crash(hung, tmp_path):
    shutil.copytree(hung, tmp_path, dirs_exist_ok=True)
    dice, paths, reported = random.Random(0), sorted(tmp_path.glob("*.probe")), 0
    for _ in range(80):
        path = dice.choice(paths)
        data = bytearray(original := path.read_bytes())
        for _ in range(4):
            data[dice.choice((dice.randrange(192), dice.randrange(576, 1200)))] = dice.choice((0, 1, 255))
        path.write_bytes(data)
        evidence = read_evidence(tmp_path)
        assert "<table>" in timeline_page(evidence, diagnose(evidence))
        reported += bool(evidence.problems)
        path.write_bytes(original)
    assert reported > 15
    with pytest.raises(InputError, match="there is no directory"):
        read_evidence(tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("absent", "verdict", "ranks"), [((), "healthy", []), (("--absent", 5), "hang_not_entered", [5])]
)
def test_run_keeps_records(absent, verdict, ranks, tmp_path):
    epicc("run", EXAMPLES / "pod.epic", *absent, "--timeout", 2, "--records", tmp_path / "new", status=len(ranks))
    said = json.loads(epicc("diagnose", tmp_path / "new", "--json", status=len(ranks)).stdout)
    assert (said["verdict"], said["ranks"]) == (verdict, ranks)
    if not absent:
        min((tmp_path / "new").glob("*.probe")).unlink()
        assert diagnosis_of(tmp_path / "new").verdict == "undecided"


def test_a_cut_in_mininet(tmp_path):
    need_mininet()
    emulate(scenario("translated", ("cut", 3, DOWN), rate=200e6), tmp_path)
    hangs = [each for each in diagnosis_of(tmp_path).findings if each.verdict.startswith("hang")]
    assert [(each.verdict, each.ranks, each.links) for each in hangs] == [("hang_hardware", (3,), (("leaf0", "h3"),))]
