"""An instance as the checker's C sees it. Its structs are those of native/node.h and native/reactions.h."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from epic.ir.plan import Ring
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.labs.sim.nics import naming_nics
from epic.labs.switches import start_switches
from epic.labs.wiring import processor_node, with_one_port_each, with_processors
from epic.labs.workload.jobs import Job
from epic.lower.configs import group_config, processor_configs
from epic.runtime.arrays import address_of
from epic.support.errors import InputError
from epic.support.headers import Library
from epic.tools.verify.instance import Instance

_BLANKS_PER_BATCH = 3
"""Two resends and a request for more, so that even a small window takes several batches."""


@dataclass(frozen=True)
class EndConfig:
    qpn: int
    peer_address: int
    peer_qpn: int
    to_parent: int = 0


class Wiring:
    """Owns everything that `config` points to."""

    def __init__(self, instance: Instance, library: Library) -> None:
        self._library, c = library, library.c
        self._instance, self._plan, self._group = instance, instance.bundle.plan, instance.group
        topology = Topology(with_one_port_each(self._plan.fabric))
        self._processors = processor_configs(self._plan, topology)
        self._ports = Topology(with_processors(topology, self._processors)).ports
        self._switches = start_switches(instance.bundle)
        self._members = group_config(self._plan, self._group, topology)
        if instance.has_credits:
            self._members = naming_nics(self._members, self._group.hosts, self._group.hosts)

        modes = self._group.modes
        self.actors = [*self._group.hosts, *modes]
        """The nodes that keep state, as the plan calls them."""
        self.nodes = [
            processor_node(topology, name) if modes.get(name) is Mode.TERMINATED else name for name in self.actors
        ]
        """The same as the simulator calls them, and then the switches that only route."""
        self.nodes += [switch for switch in topology.switches if switch not in self.nodes]
        roles = {Mode.TERMINATED: c.ROLE_ENGINE, Mode.TRANSLATED: c.ROLE_TRANSLATED, Mode.AUGMENTED: c.ROLE_AUGMENTED}
        self._roles = [roles[modes[name]] if name in modes else c.ROLE_HOST for name in self.actors]
        self._numbers = {name: number for number, name in enumerate(self.nodes)}

        ends = list(self._ends())
        pairs = {(self.actors.index(node), self.actors.index(peer)): None for node, peer, _ in ends}
        pairs |= {(number, number): None for number, role in enumerate(self._roles) if role == c.ROLE_AUGMENTED}
        nodes = tuple(self._node(number, ends) for number in range(len(self.nodes)))
        most_ends = max(node["end_count"] for node in nodes)
        if len(self.actors) > c.MAX_ACTORS or len(pairs) > c.MAX_CHANNELS or most_ends > c.MAX_ENDS:
            raise InputError("the instance has too many switches or connections: check fewer ranks")
        self.channels = [(self.actors[sender], self.actors[receiver]) for sender, receiver in pairs]
        counts = {"node_count": len(nodes), "actor_count": len(self.actors), "channel_count": len(pairs)}
        self.config = library.new("network_config", {**counts, "nodes": nodes, "channels": tuple(pairs)})

    def _ends(self) -> Iterator[tuple[str, str, EndConfig]]:
        """Of the connections that the calls use, each with its node and its peer."""
        address, algorithms = self._plan.address, [job.choice.algorithm for job in self._instance.jobs]
        for edge in (edge for tree in self._group.trees for edge in tree.edges):
            yield edge.child, edge.parent, EndConfig(edge.child_qpn, address(edge.parent), edge.parent_qpn, 1)
            yield edge.parent, edge.child, EndConfig(edge.parent_qpn, address(edge.child), edge.child_qpn)
        if not all(algorithm.uses_switches for algorithm in algorithms):
            yield from self._ring_ends(self._group.everyone)
        if any(algorithm.is_hybrid for algorithm in algorithms):
            yield from self._ring_ends(self._group.leaders)

    def _ring_ends(self, ring: Ring) -> Iterator[tuple[str, str, EndConfig]]:
        hosts = ring.hosts
        for position, host in enumerate(hosts):
            for link in range(2 * (len(hosts) - 1).bit_length()):
                peer = hosts[(position + (-1) ** link * 2 ** (link // 2)) % len(hosts)]
                qpn, peer_qpn = ring.first_qpn + link, ring.first_qpn + (link ^ 1)
                yield host, peer, EndConfig(qpn, self._plan.address(peer), peer_qpn)

    def _node(self, number: int, all_ends: list[tuple[str, str, EndConfig]]) -> dict[str, Any]:
        c, new = self._library.c, self._library.new
        is_actor, node = number < len(self.actors), self.nodes[number]
        name, role = (self.actors[number], self._roles[number]) if is_actor else (node, c.ROLE_ROUTER)
        ends = tuple(end for owner, _, end in all_ends if is_actor and owner == name)
        ports = tuple(
            {"port": port.number, "peer": self._numbers[port.peer], "peer_port": port.peer_port}
            for port in self._ports[node]
            if port.peer in self._numbers
        )
        config = {
            "role": role,
            "address": self._plan.address(name),
            "first_psn": self._group.first_psn,
            "window": max((tree.window for tree in self._group.trees if name in tree.modes), default=0),
            "min_retransmit_ns": int(self._instance.probes),
            "port_count": len(ports),
            "end_count": len(ends),
            "sw": self._switches[node].handle if node in self._switches else None,
            "ports": ports,
            "ends": ends,
        }
        if role == c.ROLE_ENGINE:
            config["setup"] = new("engine_config", self._processors[name].engines[0])
        elif role == c.ROLE_AUGMENTED:
            generator = replace(self._processors[name].generator, batch=_BLANKS_PER_BATCH)
            config["setup"] = new("generator_config", generator)
        elif role == c.ROLE_HOST:
            jobs = self._instance.jobs
            config.update(setup=new("epic_group", self._members), rank=number, call_count=len(jobs))
            config["calls"] = tuple(_call_config(job, number) for job in jobs)
            config["output_bytes"] = max(sum(map(output_bytes, (job, job.gather))) for job in jobs)
        return config


def output_bytes(job: Job | None) -> int:
    """Of one rank. A rank's output holds that of its call, and then that of any allgather beside it."""
    return job.output_shape[1] * job.inputs.itemsize if job else 0


def _call_config(job: Job, rank: int) -> dict[str, Any]:
    call = replace(job.call, gather_input=address_of(job.gather.inputs[rank])) if job.gather else job.call
    return {"call": call, "input": address_of(job.inputs[rank]), "gather_offset": output_bytes(job)}
