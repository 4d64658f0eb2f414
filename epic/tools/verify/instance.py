"""Cuts a bundle down to one case. The P4 stays as it is, since it does not depend on the groups."""

from __future__ import annotations

from dataclasses import dataclass, replace

from epic.emit.bundle import Bundle
from epic.emit.entries import switch_entries
from epic.ir import wire
from epic.ir.capabilities import element_bits
from epic.ir.plan import Choice, CollectivePlan, Exchange, GroupPlan, Plan, Ring, Tree
from epic.ir.program import MAX_LENGTH, Collective
from epic.ir.topology import Topology
from epic.labs.workload.floats import from_real, to_real
from epic.labs.workload.jobs import Job, random_inputs
from epic.lower.lanes import fixed_point_bound
from epic.lower.rings import order_ring
from epic.support.errors import InputError
from epic.support.stored import to_json
from epic.tools.verify.cases import BESIDE, Case, calls_of

MAX_STEPS = 128
"""As in native/node.h."""


@dataclass(frozen=True)
class Instance:
    case: Case
    bundle: Bundle
    jobs: tuple[Job, ...]
    has_credits: bool = False
    """Its rings run as between NICs, though on the software transport."""
    probes: bool = False
    """A timeout resends one packet at first, as it does on the real clock."""

    @property
    def group(self) -> GroupPlan:
        return self.bundle.plan.groups[0]


def make_instance(bundle: Bundle, case: Case) -> Instance:
    _require_match(bundle.plan, case)
    group = _shrink_group(bundle.plan, case)
    jobs = tuple(_job(bundle.plan, group, case, index) for index in range(len(case.calls)))
    plan = replace(
        bundle.plan,
        groups=(group,),
        collectives=tuple(replace(job.collective, exchange=None) for job in jobs),
        subgroups={},
        composites=(),
    )
    plan = replace(plan, interfaces={})  # Tags and learnt MACs end at a host's link, and are no part of the protocol.
    files, planned = dict(bundle.files), switch_entries(bundle.plan)
    for switch, entries in switch_entries(plan).items():
        name = f"switch/{switch}.entries.json"
        if to_json(bundle.entries(switch)) != to_json(planned[switch]):
            raise InputError(f"{name} is not what the plan gives, and a smaller instance could not have its edits")
        files[name] = to_json(entries)
    return Instance(case, Bundle(plan, files), jobs)


def _require_match(plan: Plan, case: Case) -> None:
    """A case may come from a file."""
    hosts = next((group.hosts for group in plan.groups if group.name == case.group), ())
    ours = [each for each in plan.collectives if each.spec.group == case.group]
    calls = {*calls_of(ours), *(call for each in ours for call in calls_of([each]))}
    if len(set(case.hosts) & set(hosts)) != len(case.hosts) or not calls.issuperset(case.calls):
        raise InputError("the trace is of hosts or calls that this plan does not have: give the same spec and options")
    if case.window.bit_count() != 1 or case.payload not in wire.PAYLOAD_SIZES:
        raise InputError("the window must be a power of two, and the payload a size that a step can have")
    # A block of floats may take a second step for its scale, and each rank's part is rounded up to whole packets.
    if len(case.calls) * 2 * (case.packets + len(case.hosts)) > MAX_STEPS:
        raise InputError(f"the calls may take more than {MAX_STEPS} steps: check fewer packets or collectives")


def _shrink_group(plan: Plan, case: Case) -> GroupPlan:
    group, topology = plan.group(case.group), Topology(plan.fabric)
    is_used = any(algorithm.uses_switches for _, algorithm in case.calls)
    trees = tuple(_prune(tree, case) for tree in group.trees if is_used and set(tree.hosts) & set(case.hosts))
    led = {host for tree in trees for host in tree.hosts[1:]}

    def shrink(ring: Ring, hosts: list[str]) -> Ring:
        if not ring.paths:
            return ring
        sizes = min(ring.payload, case.payload), max(2, case.window)
        return replace(order_ring(plan, topology, hosts), payload=sizes[0], window=sizes[1], first_qpn=ring.first_qpn)

    return replace(
        group,
        hosts=case.hosts,
        first_psn=wire.PSN_MODULUS - case.window,  # So the first slots change hands across the wrap.
        trees=trees,
        traffic=replace(group.traffic, paths=1, cell=0),  # Flowcells need a clock, and the checker has none.
        everyone=shrink(group.everyone, list(case.hosts)),
        leaders=shrink(group.leaders, [host for host in case.hosts if host not in led]),
    )


def _prune(tree: Tree, case: Case) -> Tree:
    parents, kept = {edge.child: edge.parent for edge in tree.edges}, set()
    for node in case.hosts:
        while node in parents:
            kept |= {node, parents[node]}
            node = parents[node]
    return replace(
        tree,
        aggregators=tuple(node for node in tree.aggregators if node.switch in kept),
        edges=tuple(edge for edge in tree.edges if edge.child in kept),
        payload=min(tree.payload, case.payload),
        exchanges=tree.exchanges and case.payload % wire.EXCHANGE_UNIT == 0,
        window=min(tree.window, case.window),
    )


def _job(plan: Plan, group: GroupPlan, case: Case, index: int) -> Job:
    names, algorithm = case.calls[index]
    name, _, beside = names.partition(BESIDE)
    planned = plan.collective(name)
    if not beside:
        return _sized(
            plan, group, case, planned.spec, next(each for each in planned.choices if each.algorithm is algorithm)
        )
    assert planned.exchange
    scatter = _sized(plan, group, case, planned.spec, planned.exchange.choice, 2)
    gather = _sized(plan, group, case, plan.collective(beside).spec, Choice(algorithm), 2)
    collective = replace(scatter.collective, exchange=Exchange(scatter.choice, 0.0))
    return replace(scatter, collective=collective, gather=gather)


def _sized(plan: Plan, group: GroupPlan, case: Case, spec: Collective, choice: Choice, sharers: int = 1) -> Job:
    """`sharers` is how many collectives share each slot."""
    choice, ranks = (
        replace(choice, up_to=None, error_bound=fixed_point_bound(group.trees, choice.lane_bits)),
        len(group.hosts),
    )
    payload = min(tree.payload for tree in group.trees) if choice.algorithm.uses_switches else group.everyone.payload
    real_length = MAX_LENGTH if spec.length is None else spec.length
    lanes = max(1, 8 * payload // sharers // element_bits(spec, real_length, choice))
    packets = -(-case.packets // ranks) if spec.kind.splits_input or spec.kind.gathers else case.packets
    length = packets * lanes - (lanes > 1)  # The last packet is not full.
    if spec.kind.splits_input:
        length *= ranks
    elif not spec.kind.has_data:
        length = 0
    root = plan.group(case.group).hosts[spec.root]
    root_rank = group.hosts.index(root) if root in group.hosts else spec.root % ranks
    stands_for_long = choice.scales_each_element(spec, 0) and not choice.scales_each_element(spec, real_length)
    spec = replace(spec, length=length, root=root_rank, overlaps="")
    inputs = random_inputs(spec, (ranks, length), 0)
    if stands_for_long:  # A small sum beside large ones takes a step for more digits.
        inputs[:, 0] = from_real(to_real(inputs[:, 0], spec.dtype) * 2.0**-20, spec.dtype)
    return Job(CollectivePlan(spec, (choice,)), inputs, stands_for_long)
