"""`epicc trace` on our switches: the metric, faults, pinning and the reports."""

import json
import random
import statistics
from collections import Counter
from itertools import product

import pytest

import epic
from epic.emit.bundle import Bundle
from epic.support.errors import EpicError
from epic.tools.trace.flows import UDP, FiveTuple, Flow
from epic.tools.trace.imbalance import Load
from epic.tools.trace.linux import LinuxNetwork
from epic.tools.trace.p4 import P4Network
from epic.tools.trace.pin_ports import pin_ports
from epic.tools.trace.pin_routes import pin_routes
from epic.tools.trace.shell import parse_prefix
from epic.tools.trace.study import Request, study
from epic.tools.trace.walk import Trace, walk
from tests.support.common import EXAMPLES, compile_text, epicc
from tests.support.pages import Tags
from tests.support.scenarios.imbalance import SPEC, between_leaves_and_spines, draw, expected_imbalance

GROUP = "\ngroup g = host[*]\ncollective b = barrier over g"
POD = "fabric f = clos(leaves = 2, hosts = 2, spines = 2)" + GROUP


def network_of(text, target="plain"):
    return P4Network(compile_text(text if "collective" in text else text + GROUP, target=target))


def load_of(network, pairs, seed=0):
    flows = []
    for pair, port in zip(pairs, random.Random(seed).sample(range(49152, 65536), len(pairs)), strict=True):
        ends = [network.address(f"host{number}") for number in pair]
        flows.append(Flow(FiveTuple(*ends, UDP, port, 4791), network.locate(ends)[ends[0]], f"host{pair[1]}", 100))
    return Load(walk(flows, network, network.links), network.links)


def retraced(load, switches):
    return walk([trace.flow for trace in load.traces], switches, load.links)


def placed(load, ways):
    """The same flows on other ways between their switches."""
    pairs = zip(load.traces, ways, strict=True)
    return Load([Trace(t.flow, (t.way[0], *way, t.way[-1]), t.end) for t, way in pairs], load.links)


def test_the_metric_on_a_worked_example():
    load = load_of(network_of(POD), [(0, 2)] * 4)
    first, second = load.links.ways("leaf0", "leaf1")
    load = placed(load, [first, first, first, second])
    # Between leaves and spines the ideal is 1, and the links have 3, 1, 0 and 0. Hosts' links have 4, 0, 0 and 0.
    assert [(each.name, each.fim, each.best_fim) for each in load.layers] == [
        ("host > leaf", 150, 150),
        ("leaf > spine", 100, 100),
        ("spine > leaf", 100, 100),
        ("leaf > host", 150, 150),
    ]
    assert load.fim == 125 and load.collisions == dict.fromkeys(first, 2) and load.size(first[0]) == 300


@pytest.mark.parametrize("target", ["bmv2", "tofino"])
def test_ecmp_is_as_uneven_as_the_binomial_says_and_pinning_evens_it(target):
    assert expected_imbalance(64, 4) == pytest.approx(17.2, abs=0.05)
    network, chance = network_of(SPEC, target), random.Random(5)
    loads = [draw(network, chance) for _ in range(60)]
    values = list(map(between_leaves_and_spines, loads))
    assert abs(statistics.fmean(values) - 17.2) < 3 * statistics.stdev(values) / 60**0.5 < 1.5
    for load in loads[:3]:
        by_ports, (by_routes, routes) = pin_ports(load, network), pin_routes(load, network)
        assert retraced(by_ports, network) == by_ports.traces
        for traces in (by_ports.traces, retraced(load, network.with_routes(routes))):
            assert set(Counter(link for trace in traces for link in trace.way).values()) == {16}
        assert load.best_fim == by_ports.fim == by_routes.fim == 0
        assert len({trace.flow.key for trace in by_ports.traces}) == 256


@pytest.mark.parametrize("seed", range(6))
def test_the_best_possible_is_what_brute_force_finds(seed):
    network, chance = (
        network_of("fabric f = clos(leaves = 3, hosts = 1, spines = 2)"),
        random.Random(seed),
    )
    load = load_of(network, [chance.sample(range(3), 2) for _ in range(7)], seed)
    choices = product(*(network.links.ways(trace.path[1], trace.path[-2]) for trace in load.traces))
    least = min(placed(load, ways).fim for ways in choices)
    assert load.best_fim == pytest.approx(least) == pin_ports(load, network).fim


@pytest.mark.parametrize(
    "shape", ["leaves = 8, hosts = 8, spines = 8", "pods = 4, leaves = 4, hosts = 4, spines = 4, cores = 16"]
)
def test_a_permutation_that_fills_every_link_is_pinned_without_a_collision(shape):
    network = network_of(f"fabric f = clos({shape})")
    order = random.Random(2).sample(range(64), 64)
    before = load_of(network, list(zip(order, order[1:] + order[:1], strict=True)))
    assert before.collisions
    for after in (pin_ports(before, network), pin_routes(before, network)[0]):
        assert max(map(len, after.users.values())) == 1


def test_a_faster_link_gets_more_flows():
    network = network_of("""fabric f { switch leaf[2] host host[2] link host[0] -- leaf[0] link host[1] -- leaf[1]
        link leaf[0] -- leaf[1] { rate = 300Gbps } link leaf[0] -- leaf[1] }""")
    after = pin_ports(load_of(network, [(0, 1)] * 40), network)
    assert [len(after.users["leaf0", port]) for port in (2, 3)] == [30, 10] and not after.collisions


