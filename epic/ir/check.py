"""What must hold of a plan. Checked after every pass, and whenever a stored plan is opened."""

from __future__ import annotations

from ipaddress import IPv4Address
from itertools import pairwise

from epic.ir import memory, wire
from epic.ir.capabilities import CAPABILITIES, can_nest
from epic.ir.contributions import delivers_once
from epic.ir.plan import GroupPlan, Plan, Tree
from epic.ir.program import MAX_LENGTH, MAX_RANKS
from epic.ir.topology import Topology
from epic.ir.types import Algorithm
from epic.ir.units import NAME


class InvalidPlan(ValueError):
    """A compiler bug, or a damaged plan.json."""


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise InvalidPlan(fault)


def check_structure(plan: Plan, topology: Topology) -> None:
    """Holds of every plan, however few passes have run."""
    for group in plan.groups:
        _require(0 < len(set(group.hosts)) == len(group.hosts) <= MAX_RANKS, f"group {group.name} has bad ranks")
        _require(set(group.hosts) <= set(plan.fabric.hosts), f"group {group.name} has a host outside the fabric")
        for tree in group.trees:
            _check_shape(group, tree, topology)
    sizes = {group.name: len(group.hosts) for group in plan.groups}
    for collective in plan.collectives:
        spec = collective.spec
        _require(0 <= spec.root < sizes.get(spec.group, 0), f"collective {spec.name} has no such group or root")
        _require(0 <= (spec.length or 0) <= MAX_LENGTH, f"collective {spec.name} has a bad length")


def _check_shape(group: GroupPlan, tree: Tree, topology: Topology) -> None:
    _require(tree.aggregators and tree.hosts, f"group {group.name} has an empty tree")
    modes = tree.modes
    for node in tree.aggregators:
        offered = CAPABILITIES[topology.switches[node.switch].kind].modes
        _require(node.mode in offered, f"{node.switch} has no {node.mode} mode")
    for edge in tree.edges:
        nests = edge.child not in modes or can_nest(modes[edge.child], modes[edge.parent])
        _require(nests, f"the mode of {edge.child} cannot be below that of {edge.parent}")
        _require(list(topology.wires(edge.path)), f"group {group.name} has an edge without links")


def _check_traffic(group: GroupPlan) -> None:
    traffic = group.traffic
    _require(0 <= traffic.dscp <= wire.MAX_DSCP, f"group {group.name} has a bad DSCP")
    window = min((circle.window for circle in (group.everyone, group.leaders) if circle.paths), default=0)
    has_cells = 1 < traffic.paths <= wire.MAX_PATHS and 0 < traffic.cell * wire.CELLS_PER_WINDOW <= window
    _require(has_cells or (traffic.paths, traffic.cell) == (1, 0), f"group {group.name} has bad flowcells")


def _check_collectives(plan: Plan) -> None:
    groups = {group.name: group for group in plan.groups}
    for collective in plan.collectives:
        choices = collective.choices
        _require(choices and choices[-1].up_to is None, f"collective {collective.spec.name} lacks an algorithm")
    for group in plan.groups:
        _check_traffic(group)
        for circle in filter(lambda each: each.paths, (group.everyone, group.leaders)):
            is_sound = circle.payload in wire.PATH_MTUS and 2 <= circle.window <= wire.MAX_WINDOW
            _require(is_sound and len(circle.source_ports) == len(circle.paths), f"group {group.name} has a bad circle")
    used = {(each.spec.group, choice.algorithm) for each in plan.collectives for choice in each.choices}
    for name, algorithm in sorted(used | {(name, Algorithm.DOUBLING) for name in groups}):
        _require(delivers_once(groups[name], algorithm), f"the {algorithm} of group {name} does not add each rank once")


def check_complete(plan: Plan) -> None:
    """Holds of a plan that is ready to emit or to run."""
    try:
        topology = Topology(plan.fabric)
        _check_fabric(plan, topology)
        check_structure(plan, topology)
        _check_collectives(plan)
        _check_memory(plan, topology)
    except LookupError as error:
        raise InvalidPlan(f"it refers to {error}, which it does not define") from None


def _check_fabric(plan: Plan, topology: Topology) -> None:
    names = [*topology.ports, *(group.name for group in plan.groups), *(each.spec.name for each in plan.collectives)]
    for name in names:
        _require(NAME.fullmatch(name), f"{name!r} is not a name")
    for node in topology.ports:
        try:
            IPv4Address(plan.addresses[node])
        except ValueError as error:
            raise InvalidPlan(f"the address of {node} is bad: {error}") from None
    for host in plan.fabric.hosts:
        _require(topology.ports[host], f"host {host} has no link")
    for link in {link.wire for link in plan.fabric.links}:
        _require(link.rate >= 1e3 and 0 <= link.delay <= 10 and 0 <= link.loss < 1, "a link has impossible properties")


def _check_memory(plan: Plan, topology: Topology) -> None:
    taken: dict[tuple[str, int], list[tuple[int, int]]] = {}
    for group in plan.groups:
        for tree in group.trees:
            _require(tree.payload in wire.PAYLOAD_SIZES[1:], f"group {group.name} has a bad payload size")
            _require(tree.window.bit_count() == 1 and 0 < tree.window <= wire.MAX_WINDOW, f"bad window in {group.name}")
            needs = memory.footprints(tree)
            for node in tree.aggregators:
                start = memory.Footprint(node.first_slot, node.first_cell, node.first_arrival)
                end = start.plus(needs[node.switch])
                _require(end.fits(memory.capacity(topology.switches[node.switch])), f"{node.switch} is out of memory")
                for array, extent in enumerate(zip(start[:3], end[:3], strict=True)):
                    taken.setdefault((node.switch, array), []).append(extent)
    for (switch, _), extents in taken.items():
        _require(all(a[1] <= b[0] for a, b in pairwise(sorted(extents))), f"two trees share memory on {switch}")
