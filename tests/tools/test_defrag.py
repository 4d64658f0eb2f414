import json
import math
import random
from collections import Counter
from functools import cache
from itertools import pairwise, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from epic.support.errors import InputError, SourceError
from epic.tools.cluster.colouring import Colouring, Hop
from epic.tools.cluster.racks import Racks, with_memory
from epic.tools.defrag import memory
from epic.tools.defrag.patches import improve
from epic.tools.defrag.placement import Segment, read_placement, write_placement
from epic.tools.defrag.planner import Planner, idle_hosts, route
from epic.tools.defrag.problem import Problem
from epic.tools.simulate.presets import fabric_of
from tests.support.common import EXAMPLES, epicc, need

RACKS = ("--fabric", EXAMPLES / "racks.epic")
CLEAN = "job,host,rings\na,host0,2\nb,host1,1\na,host4,2\n"
NAMES = {f"host{index}": f"host{index}" for index in range(8)}


@cache
def clos(leaves, hosts, spines=2):
    return Racks(fabric_of(f"= clos(leaves = {leaves}, hosts = {hosts}, spines = {spines})"))


def scatter(racks, chance, idle, sizes, rings=(1,)):
    hosts = chance.sample(list(racks.of), len(racks.of) - idle)
    segments = []
    while hosts:
        size = chance.choice(sizes)
        segments.append(Segment(f"job{len(segments)}", tuple(hosts[:size]), chance.choice(rings)))
        del hosts[:size]
    return segments


def planner(racks, segments, bound):
    return Planner(racks, segments, idle_hosts(racks, segments), dict.fromkeys(racks.hosts, bound))


def fragments(racks, segments, weighted=True):
    found = Counter()
    for segment in segments:
        if len(spread := {racks.of[host] for host in segment.hosts}) > 1:
            found.update(dict.fromkeys(spread, segment.rings if weighted else 1))
    return found


def carry_out(segments, plan):
    """Makes the moves round by round, as an operator would, and requires that they lead to the plan's placement."""
    owners = {host: segment.job for segment in segments for host in segment.hosts}
    for number in range(1, len(plan.moves) + 1):
        moves = [move for move in plan.moves if move.round == number]
        for move in moves:
            assert owners[move.source] == move.segment.job
            partners = {other.source for other in moves if move.swap and other.swap == move.swap}
            assert move.destination in partners if move.swap else move.destination not in owners
        assert len({move.destination for move in moves}) == len(moves)
        owners |= {move.destination: job for move, job in [(move, owners.pop(move.source)) for move in moves]}
    assert owners == {host: segment.job for segment in plan.segments for host in segment.hosts}
    assert [len(each.hosts) for each in segments] == [len(each.hosts) for each in plan.segments]


def brute_force(racks, segments, bound):
    """The least excess over the bound, and the fewest moves for it, of every way to spread the split segments."""
    room, split = Counter(racks.of.values()), []
    for segment in segments:
        spread = Counter(racks.of[host] for host in segment.hosts)
        if len(spread) > 1:
            split.append((segment, [spread[rack] for rack in room]))
        else:
            room.subtract(spread)

    @cache
    def best(index, room, weights):
        if index == len(split):
            return sum(max(0, weight - bound) for weight in weights), 0
        (segment, old), options = split[index], []
        for new in product(*(range(min(each, sum(old)) + 1) for each in room)):
            if sum(new) == sum(old):
                added = tuple(w + segment.rings * (0 < n < sum(new)) for w, n in zip(weights, new, strict=True))
                excess, moves = best(index + 1, tuple(r - n for r, n in zip(room, new, strict=True)), added)
                options.append((excess, moves + sum(max(0, o - n) for o, n in zip(old, new, strict=True))))
        return min(options)

    return best(0, tuple(room.values()), (0,) * len(room))


