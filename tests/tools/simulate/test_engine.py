import random
from fractions import Fraction
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from epic.control.manager.policies import Policy
from epic.tools.simulate.cluster import simulate
from epic.tools.simulate.fairness import Flow, Sharing, Transfer
from epic.tools.simulate.jobs import Job, Model, Phase, Server, parties
from epic.tools.simulate.mixes import MIXES, generate
from epic.tools.simulate.network import Network
from epic.tools.simulate.presets import PRESETS, fabric_of
from epic.tools.simulate.scenario import Routing, Scenario, Setup
from tests.support.common import compile_text, need, run_right
from tests.support.scenarios.cluster_packets import CASES, compare

SECOND = 12.5e9 * 4096 / 4268  # What a ring on a 100 Gbps link moves in a second, after headers and ACKs.
ONE_GPU = Server(1, 1)
MIB = 1 << 20


def clos(shape, server=ONE_GPU, target="bmv2", **choices):
    return Setup(fabric_of(f"= clos({shape})", target), server, **choices)


def times(setup, jobs, *scenario, **named):
    return [each.seconds for each in simulate(setup, jobs, Scenario(*scenario, **named)).jobs]


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        (Scenario(), [253.1, 211.5]),
        (Scenario(Policy.DISJOINT), [178.9, 129.0]),
        (Scenario(Policy.SPATIAL, 5 * MIB), [157.9, 121.2]),
        (Scenario(Policy.SPATIAL, 8 * MIB), [136.9, 113.4]),
    ],
)
def test_the_artifacts_table(scenario, expected):
    preset = PRESETS["artifact"]
    setup = Setup(preset.fabric(), ONE_GPU, is_artifact=True)
    assert times(setup, preset.jobs, *scenario) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "size", "congestion"),
    [
        ("ring over thin trunks", 2, "dcqcn"),
        ("tree over two pods", 2, "dcqcn"),
        ("two rings on one uplink", 2, "none"),
        ("two trees on one uplink", 2, "none"),
        ("two rings on one uplink", 64, "dcqcn"),  # Long enough for its rates to settle.
    ],
)
def test_flows_agree_with_packets(name, size, congestion):
    flows, packets = zip(*compare(CASES[name], size * MIB, congestion), strict=True)
    assert flows == pytest.approx(packets, rel=0.1)


def textbook_rates(transfers, capacities):
    """Progressive filling, in exact arithmetic."""
    rates, rising = dict.fromkeys(transfers, Fraction(0)), set(transfers)
    while rising:
        steps = {each: Fraction(each.limit) - rates[each] for each in rising}
        for link, capacity in enumerate(capacities):
            if users := [each for each in rising if link in each.links]:
                spare = capacity - sum(rate * each.links.get(link, 0) for each, rate in rates.items())
                step = spare / sum(each.links[link] for each in users)
                steps |= {each: min(steps[each], step) for each in users}
        least = min(steps.values())
        rates |= {each: rates[each] + least for each in rising}
        rising = {each for each in rising if steps[each] > least}
    return [float(rates[each]) for each in transfers]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers())
def test_rates_stay_max_min_fair_as_flows_come_and_go(seed):
    chance = random.Random(seed)
    capacities = [chance.choice([6, 12, 12, 30]) for _ in range(8)]
    sharing, flows = Sharing(capacities), []
    for _ in range(30):
        if flows and chance.random() < 0.35:
            sharing.stop(flows.pop(chance.randrange(len(flows))))
        else:
            links = {link: chance.choice([1, 1, 2]) for link in chance.sample(range(8), chance.randint(1, 4))}
            limit = min(chance.choice([1, 4, 99]), *(capacities[link] / weight for link, weight in links.items()))
            flows.append(Flow(Transfer(1.0, links, limit, list(links.items())), 1.0, 0.0))
            sharing.start(flows[-1])
        if chance.random() < 0.5:
            sharing.settle(0.0)
            expected = textbook_rates([flow.transfer for flow in flows], capacities)
            assert [flow.rate for flow in flows] == pytest.approx(expected, rel=1e-7)


def test_ranks_are_laid_out_tensor_first():
    found = parties(Model(16, 1, dp_bytes=8, tp=4, tp_bytes=4, pp=2, pp_bytes=1), Server(2, 2, stripes=False))
    endpoints = {phase: [party.endpoints for party in members] for phase, members in found.items()}
    assert endpoints[Phase.TENSOR] == [((host, 0), (host + 1, 0)) for host in (0, 2, 4, 6)]
    assert endpoints[Phase.PIPELINE] == [((host, nic), (host + 4, nic)) for host in range(4) for nic in (0, 1)]
    assert endpoints[Phase.DATA] == [((host, nic), (host + 2, nic)) for host in (0, 1, 4, 5) for nic in (0, 1)]
    assert [members[0].hop_bytes for members in found.values()] == [6, 1, 8]
    assert list(parties(Model(16, 1, dp_bytes=8, tp=8, tp_bytes=4), Server(8, 1))) == [Phase.DATA]


