"""A plan as text, for `epicc compile --emit ir`."""

from __future__ import annotations

from collections.abc import Iterator

from epic.ir.plan import CollectivePlan, GroupPlan, Plan, Traffic
from epic.ir.program import Collective
from epic.ir.topology import Cables, hops_of
from epic.ir.units import format_duration, format_rate, format_size


def format_plan(plan: Plan) -> str:
    lines = list(_fabric(plan))
    for group in plan.groups:
        lines += _group(group)
    for collective in plan.collectives:
        lines += _collective(collective)
    for subgroup in (each for subgroups in plan.subgroups.values() for each in subgroups):
        lines.append(f"subgroup {subgroup.name} = ranks {' '.join(map(str, subgroup.rows))}")
        lines += (f"  stripe {each.group}, share {each.share}" for each in subgroup.stripes)
    lines += (f"composite {each.spec.name} = {format_signature(each.spec)}" for each in plan.composites)
    return "\n".join(lines) + "\n"


def format_signature(spec: Collective) -> str:
    """A collective as the language writes it, after the equals sign."""
    operator = f"({spec.operator})" if spec.kind.reduces else ""
    data = "" if not spec.kind.has_data else f" of {spec.dtype}[{'*' if spec.length is None else spec.length}]"
    root = f" {spec.kind.root_word} {spec.root}" if spec.kind.root_word else ""
    return f"{spec.kind}{operator}{data} over {spec.group}{root}"


def _fabric(plan: Plan) -> Iterator[str]:
    yield f"fabric {plan.fabric.name}"
    for assumption in plan.fabric.assumptions:
        yield f"  assumed {assumption!a}"
    for switch in plan.fabric.switches:
        address = plan.addresses.get(switch.name, "?")
        loopback = f", loopback {switch.loopback}" if switch.loopback else ""
        yield f"  switch {switch.name} : {switch.kind} at {address}, memory {format_size(switch.memory)}{loopback}"
        for route in plan.routes.get(switch.name, ()):
            yield f"    route {route.prefix} via {' '.join(map(str, route.ports))}"
    for host in plan.fabric.hosts:
        yield f"  host {host} at {plan.addresses.get(host, '?')}"
    for nic in plan.fabric.nics:
        yield f"  nic {nic.name} of {nic.host} at {plan.addresses.get(nic.name, '?')}"
    for reducer in plan.fabric.reducers:
        address = plan.addresses.get(reducer.name, "?")
        yield f"  reducer {reducer.name} at {address}, memory {format_size(reducer.memory)}"
    for stated in plan.fabric.cpus:
        yield f"  cpu of {' '.join(stated.hosts)}: {stated.cpu}"
    for node, interface in plan.interfaces.items():
        gateway = f", gateway {interface.gateway}" if interface.gateway else ""
        vlan = f", vlan {interface.vlan}" if interface.vlan else ""
        yield f"  interface {node} in a /{interface.prefix_length}{gateway}{vlan}"
    for node, mac in plan.macs.items():
        yield f"  mac {node} {mac}"
    for link in plan.fabric.links:
        wire = link.wire
        yield (
            f"  link {link.a}:{link.a_port} -- {link.b}:{link.b_port}, {format_rate(wire.rate)}, "
            f"{format_duration(wire.delay)}, mtu {wire.mtu}, loss {wire.loss:g}"
        )


def _group(group: GroupPlan) -> Iterator[str]:
    yield f"group {group.name} = {' '.join(group.hosts)}"
    if (traffic := group.traffic) != Traffic():
        flowcells = f", flowcells of {traffic.cell} on {traffic.paths} paths" if traffic.cell else ""
        yield f"  dscp {traffic.dscp}, congestion {traffic.congestion}{flowcells}"
    for name, ring in (("everyone", group.everyone), ("leaders", group.leaders)):
        if ring.paths:
            yield f"  ring of {name}, payload {ring.payload}, window {ring.window}"
            yield from (f"    {_path(*each)}" for each in ring.cabled_paths)
    for tree in group.trees:
        yield f"  tree payload {tree.payload}, window {tree.window}, epoch {tree.epoch}"
        children = tree.children()
        for node in tree.aggregators:
            yield f"    {node.mode} on {node.switch}, from slot {node.first_slot}, word {node.first_cell}"
            for edge in children[node.switch]:
                yield f"      {_path(edge.path, edge.cables)}, qp {edge.child_qpn:#x} > {edge.parent_qpn:#x}"


def _path(path: tuple[str, ...], cables: Cables) -> str:
    return path[0] + "".join(f" > {node}" + (f" by cable {n}" if n else "") for _, node, n in hops_of(path, cables))


def _collective(collective: CollectivePlan) -> Iterator[str]:
    yield f"collective {collective.spec.name} = {format_signature(collective.spec)}"
    for choice in collective.choices:
        reach = "" if choice.up_to is None else f" up to {choice.up_to} elements"
        lanes = f", {choice.lane_bits}-bit lanes, error {choice.error_bound:.2g}" if choice.lane_bits else ""
        yield f"  {choice.algorithm}{reach}{lanes}{', as a ring' if choice.as_ring else ''}"
    if collective.spec.overlaps:
        yield f"  overlaps {collective.spec.overlaps}{', in the same steps' if collective.exchange else ''}"