def edited(tmp_path, target, switch, edit):
    compile_text(POD, target=target).write(tmp_path / "pod")
    path = tmp_path / "pod" / "switch" / f"{switch}.entries.json"
    entries = json.loads(path.read_text())
    edit({entry["match"].get("destination"): entry for entry in entries["tables"]}, entries["tables"])
    path.write_text(json.dumps(entries))
    rows = (f"host0,host{2 + port % 2},{port}" for port in range(50000, 50024))
    (tmp_path / "flows.csv").write_text("\n".join(["src,dst,sport", *rows]))
    return tmp_path / "pod", "--flows", tmp_path / "flows.csv"


def turn_back(routes, _):
    routes["10.0.1.0/24"]["parameters"] = routes["10.0.0.0/24"]["parameters"]


def forget(routes, tables):
    tables.remove(routes["10.0.1.0/24"])


@pytest.mark.parametrize("target", ["plain", "tofino"])
@pytest.mark.parametrize(
    ("edit", "fate", "path"),
    [(turn_back, "loop", ["host0", "leaf0", "spine1", "leaf0"]), (forget, "black hole", ["host0", "leaf0", "spine1"])],
)
def test_edited_entries_lose_flows_and_pinning_steers_round(tmp_path, target, edit, fate, path):
    directory, _, flows = edited(tmp_path, target, "spine1", edit)
    bundle = Bundle.read(directory)
    for method in ("ports", "routes"):
        found = study(bundle.plan, P4Network(bundle), Request(flows, pin=method))
        assert 0 < len(found.before.lost) < 24 and not found.after.lost
        for trace in found.before.traces:
            assert (trace.fate, trace.path) == (fate, path) or ("spine0" in trace.path and not trace.is_lost)


def test_a_flow_that_reaches_the_wrong_host_is_lost(tmp_path):
    def cross(routes, _):
        routes["10.0.1.2/32"]["parameters"] = routes["10.0.1.3/32"]["parameters"]

    arguments = edited(tmp_path, "plain", "leaf1", cross)
    report = json.loads(epicc("trace", *arguments, "--json", status=1).stdout)
    assert (report["ok"], report["loops"], report["black_holes"]) == (False, [], list(range(0, 24, 2)))
    assert report["flows"][0]["path"][-1] == "host3" and "not its destination" in report["flows"][0]["reason"]


def test_pinned_flows_and_routes_are_saved_and_trace_as_promised(tmp_path):
    (tmp_path / "pod.epic").write_text(POD)
    rows = (f"host{n % 2},host{2 + n % 2},udp,{50000 + n},4791,1KiB,<script>{n}" for n in range(16))
    (tmp_path / "in.csv").write_text("\n".join(["src,dst,proto,sport,dport,bytes,name", *rows]))

    def trace(*arguments):
        return json.loads(epicc("trace", *arguments, "--json", cwd=tmp_path).stdout)

    first = trace("pod.epic", "--flows", "in.csv", "--pin", "-o", "out.csv", "--html", "page.html")
    assert first["collisions"] and not first["pinned"]["collisions"] and first["pinned"]["fim"] == first["best_fim"]
    assert trace("--fabric", "pod.epic", "--flows", "out.csv")["flows"] == first["pinned"]["flows"]
    routed = trace("pod.epic", "--flows", "in.csv", "--by", "routes", "-o", "routed")["pinned"]
    assert len(routed["routes"]) == 2 and trace("routed", "--flows", "in.csv")["links"] == routed["links"]

    tags = Tags((tmp_path / "page.html").read_text()).found
    assert not any(tag == "script" or "src" in attributes for tag, attributes in tags)
    assert sum(attributes.get("class") == "crowded" for _, attributes in tags) == len(first["collisions"])
    assert sum(tag == "path" for tag, _ in tags) == 2 * 16


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES.parent))


def test_the_text_report():
    done = epicc("trace", EXAMPLES / "mixed.epic", "--collective", "gradients", "--pin")
    assert "node0 > modern" in done.stdout and "After pinning: imbalance" in done.stdout


@pytest.mark.parametrize(
    ("wish", "message"),
    [
        (Request(collectives=("gradient",)), "did you mean 'gradients'"),
        (Request(min_bytes=1 << 30), "none has 1GiB"),
        (Request(EXAMPLES / "absent.csv"), "No such file"),
        (Request(EXAMPLES), "not a regular file"),
    ],
)
def test_bad_requests(wish, message):
    bundle = epic.compile(EXAMPLES / "pod.epic")
    with pytest.raises(EpicError, match=message):
        study(bundle.plan, P4Network(bundle), wish)


@pytest.mark.parametrize(
    ("prefix", "message"),
    [
        ("env", "needs {} for the node's name"),
        ("env '{}", "no closing quotation"),
        ("no-such-program {}", "cannot run no-such-program"),
        ("true {}", "it gave no answer"),
        ("sh -c 'echo $0 is unknown >&2; exit 1' {}", "leaf0 is unknown"),
        ("sh -c 'exec sleep 60' {}", "leaf0 did not answer within 1 s"),
    ],
)
def test_routers_that_cannot_be_asked(prefix, message):
    with pytest.raises(EpicError, match=message):
        LinuxNetwork(compile_text(POD).plan, parse_prefix(prefix), seconds=1 if "sleep" in prefix else 30)
