"""The compiler's own pinning, judged by what its P4 does with frames."""

import random
from collections import Counter
from itertools import pairwise, product

import pytest
from scapy.layers.inet import IP, UDP

from epic.ir.topology import Topology
from epic.labs.switches import start_switches
from epic.lower.balance import Balancer
from tests.support.common import compile_text, run_right
from tests.support.frames import ethernet


def spec(fabric, groups, length="1Mi"):
    lines = [fabric]
    for number, hosts in enumerate(groups):
        lines.append(f"group g{number} = " + ", ".join(f"host[{host}]" for host in hosts))
        lines.append(f"collective c{number} = allreduce(sum) of int32[{length}] over g{number}")
    return "\n".join(lines)


def trunk_loads(bundle, streams):
    """Sends a frame for each path and source port through the P4, which must take that path."""
    plan, switches, topology = bundle.plan, start_switches(bundle), Topology(bundle.plan.fabric)
    loads = Counter()
    for path, port in streams:
        ends = {"src": plan.addresses[path[0]], "dst": plan.addresses[path[-1]]}
        frame = bytes(ethernet() / IP(**ends) / UDP(sport=port, dport=4791) / bytes(32))
        for node, following in pairwise(path[1:]):
            [(number, _)] = switches[node].process(1, frame)
            assert next(each.peer for each in topology.ports[node] if each.number == number) == following
            loads[node, number] += following in switches
    return +loads


def ring_streams(plan):
    return [
        each for group in plan.groups for each in zip(group.everyone.paths, group.everyone.source_ports, strict=True)
    ]


@pytest.mark.parametrize("target", ["plain", "tofino"])
@pytest.mark.parametrize("seed", range(3))
def test_rings_of_scattered_groups_share_no_link(seed, target):
    hosts = random.Random(seed).sample(range(32), 32)
    text = spec("fabric f = clos(leaves = 8, hosts = 4, spines = 4)", [hosts[n::8] for n in range(8)])
    bundle = compile_text(text, target=target, mode="host")
    assert set(trunk_loads(bundle, ring_streams(bundle.plan)).values()) == {1}


def test_rings_that_are_planned_apart_still_differ():
    fabric = "fabric f = clos(leaves = 4, hosts = 4, spines = 4)"
    plans = [compile_text(spec(fabric, [range(n, 16, 4)]), mode="host").plan for n in range(4)]
    hops = [hop for plan in plans for path, _ in ring_streams(plan) for hop in (path[1:3], path[2:4])]
    assert len(set(hops)) == len(hops) == 32


def test_rings_use_every_parallel_link():
    fabric = """fabric f { switch leaf[2] switch spine host host[6]
        link host[0:3] -- leaf[0] link host[3:6] -- leaf[1]
        link leaf[*] -- spine link leaf[*] -- spine link leaf[*] -- spine }"""
    bundle = compile_text(spec(fabric, [(0, 3), (1, 4), (2, 5)]), target="plain")
    assert list(trunk_loads(bundle, ring_streams(bundle.plan)).values()) == [1] * 12


def test_a_plan_holds_the_path_that_a_tofino_can_reach():
    # 256 buckets cannot choose among the 4,096 paths of a chain of diamonds.
    diamonds = " ".join(f"link s[{n}:{n + 2}] -- via[{4 * n}:{4 * n + 4}]" for n in range(6))
    ends = "link host[0] -- s[0] link host[1] -- s[6]"
    fabric = f"fabric f {{ switch s[7] switch via[24] host host[2] {ends} {diamonds} }}"
    bundle = compile_text(spec(fabric, [(0, 1)]), target="tofino", mode="host")
    assert sum(trunk_loads(bundle, ring_streams(bundle.plan)).values()) == 24


def test_trees_of_several_groups_cross_different_plain_spines():
    fabric = """fabric f { switch leaf[2] switch spine[3] : plain host host[12]
        link host[0:6] -- leaf[0] link host[6:12] -- leaf[1] link leaf[*] -- spine[*] }"""
    groups = [(n, n + 1, n + 6, n + 7) for n in (0, 2, 4)]
    bundle = compile_text(spec(fabric, groups, 3000), mode="translated")
    edges = [edge for group in bundle.plan.groups for edge in group.trees[0].edges if len(edge.path) > 2]
    assert sorted(edge.path[1] for edge in edges) == ["spine0", "spine1", "spine2"]
    run_right(bundle)


@pytest.mark.parametrize("seed", range(20))
def test_the_balancer_finds_what_brute_force_finds(seed):
    chance = random.Random(seed)
    pairs = [chance.sample(range(3), 2) for _ in range(7)]
    options = [[(("up", a, spine), ("down", b, spine)) for spine in range(3)] for a, b in pairs]
    pools = [[(way, leaf, spine) for spine in range(3)] for way in ("up", "down") for leaf in range(3)]

    def cost(routes):
        return sum(count**2 for count in Counter(link for route in routes for link in route).values())

    found = Balancer([each[0] for each in options], options.__getitem__, lambda _: 1).balance(pools, 10_000)
    assert cost(found) == min(map(cost, product(*options)))
    assert all(route in each for route, each in zip(found, options, strict=True))
