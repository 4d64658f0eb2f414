"""From a plan to what the C runtime is told: on the hosts, and behind a switch's processor port."""

from __future__ import annotations

from dataclasses import replace
from ipaddress import IPv4Address

from epic.ir import wire
from epic.ir.host import Call, Connection, GroupConfig, Member, RingConfig, RingPosition, TrafficConfig
from epic.ir.plan import Choice, CollectivePlan, Edge, GroupPlan, Plan, Ring, Tree
from epic.ir.processor import EndpointConfig, EngineConfig, EngineEdge, GeneratorConfig, NodeConfig, ProcessorConfig
from epic.ir.program import Collective
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.lower.timing import RingTiming, TreeTiming
from epic.targets.registry import target_of

BLANKS_PER_BATCH = 32
_LEAST_RING_SLOTS = 1024
_ARP_NS = 10**10


def child_end(plan: Plan, tree: Tree, edge: Edge, timing: TreeTiming) -> Connection:
    ends = edge.child_qpn, plan.address(edge.parent), edge.parent_qpn, edge.child_source_port
    return Connection(*ends, tree.payload, tree.window, timing.timeout_ns(edge))


def gateway_to_resolve(plan: Plan, endpoint: str, topology: Topology) -> int:
    """The address whose MAC the endpoint must ask its kernel for, or 0 if the plan has the MACs of both ends."""
    switch, interface = topology.home(endpoint), plan.interface(endpoint)
    if endpoint not in plan.interfaces or (topology.switches[switch].mac and not interface.learns_macs):
        return 0
    if not interface.gateway and not topology.switches[switch].address and bridged_subnet(plan, endpoint, topology):
        return 0  # Nothing says that the switch has an address.
    return int(IPv4Address(interface.gateway or plan.addresses[switch]))


def bridged_subnet(plan: Plan, endpoint: str, topology: Topology) -> int:
    """The mask of the subnet within which its switch may only bridge, or 0 if that routes everything."""
    length = plan.interface(endpoint).prefix_length
    is_ours = target_of(topology.switches[topology.home(endpoint)]).runs_our_program
    return 0 if is_ours or length == 32 else (1 << 32) - (1 << 32 - length)


def group_config(plan: Plan, group: GroupPlan, topology: Topology) -> GroupConfig:
    rate = max(1, round(min(topology.uplink(host).wire.rate for host in group.hosts)))
    topology = topology.with_share(group.hosts, group.link_share)
    ranks = {host: rank for rank, host in enumerate(group.hosts)}
    members = {}
    for host, rank in ranks.items():
        macs = plan.mac(host), plan.mac(topology.home(host))
        members[host] = Member(
            *macs,
            plan.address(host),
            0,
            0,
            rank,
            Connection(),
            gateway=gateway_to_resolve(plan, host, topology),
            subnet_mask=bridged_subnet(plan, host, topology),
        )
    for tree in group.trees:
        hosts, positions, timing = tree.hosts, tree.positions(), TreeTiming(tree, topology)
        modes = tree.modes
        for edge in (edge for edge in tree.edges if edge.child in ranks):
            members[edge.child] = replace(
                members[edge.child],
                tree_ranks=len(hosts),
                position=positions[edge.child].start,
                leader=ranks[hosts[0]],
                tree=child_end(plan, tree, edge, timing),
                tree_takes_headers=int(modes[edge.parent] is Mode.TERMINATED),
                tree_exchanges=int(tree.exchanges),
            )

    def config(ring: Ring) -> RingConfig:
        if not ring.paths:
            return RingConfig()
        order = tuple(RingPosition(ranks[host], port) for host, port in zip(ring.hosts, ring.source_ports, strict=True))
        timeout = RingTiming(ring, topology).timeout_ns
        return RingConfig(len(order), ring.first_qpn, ring.payload, ring.window, timeout, order)

    rings = config(group.everyone), config(group.leaders)
    traffic = TrafficConfig(group.traffic.traffic_class, group.traffic.paths, group.traffic.cell, rate)
    return GroupConfig(len(ranks), group.side_qpn, group.first_psn, *rings, tuple(members.values()), traffic=traffic)