@pytest.mark.parametrize("seed", range(60))
def test_the_solver_matches_brute_force(seed):
    need(modules=["highspy"])
    chance = random.Random(seed)
    racks, bound = clos(*chance.choice([(3, 4), (4, 3), (3, 5)])), chance.randint(1, 3)
    segments = scatter(racks, chance, chance.choice([0, 0, 1, 3]), (2, 3, 4, 5), (1, 1, 2))
    plan = planner(racks, segments, bound).fewest_moves(60)
    carry_out(segments, plan)
    assert (plan.method, plan.after) == ("optimal", fragments(racks, plan.segments))
    excess = sum(max(0, weight - bound) for weight in plan.after.values())
    assert (excess, len(plan.moves)) == brute_force(racks, segments, bound)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(2, 9), st.sampled_from([1, 2, 3, 5, 8]), st.floats(0, 0.6), st.integers())
def test_the_fallback_leaves_at_most_two_fragments_a_rack(leaves, hosts, idle, seed):
    racks = clos(leaves, hosts)
    segments = scatter(racks, random.Random(seed), int(idle * len(racks.of)), range(1, 13))
    plan = planner(racks, segments, 2).fewest_moves(0)
    carry_out(segments, plan)
    assert max(fragments(racks, plan.segments, weighted=False).values(), default=0) <= 2
    whole = {segment.job for segment in segments if not fragments(racks, [segment])}
    assert not whole & {move.segment.job for move in plan.moves}


def test_the_fallback_meets_twice_the_largest_weight_when_time_runs_out():
    need(modules=["highspy"])
    racks = clos(32, 8)
    segments = scatter(racks, random.Random(0), 0, (2, 3, 4, 8), (1, 8))
    plan = planner(racks, segments, 16).fewest_moves(0.01)
    carry_out(segments, plan)
    assert plan.method != "optimal"
    assert max(fragments(racks, plan.segments).values()) <= 16


def test_patches_mend_a_placement_and_pare_the_fallback():
    need(modules=["highspy"])
    # Five copies of three jobs that share two racks, which one swap in each copy brings down to two fragments.
    spreads = [{f"r{2 * copy}": 1, f"r{2 * copy + 1}": 1} for copy in range(5) for _ in range(3)]
    racks = [f"r{index}" for index in range(10)]
    problem = Problem(spreads, [1] * 15, dict.fromkeys(racks, 3), dict.fromkeys(racks, 2))
    mended = improve(problem, spreads, math.inf)
    wasteful = [{"r2": 2}, {"r3": 2}, {"r2": 1, "r3": 1}, {"r0": 2}, {"r1": 2}, {"r0": 1, "r1": 1}, *mended[6:]]
    pared = improve(problem, wasteful, math.inf)
    assert problem.cost(mended) == (0, 10)
    assert problem.cost(pared) < problem.cost(wasteful) == (0, 18)
    for result in (mended, pared):
        assert sum(map(Counter, result), Counter()) == problem.room
        assert [sum(each.values()) for each in result] == [2] * 15


def test_on_a_full_cluster_workers_swap_at_once():
    need(modules=["highspy"])
    segments = [Segment("a", ("host0", "host2")), Segment("b", ("host3", "host4")), Segment("c", ("host5", "host1"))]
    plan = planner(clos(3, 2), segments, 0).fewest_moves(10)
    carry_out(segments, plan)
    assert [(move.round, move.swap) for move in plan.moves] == [(1, 1)] * 3


@pytest.mark.parametrize("seed", range(10))
def test_rings_enter_each_rack_once_and_no_two_flows_share_a_link(seed):
    racks = clos(8, 6, 4)
    plan = planner(racks, scatter(racks, random.Random(seed), 2, range(3, 14), (1, 2)), 4).fewest_moves(0)
    flows = route(racks, plan.segments)
    assert Counter(racks.of[flow.hop.source] for flow in flows) == fragments(racks, plan.segments)
    assert max(Counter(link for flow in flows for link in pairwise(flow.hop.path[1:-1])).values()) == 1


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers())
def test_colouring_is_free_of_clashes_whenever_the_uplinks_suffice(seed):
    chance, racks = random.Random(seed), clos(5, 1, 3)
    colouring, paths = Colouring(racks.topology, 3), {}
    for _ in range(80):
        if len(paths) > chance.randint(6, 14):
            del paths[hop := chance.choice(list(paths))]
            changed = colouring.remove([hop])
        else:
            changed = [hop := Hop(*chance.sample(list(racks.of), 2)), *colouring.add(hop)]
        paths |= {hop: hop.path for hop in changed}
        assert all(hop.path == path for hop, path in paths.items())
        busiest = Counter(link for path in paths.values() for link in pairwise(path))
        if all(flows <= 3 for link, flows in busiest.items() if "spine" not in "".join(link)):
            assert all(flows == 1 for link, flows in busiest.items() if "spine" in "".join(link))


