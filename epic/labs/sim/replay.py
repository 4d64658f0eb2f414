"""Replays a trace in the simulator, and then lets the run finish by itself on a network without faults."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from epic.emit.bundle import Bundle
from epic.ir import wire
from epic.ir.topology import Topology
from epic.ir.types import Mode
from epic.labs.settings import Settings
from epic.labs.sim.simulator import Operation, Simulator
from epic.labs.sim.trace import Action, Step
from epic.labs.wiring import processor_node, with_processors
from epic.labs.workload.jobs import Job, Outcome
from epic.labs.workload.oracle import count_wrong
from epic.support.errors import InputError

_HOST_PORT, _LONGEST_FRAME, _MAX_HOPS = 1, 4200, 64
_DESTINATION = slice(30, 34)


def replay(bundle: Bundle, jobs: Sequence[Job], steps: Sequence[Step], timeout: float = 30.0) -> list[Outcome]:
    """The bundle has one group, whose ranks do the jobs back to back."""
    replayer = _Replayer(bundle, jobs, Settings(timeout=timeout))
    for number, step in enumerate(steps, start=1):
        if not replayer.play(step):
            raise InputError(
                f"step {number} of the trace ({step.action} at {step.node!a}) cannot happen here: "
                "it was recorded with other code or options"
            )
    return replayer.finish()


class _Replayer(Simulator):
    has_ideal_hosts = True

    def __init__(self, bundle: Bundle, jobs: Sequence[Job], settings: Settings) -> None:
        super().__init__(bundle, settings)
        self._jobs, self._group = jobs, bundle.plan.groups[0]
        modes = self._group.modes
        self._engines = {
            processor_node(self._topology, switch) for switch, mode in modes.items() if mode is Mode.TERMINATED
        }
        self._aggregating = {switch for switch, mode in modes.items() if mode is not Mode.TERMINATED}
        ports = Topology(with_processors(self._topology, self._processors)).ports
        self._far_ends = {(name, port.number): (port.peer, port.peer_port) for name in ports for port in ports[name]}
        self._in_flight: list[tuple[str, int, bytes]] = []
        self._outputs = [np.zeros(job.output_shape, job.inputs.dtype) for job in jobs]
        gathers = [job.gather for job in jobs if job.gather]
        self._gathered = {each.spec.name: np.zeros(each.output_shape, each.inputs.dtype) for each in gathers}
        self._calls: list[list[Operation]] = [[] for _ in self._group.hosts]
        for rank in range(len(self._group.hosts)):
            self._rank(self._group.name, rank)  # Frames may come before a rank's first call.

    def play(self, step: Step) -> bool:
        """Returns whether the step was possible."""
        if step.action is Action.CALL:
            if step.node not in self._group.hosts or not self._call_next(self._group.hosts.index(step.node)):
                return False
            self._receive(step.node, _HOST_PORT, None)
        elif step.port == wire.PROCESSOR_PORT and step.node in self._aggregating:
            # The trace stands in for the packet generator.
            for _ in range(2 if step.action is Action.EARLY_TIMEOUT else 1):
                self._receive(step.node, step.port, step.frame)
        elif step.action.is_timeout:
            node = self._nodes.get(step.node)
            if node is None or not self._lab.sim_script_expire(self._handle, node, step.qpn):
                return False
            self._receive(step.node, _HOST_PORT, None)
        else:
            arrival = step.node, step.port, step.frame
            if arrival not in self._in_flight:
                return False
            if step.action not in (Action.DUPLICATE, Action.DELAY):
                self._in_flight.remove(arrival)
            if step.action not in (Action.LOSE, Action.DELAY):
                self._receive(*arrival)
        return True

    def finish(self) -> list[Outcome]:
        for node, port, frame in self._in_flight:
            self._lab.events_add(
                self._ffi.addressof(self._handle, "events"), 0, self._nodes[node], port, frame, len(frame)
            )
        for rank in range(len(self._calls)):
            while self._call_next(rank):
                pass
        self.run()
        outcomes = []
        for job, outputs, calls in zip(self._jobs, self._outputs, zip(*self._calls, strict=True), strict=True):
            errors = {rank: call.error for rank, call in enumerate(calls) if call.error}
            seconds = max(call.finished for call in calls) - min(call.started for call in calls)
            wrong = 0 if errors else count_wrong(self._plan, job, outputs)
            if job.gather and not errors:
                wrong += count_wrong(self._plan, job.gather, self._gathered[job.gather.spec.name])
            outcomes.append(Outcome(job.spec.name, outputs, seconds, 0, errors, wrong))
        # The calls overlap, so what was resent cannot be told apart.
        ranks = range(len(self._calls))
        outcomes[0].retransmissions = sum(self.counters(self._group.name, rank).retransmissions for rank in ranks)
        return outcomes

    def _call_next(self, rank: int) -> bool:
        made = self._calls[rank]
        if len(made) == len(self._jobs):
            return False
        job, outputs = self._jobs[len(made)], self._outputs[len(made)]
        call = job.call_of(rank, {name: rows[rank] for name, rows in self._gathered.items()})
        made.append(self.call(self._group.name, rank, call, job.inputs[rank], outputs[rank]))
        return True

    def _receive(self, node: str, port: int, frame: bytes | None, hops: int = 0) -> None:
        if node in self.switches:
            for out_port, sent in self.switches[node].process(port, frame or b""):
                self._carry(node, out_port, sent, hops)
            return
        self._lab.sim_script_receive(
            self._handle, self._nodes[node], self._ffi.NULL if frame is None else frame, len(frame or b"")
        )
        buffer = self._ffi.new("uint8_t[]", _LONGEST_FRAME)
        while length := self._lab.sim_script_transmit(self._handle, self._nodes[node], buffer):
            self._carry(node, _HOST_PORT, self._ffi.buffer(buffer, length)[:], 0)

    def _carry(self, node: str, port: int, frame: bytes, hops: int) -> None:
        """Switches route at once. A trace speaks only of where frames end up."""
        if (node, port) not in self._far_ends or hops == _MAX_HOPS:
            return
        peer, peer_port = self._far_ends[node, port]
        is_addressed = peer in self._aggregating and frame[_DESTINATION] == self._plan.address(peer).to_bytes(4, "big")
        if is_addressed or peer in self._engines or peer in self._group.hosts:
            self._in_flight.append((peer, peer_port, frame))
        elif peer in self.switches:
            self._receive(peer, peer_port, frame, hops + 1)
