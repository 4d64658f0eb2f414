"""Puts an agent together, for a switch that somebody else started or for a reducer on this machine."""

from __future__ import annotations

from functools import partial

from epic.control.agents.device import ProcessorDevice
from epic.control.agents.keeper import Keeper
from epic.control.agents.service import Agents
from epic.emit.bundle import Bundle
from epic.ir.processor import IDLE
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.labs.processors import ProcessorNode
from epic.labs.turns import Turns
from epic.lower.configs import node_config
from epic.support.errors import InputError, suggest
from epic.support.proxies import through
from epic.targets.registry import target_of


def reducer_agent(bundle: Bundle, name: str) -> Agents:
    reducers = [each.name for each in bundle.plan.fabric.reducers]
    if name not in reducers:
        hint = suggest(name, reducers) if reducers else "declare one, as in: host spare : reducer"
        raise InputError(f"the fabric has no reducer {name!a}: {hint}")
    return Agents(bundle.plan, {}, {name: _processor(bundle, name, "", 0)})


def switch_agent(
    bundle: Bundle, name: str, address: str, device: int, interface: str | None, *, is_bfrt: bool = False
) -> Agents:
    """`address` is that of its P4Runtime or BF Runtime server, and `interface` leads to its processor's port."""
    switches = {each.name: each for each in bundle.plan.fabric.switches}
    if name not in switches:
        raise InputError(f"the fabric has no switch {name!a}: {suggest(name, switches)}")
    target = target_of(switches[name])
    if target.capabilities.modes == (Mode.TERMINATED,) and not interface:
        raise InputError(f"{name} aggregates only in its engine: give --processor with the interface on its port 510")
    program, base = bundle.program(name), bundle.entries(name)
    if is_bfrt:
        keeper = Keeper(name, partial(target.bfrt_connection, switches[name], program, base, address), base)
    else:
        pipeline = target.p4runtime_pipeline(program, bundle.includes(name))
        from epic.control.agents.p4runtime import connect  # It needs protobuf.

        keeper = Keeper(name, partial(connect, address, device, *pipeline), base)
    processors = {name: _processor(bundle, name, interface, target.min_retransmit_ns)} if interface else {}
    return Agents(bundle.plan, {name: keeper}, processors, None, target.min_retransmit_ns)


def _processor(bundle: Bundle, name: str, interface: str, min_timeout_ns: int) -> ProcessorDevice:
    node = ProcessorNode(node_config(bundle.plan, Topology(bundle.plan.fabric), name, IDLE), interface, min_timeout_ns)
    return through(Turns(f"the processor of {name}", node.work_until).call, node)