def test_counting_memory_moves_more_to_fit_more_groups():
    need(modules=["highspy"])
    # A switch holds one group. After one swap each job has a lone host in the other rack, which takes no memory there.
    racks = Racks(with_memory(clos(2, 4).topology.fabric, 1 << 20))
    segments = [Segment("a", ("host0", "host1", "host4", "host5")), Segment("b", ("host2", "host3", "host6", "host7"))]
    plain, thrifty = planner(racks, segments, 2).fewest_moves(10), planner(racks, segments, 2).most_groups(10)
    carry_out(segments, thrifty)
    assert [(len(each.moves), memory.admitted(racks, each.segments)) for each in (plain, thrifty)] == [(0, 1), (2, 2)]
    assert not planner(clos(2, 4), segments, 2).most_groups(10).moves


def test_a_fabric_in_pieces_is_refused():
    with pytest.raises(InputError, match="no path joins 'a' and 'b'"):
        Racks(fabric_of("{ switch s, t  host a, b  link a -- s  link b -- t }"))


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "p.csv").write_bytes(text.encode())
        return read_placement(tmp_path / "p.csv", NAMES)[0]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffJob;HOST;Rings\r\n\r\na;host0;2\r\n;;\r\nb; HOST1 ;\r\na;host4;\r\n\r\n",
        "Placement, 3 March\n# by hand\nNode\tJob ID\trings\tnote\nhost0\ta\t2.0\nhost1\tb\t1\tx\nhost4\ta\t2\n",
        'job,nodelist,rings\na,"host[0,4]",2\nb,host1,1\n',
        "job,rank,host,rings\na,1,host4,2\na,0,host0,2\nb,0,host1,1\n",
    ],
)
def test_messy_placements_read_like_a_clean_one(read, text):
    assert read(text) == [Segment("a", ("host0", "host4"), 2), Segment("b", ("host1",), 1)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("b,host1", "\nb,hots1", "row 4: the fabric has no host 'hots1'"),
        ("host4", "HOST1", "row 4: host 'HOST1' is used twice: job 'b' has it in row 3"),
        ("host4,2", "host4,3", "row 4: job 'a' has 3 rings here, but 2 in row 2"),
        ("host1,1", "host1,0", "row 3: rings: '0' is not a whole number"),
        ("b,host1", ",host1", "row 3: there is no job"),
        ("a,host4", "A,host4", "row 4: job 'A' is nearly 'a' of row 2"),
        ("b,host1", "b,", "row 3: there is no host"),
        ("host1", "host[1-99999999]", "row 3: this is neither a host nor a list of them"),
        ("job,host", "job,place", "this table has no column 'host'"),
        (CLEAN, "job,host\n", "there are no rows below these headings"),
        (CLEAN, "", "cannot find a row of headings that names 'job' or 'host'"),
    ],
)
def test_a_bad_placement_is_named_with_its_row(read, old, new, message):
    with pytest.raises(SourceError) as caught:
        read(CLEAN.replace(old, new))
    assert message in str(caught.value)


def test_stages_are_segments_of_their_own(read):
    assert read("job,host,stage\na,host0,0\na,host4,1\n") == [Segment("a", (f"host{4 * n}",), 1, n) for n in (0, 1)]


def test_the_new_placement_needs_no_more_moves(tmp_path):
    need(modules=["highspy"])
    first = json.loads(epicc("defrag", EXAMPLES / "placement.csv", *RACKS, "--json", "-o", tmp_path / "new.csv").stdout)
    assert (first["ok"], first["fragmentation"], len(first["moves"])) == (True, {"before": 4, "after": 2}, 4)
    assert {"job", "from", "to"} <= first["moves"][0].keys()
    assert {flow["spine"] for flow in first["flows"]} == {"spine0", "spine1"}
    assert "No moves: every rack is within its bound" in epicc("defrag", tmp_path / "new.csv", *RACKS).stdout