@pytest.mark.parametrize(("gpus", "nics", "tp"), [(4, 4, 1), (4, 4, 2), (4, 2, 4), (1, 3, 1), (2, 4, 2)])
def test_servers_are_striped_as_the_compiler_does_it(gpus, nics, tp):
    rails = f"rails(servers = 4, nics = {nics}, spines = 1)"
    bundle = compile_text(
        f"""fabric f = {rails}
        group g = server[*] {{ ranks_per_host = {gpus}, mesh = (dp = {4 * gpus // tp}, tp = {tp}) }}
        collective c = allreduce(sum) of int32[512Ki] over g.dp""",
        mode="host",
    )
    model, setup = Model(4 * gpus, 0, 2 * MIB, tp), Setup(fabric_of(f"= {rails}"), Server(gpus, nics))
    network = Network(setup.fabric, nics, setup.wires)
    stripes = parties(model, setup.server)[Phase.DATA]
    found = [tuple(network.nic(f"server{host}", nic) for host, nic in each.endpoints) for each in stripes]
    assert found == [group.hosts for group in bundle.plan.groups]
    assert times(setup, [Job("a", 0, 1, model)]) == pytest.approx([run_right(bundle)["c"].seconds], rel=0.15)


def test_rings_share_a_hosts_nics():
    job = Job("a", 0, 10, Model(16, 1, SECOND, tp=8))
    for nics, expected in ((1, 90), (2, 50), (8, 20)):
        assert times(clos("leaves = 1, hosts = 2, spines = 1", Server(8, nics)), [job]) == pytest.approx(
            [expected], 1e-4
        )


def test_a_late_rival_slows_a_job_only_while_they_overlap():
    # Both rings cross leaf1's uplink. Each has 4 s of data: 1 s alone, 6 s at half speed, and 1 s alone.
    setup, model = clos("leaves = 3, hosts = 2, spines = 1"), Model(3, 0, 3 * SECOND)
    assert times(setup, [Job("a", 0, 1, model), Job("b", 1, 1, model)]) == pytest.approx([7, 7], 1e-4)


def test_rivals_that_take_turns_do_not_slow_each_other():
    setup, model = clos("leaves = 3, hosts = 2, spines = 1"), Model(3, 1.1, 0.75 * SECOND)
    assert times(setup, [Job("a", 0, 20, model), Job("b", 1.05, 20, model)]) == pytest.approx([42, 42], 1e-4)
    assert times(setup, [Job("a", 0, 20, model), Job("b", 0, 20, model)]) == pytest.approx([62, 62], 1e-4)


def random_jobs(seed, count, iterations, gap):
    chance = random.Random(seed)
    return [
        Job(f"j{index}", index * gap, chance.randint(*iterations), model)
        for index in range(count)
        for model in [Model(chance.choice([3, 5, 6]), chance.uniform(0.1, 1), chance.uniform(0.2, 1) * SECOND)]
    ]


@pytest.mark.parametrize("policy", [None, *Policy])
@pytest.mark.parametrize("routing", Routing)
def test_coasting_changes_nothing(policy, routing):
    jobs, shape = random_jobs(1, 25, (3, 30), 6), "leaves = 5, hosts = 4, spines = 2"
    fast, exact = (times(clos(shape, is_exact=flag), jobs, policy, MIB, routing) for flag in (False, True))
    assert fast == pytest.approx(exact, rel=1e-6)


def test_batches_of_iterations_come_close_to_single_ones():
    jobs, shape = random_jobs(2, 30, (200, 600), 130), "leaves = 5, hosts = 4, spines = 1"
    fast, exact = (simulate(clos(shape, is_exact=flag), jobs, Scenario()).summary() for flag in (False, True))
    assert exact["mean_slowdown"] > 1.1
    assert fast["mean_slowdown"] == pytest.approx(exact["mean_slowdown"], rel=0.03)


def test_a_trillion_iterations_beside_a_rival_take_no_longer_than_a_thousand():
    setup, model = clos("leaves = 3, hosts = 2, spines = 1"), Model(3, 0, 0.75 * SECOND)
    jobs = [Job("a", 0, 1e12, model), Job("b", 5e11, 1e4, model)]
    assert times(setup, jobs) == pytest.approx([1e12, 2e4], 1e-3)


