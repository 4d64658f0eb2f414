"""Addresses and routes, judged by longest-prefix match with the standard library and by NetworkX's distances."""

import random
from ipaddress import IPv4Address, IPv4Network

import networkx as nx
import pytest

from epic.compiler import plan_source
from epic.ir.topology import Topology
from epic.support.errors import InputError
from epic.support.source import Source


def racks(*attributes, spines=""):
    links = (f"link h[{2 * n}:{2 * n + 2}] -- leaf[{n}] {{ {given} }}" for n, given in enumerate(attributes))
    text = f"""fabric f {{ switch leaf[{len(attributes)}]  switch spine[2] {{ {spines} }}  host h[{2 * len(attributes)}]
        {" ".join(links)}  link leaf[*] -- spine[*] }}
        group g = h[*]  collective c = barrier over g"""
    return plan_source(Source("test.epic", text))


def prefixes(plan, switch):
    return {route.prefix for route in plan.routes[switch]}


def test_naming_one_rack_renumbers_no_other():
    before, after = racks("", "", ""), racks("", 'address = "192.0.2.10/24"', "")
    assert before.addresses["h5"] == "10.0.2.3"
    assert after.addresses == before.addresses | {"h2": "192.0.2.10", "h3": "192.0.2.11"}


def test_chosen_addresses_and_macs_avoid_the_named_ones():
    plan = racks('mac = "02:00:0a:00:02:01"', "", 'address = "10.0.0.2/23"')
    assert [node for node, address in plan.addresses.items() if address.startswith(("10.0.0.", "10.0.1."))] == [
        "h4",
        "h5",
    ]
    assert len(set(map(plan.mac, plan.addresses))) == len(plan.addresses)
    assert racks("", 'address = "10.9.9.9/8"').addresses["h0"] == "100.64.0.2"
    with pytest.raises(InputError, match="give every node an address"):
        racks(*(f'address = "{first}.0.0.1/8"' for first in (10, 100, 172)))


def test_a_subnet_is_one_route_only_if_it_is_behind_one_switch():
    plan = racks('address = "192.0.2.10/24"', 'address = "198.51.100.1/24"', 'address = "198.51.100.5/24"')
    named = {prefix for prefix in prefixes(plan, "spine0") if not prefix.startswith("10.")}
    assert named == {"192.0.2.0/24", *(f"198.51.100.{n}/32" for n in (1, 2, 5, 6))}


@pytest.mark.parametrize("seed", range(20))
def test_every_node_is_reached_by_all_shortest_paths_however_subnets_nest(seed):
    chance = random.Random(seed)
    given = [
        f'address = "10.0.{chance.randrange(8)}.{8 * n + 1}/{chance.choice((8, 21, 23, 24, 29, 32))}"' for n in range(5)
    ]
    plan = racks(*(chance.choice((each, each, "")) for each in given), spines='address = "10.0.1.200"' * (seed % 2))
    topology = Topology(plan.fabric)
    distance = dict(nx.shortest_path_length(nx.Graph((link.a, link.b) for link in plan.fabric.links)))
    assert len(set(plan.addresses.values())) == len(plan.addresses)
    for switch in topology.switches:
        table = {IPv4Network(route.prefix): route.ports for route in plan.routes[switch]}
        assert len(table) == len(plan.routes[switch])
        for node in plan.addresses.keys() - {switch}:
            best = max((each for each in table if IPv4Address(plan.addresses[node]) in each), key=lambda n: n.prefixlen)
            closer = {
                port.number for port in topology.ports[switch] if distance[port.peer][node] < distance[switch][node]
            }
            assert set(table[best]) == closer