def call_for(collective: CollectivePlan, length: int) -> Call:
    return _call(collective.spec, collective.choice(length), length)


def exchange_call(scatter: CollectivePlan, length: int, gather: Collective, gather_length: int) -> Call:
    """It lacks the allgather's buffers."""
    assert scatter.exchange
    call = _call(scatter.spec, scatter.exchange.choice, length)
    return replace(call, gather_type=gather.dtype, gather_count=gather_length)


def _call(spec: Collective, choice: Choice, length: int) -> Call:
    return Call(spec.kind, spec.dtype, spec.operator, spec.root, choice.algorithm, choice.lanes, length)


def processor_configs(plan: Plan, topology: Topology) -> dict[str, ProcessorConfig]:
    """For each switch or reducer that has an augmented or a terminated tree."""
    engines: dict[str, list[EngineConfig]] = {}
    timeouts: dict[str, dict[int, int]] = {}
    for group in plan.groups:
        for tree in group.trees:
            for switch, engine in _as_engines(
                plan, group, tree, topology.with_share(group.hosts, group.link_share)
            ).items():
                if tree.modes[switch] is Mode.TERMINATED:
                    engines.setdefault(switch, []).append(engine)
                else:
                    ends = (edge.connection for edge in engine.edges)
                    timeouts.setdefault(switch, {}).update({end.qpn: end.retransmit_ns for end in ends})
    configs = {}
    for switch in (name for name in topology.devices if name in engines or name in timeouts):
        address, ticked, own = plan.address(switch), timeouts.get(switch, {}), tuple(engines.get(switch, ()))
        period = max(ticked.values(), default=0)
        numbered = target_of(topology.devices[switch]).numbered_blank_bytes
        generator = GeneratorConfig(
            plan.mac(switch), period, address, BLANKS_PER_BATCH, len(ticked), tuple(ticked), numbered
        )
        configs[switch] = ProcessorConfig(generator, len(own), own)
    return configs


def node_config(plan: Plan, topology: Topology, device: str, processor: ProcessorConfig) -> NodeConfig:
    """With what it takes to run the processor on an interface."""
    connections = [edge.connection for engine in processor.engines for edge in engine.edges]
    mtu = wire.STEP_OVERHEAD + max((each.mtu for each in connections), default=0)
    slots = max(_LEAST_RING_SLOTS, 2 * sum(each.window for each in connections))
    if device in topology.switches:
        return NodeConfig(EndpointConfig(device, mtu, slots), processor)
    addresses = plan.address(device), gateway_to_resolve(plan, device, topology)
    macs = plan.mac(device), plan.mac(topology.home(device))
    endpoint = EndpointConfig(device, mtu, slots, *addresses, *macs, _ARP_NS, bridged_subnet(plan, device, topology))
    return NodeConfig(endpoint, processor, topology.stated_cpu(device).threads)


def _as_engines(plan: Plan, group: GroupPlan, tree: Tree, topology: Topology) -> dict[str, EngineConfig]:
    """The connections of each switch that is an RC peer."""
    timing, positions, children = TreeTiming(tree, topology), tree.positions(), tree.children()
    upward, configs = {edge.child: edge for edge in tree.edges}, {}
    for switch in (node.switch for node in tree.aggregators if node.mode is not Mode.TRANSLATED):
        edges = []
        for edge in children[switch]:
            ends = edge.parent_qpn, plan.address(edge.child), edge.child_qpn, edge.parent_source_port
            connection = Connection(*ends, tree.payload, tree.window, timing.timeout_ns(edge))
            edges.append(EngineEdge(connection, positions[edge.child][0], positions[edge.child][-1]))
        if switch in upward:
            edges.append(EngineEdge(child_end(plan, tree, upward[switch], timing), 0, 0))
        address, counts = plan.address(switch), (len(children[switch]), int(switch in upward))
        is_below_engine = switch in upward and tree.modes[upward[switch].parent] is Mode.TERMINATED
        configs[switch] = EngineConfig(
            plan.mac(switch),
            address,
            group.first_psn,
            *counts,
            tuple(edges),
            group.traffic.traffic_class,
            int(is_below_engine),
            0 if switch in topology.switches else plan.mac(topology.home(switch)),
        )
    return configs