@pytest.mark.parametrize(
    ("policy", "memory", "shares"),
    [
        (Policy.SPATIAL, MIB, [1, 0, 1]),  # The third comes when the first has gone.
        (Policy.SPATIAL, 2 * MIB, [1, 1, 1]),
        (Policy.DISJOINT, 2 * MIB, [1, 1, 1]),
        (Policy.TEMPORAL, MIB, [1, 1, 1]),
        (Policy.SPATIAL, 0, [0, 0, 0]),
    ],
)
def test_jobs_that_alternate_share_one_trees_memory_only_in_time(policy, memory, shares):
    model = Model(4, 2, SECOND / 4)
    jobs = [Job("a", 0, 5, model), Job("b", 1, 5, model), Job("c", 100, 5, model)]
    result = simulate(clos("leaves = 1, hosts = 8, spines = 1"), jobs, Scenario(policy, memory))
    assert [each.offloaded / each.payload for each in result.jobs] == shares
    ring, tree = 5 * (2 + 1.5 / 4), 5 * (2 + 4182 / 4268 / 4)
    assert [each.seconds for each in result.jobs] == pytest.approx([tree if s else ring for s in shares], 1e-4)


def test_turns_that_coincide_go_to_one_job():
    jobs = [Job(name, 0, 1, Model(4, 2, SECOND)) for name in "ab"]
    result = simulate(clos("leaves = 1, hosts = 8, spines = 1"), jobs, Scenario(Policy.TEMPORAL, MIB))
    assert result.summary()["offloaded"] == 0.5


def test_disjoint_refuses_a_shared_link_that_spatial_allows():
    setup, jobs = clos("leaves = 3, hosts = 2, spines = 1"), [Job(name, 0, 1, Model(3, 0, SECOND)) for name in "ab"]
    shares = [
        simulate(setup, jobs, Scenario(each)).summary()["offloaded"] for each in (Policy.DISJOINT, Policy.SPATIAL)
    ]
    assert shares == [0.5, 1]


def test_plain_switches_offload_nothing():
    setup = clos("leaves = 2, hosts = 2, spines = 1", target="plain")
    result = simulate(setup, [Job("a", 0, 1, Model(4, 0, SECOND))], Scenario(Policy.SPATIAL, MIB))
    assert (result.summary()["offloaded"], result.jobs[0].seconds) == (0, pytest.approx(1.5, 1e-4))


@pytest.mark.parametrize("shape", ["leaves = 2, hosts = 1", "pods = 2, leaves = 1, hosts = 1, cores = 8"])
def test_colouring_avoids_the_collisions_of_ecmp(shape):
    setup, jobs = clos(f"{shape}, spines = 8", Server(8, 8)), [Job("a", 0, 1, Model(16, 0, SECOND, tp=8))]
    assert times(setup, jobs, routing=Routing.COLOURING) == pytest.approx([1], 1e-4)
    assert times(setup, jobs, routing=Routing.ECMP)[0] > 1.99


def test_a_move_ends_congestion_and_costs_its_job_a_pause():
    need(modules=["highspy"])
    # 'a' and 'b' each fill a rack, and their fifth hosts share a third. There is one free host beside 'c'.
    setup = clos("leaves = 4, hosts = 4, spines = 1", bound=1, move_seconds=5)
    jobs = [Job("c", 0, 1, Model(3, 999)), Job("a", 0, 100, Model(5, 0, SECOND * 5 / 8))]
    jobs += [Job("b", 10, 100, Model(5, 0, SECOND * 5 / 8))]
    congested, moved = (simulate(setup, jobs, Scenario(defrag=flag)).jobs[1:] for flag in (False, True))
    assert [each.seconds for each in congested] == pytest.approx([190, 190], 1e-3)
    assert sum(each.migrations for each in moved) == 1
    assert [each.seconds for each in moved] == pytest.approx([100 + 5 * each.migrations for each in moved], 1e-3)


def test_no_gpu_is_given_twice_and_jobs_start_in_order():
    chance = random.Random(3)
    jobs = [
        Job(f"j{index}", index, chance.randint(1, 20), Model(chance.choice([1, 1, 2, 3, 4, 6, 12]), 1, SECOND / 10))
        for index in range(200)
    ]
    done = simulate(clos("leaves = 3, hosts = 3, spines = 2", Server(4, 1)), jobs, Scenario()).jobs
    assert [each.start for each in done] == sorted(each.start for each in done)
    assert all(each.start >= each.job.arrival for each in done)
    assert any(each.start > each.job.arrival for each in done)
    for each in done:
        running = [other for other in done if other.start <= each.start < other.finish]
        for host in each.hosts:
            assert sum(min(4, other.job.model.gpus) for other in running if host in other.hosts) <= 4
    assert any(a.hosts == b.hosts and a.finish > b.start for a, b in combinations(done, 2))


def test_generated_jobs_offer_the_load_and_repeat_with_their_seed():
    setup = clos("leaves = 16, hosts = 8, spines = 1", Server(8, 8))
    jobs, again, other = (generate(MIXES["monkeytree"], 5000, 0.8, 1024, setup.ideal, seed) for seed in (0, 0, 1))
    work = sum(job.model.gpus * job.iterations * setup.ideal(job.model) for job in jobs)
    assert work / 1024 / jobs[-1].arrival == pytest.approx(0.8, rel=0.08)
    assert jobs == again != other
