"""What must hold of a plan. Checked after every pass, and whenever a stored plan is opened."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network
from itertools import pairwise

from epic.ir import memory, wire
from epic.ir.capabilities import can_nest
from epic.ir.fabric import MAX_PORTS, MAX_VLAN
from epic.ir.plan import CollectivePlan, GroupPlan, Plan, Route, Tree
from epic.ir.program import MAX_LENGTH
from epic.ir.topology import Cables, Topology, hops_of
from epic.ir.types import Algorithm, Kind
from epic.ir.wire import MAX_RANKS
from epic.lower.contributions import delivers_once
from epic.lower.stripes import part_of
from epic.targets.interface import tree_nodes
from epic.targets.registry import capacity_of, target_of

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,127}")  # Those of NICs and stripes are longer than a spec's.


class InvalidPlan(ValueError):
    """A compiler bug, or a damaged plan.json."""


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise InvalidPlan(fault)


def check_structure(plan: Plan, topology: Topology) -> None:
    """Holds of every plan, however few passes have run."""
    endpoints = set(plan.fabric.endpoints)
    for group in plan.groups:
        _require(0 < group.link_share <= 1, f"group {group.name} has a bad share of its links")
        _require(0 < len(set(group.hosts)) == len(group.hosts) <= MAX_RANKS, f"group {group.name} has bad ranks")
        _require(endpoints.issuperset(group.hosts), f"group {group.name} has a host outside the fabric")
        for tree in group.trees:
            _check_shape(group, tree, topology)
        for ring in (ring for ring in (group.everyone, group.leaders) if ring.cables):
            is_sound = len(ring.cables) == len(ring.paths)
            is_sound = is_sound and all(_has_cables(*each, topology) for each in ring.cabled_paths)
            _require(is_sound, f"group {group.name} has a ring on a missing cable")
    sizes = {group.name: len(group.hosts) for group in plan.groups}
    for collective in plan.collectives:
        spec = collective.spec
        _require(0 <= spec.root < sizes.get(spec.group, 0), f"collective {spec.name} has no such group or root")
        _require(0 <= (spec.length or 0) <= MAX_LENGTH, f"collective {spec.name} has a bad length")


def _check_shape(group: GroupPlan, tree: Tree, topology: Topology) -> None:
    _require(tree.aggregators and tree.hosts, f"group {group.name} has an empty tree")
    modes = tree.modes
    for node in tree.aggregators:
        offered = target_of(topology.devices[node.switch]).capabilities.modes
        _require(node.mode in offered, f"{node.switch} has no {node.mode} mode")
    for edge in tree.edges:
        nests = edge.child not in modes or can_nest(modes[edge.child], modes[edge.parent])
        _require(nests, f"the mode of {edge.child} cannot be below that of {edge.parent}")
        _require(list(topology.wires(edge.path)), f"group {group.name} has an edge without links")
        _require(_has_cables(edge.path, edge.cables, topology), f"group {group.name} has an edge on a missing cable")


def _has_cables(path: Sequence[str], cables: Cables, topology: Topology) -> bool:
    if not cables:
        return True
    exist = (0 <= cable < len(topology.parallel(a, b)) for a, b, cable in hops_of(path, cables))
    return len(cables) == len(path) - 1 and all(exist)


def _check_traffic(group: GroupPlan) -> None:
    traffic = group.traffic
    _require(0 <= traffic.dscp <= wire.MAX_DSCP, f"group {group.name} has a bad DSCP")
    window = min((ring.window for ring in (group.everyone, group.leaders) if ring.paths), default=0)
    has_flowcells = 1 < traffic.paths <= wire.MAX_PATHS and 0 < traffic.cell * wire.FLOWCELLS_PER_WINDOW <= window
    _require(has_flowcells or (traffic.paths, traffic.cell) == (1, 0), f"group {group.name} has bad flowcells")


def _check_overlap(collective: CollectivePlan, other: CollectivePlan | None, group: GroupPlan) -> None:
    spec, fault = collective.spec, f"collective {collective.spec.name} does not fit the one that it overlaps"
    _require(not spec.overlaps or (other and other is not collective and other.spec.overlaps == spec.name), fault)
    if collective.exchange:
        kinds = {
            each.spec.kind for each in (collective, other) if each and each.exchange and each.spec.group == group.name
        }
        _require(kinds == {Kind.REDUCE_SCATTER, Kind.ALLGATHER} and group.trees and group.trees[0].exchanges, fault)


def _check_collectives(plan: Plan) -> None:
    groups = {group.name: group for group in plan.groups}
    by_name = {each.spec.name: each for each in (*plan.collectives, *(CollectivePlan(c.spec) for c in plan.composites))}
    for collective in plan.collectives:
        choices = collective.choices
        _require(choices and choices[-1].up_to is None, f"collective {collective.spec.name} lacks an algorithm")
        is_sound = all(each.lane_bits in (0, 16, 32) and 0 <= (each.up_to or 0) <= MAX_LENGTH for each in choices)
        is_decided = all(each.algorithm not in (Algorithm.AUTO, Algorithm.AUTO_ON_HOSTS) for each in choices)
        _require(is_sound and is_decided, f"collective {collective.spec.name} has a bad algorithm, lane or length")
        _check_overlap(collective, by_name.get(collective.spec.overlaps), groups[collective.spec.group])
    for group in plan.groups:
        _check_traffic(group)
        _check_numbers(group)
        for ring in filter(lambda each: each.paths, (group.everyone, group.leaders)):
            is_sound = ring.payload in wire.PATH_MTUS and 2 <= ring.window <= wire.MAX_WINDOW
            _require(is_sound and len(ring.source_ports) == len(ring.paths), f"group {group.name} has a bad ring")
    used = {(each.spec.group, choice.algorithm) for each in plan.collectives for choice in each.choices}
    for name, algorithm in sorted(used | {(name, Algorithm.DOUBLING) for name in groups}):
        _require(delivers_once(groups[name], algorithm), f"the {algorithm} of group {name} does not add each rank once")


def _check_composites(plan: Plan, topology: Topology) -> None:
    groups, parts = (
        {each.name: each.hosts for each in plan.groups},
        {each.spec.name: each.spec for each in plan.collectives},
    )
    _require(topology.nics.keys() >= set(plan.job_hosts), "its first group has a host outside the fabric")
    for over, subgroups in plan.subgroups.items():
        rows = sorted(row for subgroup in subgroups for row in subgroup.rows)
        is_whole = rows == list(range(len(rows))) and len({len(each.rows) for each in subgroups}) == 1
        _require(is_whole and 0 < len(rows) <= MAX_RANKS, f"the subgroups of {over} do not have each rank once")
        for subgroup in subgroups:
            fault, servers = f"a subgroup of {over} has bad hosts or stripes", list(dict.fromkeys(subgroup.hosts))
            _require(_NAME.fullmatch(subgroup.name) and topology.nics.keys() >= set(servers), fault)
            _require(len(subgroup.hosts) == len(subgroup.rows) and subgroup.places <= wire.MAX_RANKS_PER_HOST, fault)
            _require(subgroup.is_ordinary or bool(subgroup.stripes) == (len(servers) > 1), fault)
            for stripe in subgroup.stripes:
                drivers = [subgroup.hosts[rank] for rank in stripe.drivers if rank >= 0]
                _require(drivers == servers == list(map(topology.host_of, groups[stripe.group])), fault)
                _require(0 < stripe.share <= wire.WHOLE_SHARE, fault)
    for spec in (each.spec for each in plan.composites):
        for subgroup in plan.subgroups[spec.group]:
            fault = f"collective {spec.name} does not fit its subgroups or its parts"
            _require(0 <= spec.root < len(subgroup.rows) and 0 <= (spec.length or 0) <= MAX_LENGTH, fault)
            for stripe in subgroup.stripes:
                _require(replace(parts[stripe.part(spec.name)], overlaps="") == part_of(spec, subgroup, stripe), fault)


def check_complete(plan: Plan) -> None:
    """Holds of a plan that is ready to emit or to run."""
    try:
        topology = Topology(plan.fabric)
        _check_fabric(plan, topology)
        check_structure(plan, topology)
        _check_collectives(plan)
        _check_composites(plan, topology)
        _check_memory(plan, topology)
    except LookupError as error:
        raise InvalidPlan(f"it refers to {error}, which it does not define") from None


def _check_fabric(plan: Plan, topology: Topology) -> None:
    names = [*topology.ports, *(group.name for group in plan.groups), *(each.spec.name for each in plan.collectives)]
    names += (*plan.subgroups, *(each.spec.name for each in plan.composites))
    for name in names:
        _require(_NAME.fullmatch(name), f"{name!r} is not a name")
    for node in topology.ports:
        try:
            IPv4Address(plan.addresses[node])
        except ValueError as error:
            raise InvalidPlan(f"the address of {node} is bad: {error}") from None
    for node, mac in plan.macs.items():
        _require(re.fullmatch(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", mac), f"the MAC of {node!a} is bad")
    for node, interface in plan.interfaces.items():
        has_gateway = not interface.gateway or _is_prefix(f"{interface.gateway}/32")
        is_sound = has_gateway and 0 < interface.prefix_length <= 32 and 0 <= interface.vlan <= MAX_VLAN
        _require(is_sound, f"{node!a} has a bad gateway, prefix length or VLAN")
    for host in plan.fabric.endpoints:
        _require(topology.ports[host], f"host {host} has no link")
    for link in {link.wire for link in plan.fabric.links}:
        is_possible = 1e3 <= link.rate <= 1e18 and 0 <= link.delay <= 10 and 0 <= link.loss < 1
        _require(is_possible and wire.STEP_OVERHEAD + 4 <= link.mtu < 1 << 16, "a link has impossible properties")
    for node, ports in topology.ports.items():
        numbers = [port.number for port in ports]
        for number in numbers:
            _require(1 <= number <= MAX_PORTS, f"{node} has a port {number}, but ports are from 1 to {MAX_PORTS}")
        _require(len(set(numbers)) == len(numbers), f"{node} has two links on one port")
    for switch in plan.fabric.switches:
        _require(0 <= switch.memory <= memory.MAX_MEMORY and switch.breakout >= 0, f"{switch.name} is impossible")
        numbers = [port.number for port in topology.ports[switch.name]]
        target = target_of(switch)
        if fault := target.misfit(switch, max(numbers, default=0)) or target.loopback_misfit(switch, numbers):
            raise InvalidPlan(fault.message)
        _check_routes(switch.name, plan.routes[switch.name], {*numbers, wire.PROCESSOR_PORT})


def _check_routes(switch: str, routes: Sequence[Route], ports: set[int]) -> None:
    for choice in {route.ports for route in routes}:
        _require(
            choice and ports.issuperset(choice), f"a route of {switch} leaves by {choice}, which it has not linked"
        )
    for route in routes:
        _require(_is_prefix(route.prefix), f"a route of {switch} has the bad prefix {route.prefix!a}")


@lru_cache(maxsize=1 << 16)
def _is_prefix(text: str) -> bool:
    try:
        return str(IPv4Network(text)) == text
    except ValueError:
        return False


def _check_numbers(group: GroupPlan) -> None:
    """They must fit their fields on the wire."""
    edges, rings = [edge for tree in group.trees for edge in tree.edges], (group.everyone, group.leaders)
    numbers = [group.first_psn, group.side_qpn, *(tree.epoch for tree in group.trees)]
    numbers += [*(ring.first_qpn for ring in rings), *(n for e in edges for n in (e.child_qpn, e.parent_qpn))]
    _require(all(0 <= n < 1 << 24 for n in numbers), f"group {group.name} has a bad PSN, epoch or queue-pair number")
    ports = [port for ring in rings for port in ring.source_ports]
    ports += (port for edge in edges for port in (edge.child_source_port, edge.parent_source_port))
    _require(all(0 <= port < 1 << 16 for port in ports), f"group {group.name} has a bad source port")


def _check_memory(plan: Plan, topology: Topology) -> None:
    taken: dict[tuple[str, int], list[tuple[int, int]]] = {}
    for group in plan.groups:
        for tree in group.trees:
            _require(tree.payload in wire.PAYLOAD_SIZES[1:], f"group {group.name} has a bad payload size")
            able = all(target_of(topology.devices[name]).capabilities.exchanges for name in tree.modes)
            can_exchange = able and tree.payload % wire.EXCHANGE_UNIT == 0
            _require(can_exchange or not tree.exchanges, f"the tree of group {group.name} cannot exchange")
            _require(tree.window.bit_count() == 1 and 0 < tree.window <= wire.MAX_WINDOW, f"bad window in {group.name}")
            for part in (each for each in tree_nodes(tree) if each.aggregator.pipe_children):
                counts = target_of(topology.devices[part.switch]).pipe_children(topology, part)
                _require(part.aggregator.pipe_children == counts, f"{part.switch} has other children in its pipes")
            needs = memory.footprints(tree)
            for node in tree.aggregators:
                start = memory.Footprint(node.first_slot, node.first_cell, node.first_arrival)
                _require(min(start) >= 0, f"a tree has a negative place in the memory of {node.switch}")
                end = start.plus(needs[node.switch])
                _require(end.fits(capacity_of(topology.devices[node.switch])), f"{node.switch} is out of memory")
                for array, extent in enumerate(zip(start[:3], end[:3], strict=True)):
                    taken.setdefault((node.switch, array), []).append(extent)
    for (switch, _), extents in taken.items():
        _require(all(a[1] <= b[0] for a, b in pairwise(sorted(extents))), f"two trees share memory on {switch}")