def test_a_bound_that_cannot_be_met_fails_and_hosts_keep_their_spelling(tmp_path):
    need(modules=["highspy"])
    (tmp_path / "fabric.csv").write_text("ip,leaf,spine\n" + "".join(f"10.0.0.{n},l{n // 2},s\n" for n in range(6)))
    (tmp_path / "p.csv").write_text("job,host\n" + "".join(f"{'ab'[n % 2]},10.0.0.{n}\n" for n in range(6)))
    printed = epicc("defrag", tmp_path / "p.csv", "--fabric", tmp_path / "fabric.csv", status=1).stdout
    assert "No moves meet the bound: it is passed in 1 rack. --bound 2 can always be met." in printed
    assert " 10.0.0." in printed
    assert "_10" not in printed


def defrag_with_an_uplink_down(tmp_path, rows, *options, status=0):
    need(modules=["highspy"])
    links = "".join(f"link host[{4 * n}:{4 * n + 4}] -- leaf[{n}]\n" for n in range(4))
    (tmp_path / "f.epic").write_text(
        f"fabric f {{\nswitch spine[4], leaf[4]\nhost host[16]\n{links}"
        "link leaf[0] -- spine[1:4]\nlink leaf[1:4] -- spine[*]\n}"
    )
    (tmp_path / "p.csv").write_text("job,host\n" + rows)
    return epicc("defrag", tmp_path / "p.csv", "--fabric", tmp_path / "f.epic", *options, status=status)


def test_flows_keep_apart_with_an_uplink_down_or_are_said_not_to(tmp_path):
    jobs = [(10, 14), (5, 1), (9, 2, 3, 11), (13, 7, 8), (4, 0, 6, 15), (12,)]
    rows = "".join(f"j{job},host{host}\n" for job, hosts in enumerate(jobs) for host in hosts)
    report = json.loads(defrag_with_an_uplink_down(tmp_path, rows, "--json").stdout)
    links = [tuple(flow["path"][at : at + 2]) for flow in report["flows"] for at in (1, 2)]
    assert len(links) == len(set(links)) > 0 and report["shared_links"] == []
    crowded = "".join(f"j{host % 4},host{host}\n" for host in range(8))
    assert "still share: leaf0 to spine" in defrag_with_an_uplink_down(tmp_path, crowded, "--bound", 4).stdout


@pytest.mark.parametrize(("row", "message"), [("#1,host0", "a comment or a worker"), ("N/A,host0", "is no job")])
def test_a_row_that_may_not_be_a_worker_is_refused(tmp_path, row, message):
    error = defrag_with_an_uplink_down(tmp_path, f"a,host1\n{row}\n", status=2).stderr
    assert "row 3" in error and message in error


def test_a_large_cluster_prints_a_page_unless_all_is_asked_for(tmp_path):
    segments = scatter(clos(40, 16), random.Random(0), 60, (4, 8, 16))
    (tmp_path / "f.epic").write_text("fabric f = clos(leaves = 40, hosts = 16, spines = 2)")
    write_placement(tmp_path / "p.csv", segments, {})
    command = "defrag", tmp_path / "p.csv", "--fabric", tmp_path / "f.epic", "--time-limit", 0
    short, whole = (epicc(*command, *more).stdout.splitlines() for more in ((), ("--all",)))
    moves = int(short[0].split()[0])
    shown = next(index for index, line in enumerate(short) if line.startswith("... and")) - 4
    assert len(short) < 80 < 200 < moves and short[4 + shown] == f"... and {moves - shown} more, which --all shows"
    assert [line.split() for line in whole[:9]] == [line.split() for line in short[:9]] and not whole[4 + moves]
    epicc(*command, "--html", tmp_path / "page.html")
    assert short[0] in (page := (tmp_path / "page.html").read_text()) and "The worst rack is leaf" in page
    assert len({line.rindex("leaf") for line in whole[4 : 4 + moves]}) == 1
